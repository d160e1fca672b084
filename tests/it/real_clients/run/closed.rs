//! Each way in which Terraform would pass poolshim by without a word.

use super::{super::tools, *};

/// The endpoint is in the provider block, so the HTTP front's guard cannot be what saves the cluster.
async fn unguarded(program: &str) -> Project {
    let project = Project::applied(program).await;
    project.workspace.write(
        "provider.tf",
        &format!("provider \"digitalocean\" {{\n api_endpoint = \"{}\"\n}}", project.sandbox.url()),
    );
    project
}

#[track_caller]
fn assert_nothing_was_deleted(project: &Project) {
    assert!(!writes(&project.sandbox).contains(&"DELETE".to_owned()));
    project.assert_sizes([SMALL, SMALL]);
}

async fn refuses_a_plan_saved_without_poolshim(program: &str) {
    let mut project = unguarded(program).await;
    for (argument, address) in [(LARGE_JOBS, "digitalocean_kubernetes_node_pool.jobs"), (LARGE_WEB, CLUSTER)] {
        project.workspace.plain(&["plan", "-out=saved", argument]).await.succeeded();
        project.workspace.wrapped(&["apply", "saved"]).await.failed_with(&[
            "made without poolshim",
            address,
            "nothing was applied",
        ]);
    }
    project.workspace.variables.push(("TF_CLI_ARGS_apply", "saved".to_owned()));
    project.workspace.wrapped(&["apply"]).await.failed_with(&["made without poolshim"]);

    // The other way round, Terraform stops by itself.
    project.workspace.wrapped(&["plan", "-out=saved", LARGE_WEB]).await.succeeded();
    project.workspace.plain(&["apply"]).await.failed_with(&["inconsistent final plan"]);
    assert_nothing_was_deleted(&project);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_plan_saved_without_poolshim_is_refused() {
    refuses_a_plan_saved_without_poolshim("terraform").await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn so_it_is_with_opentofu() {
    refuses_a_plan_saved_without_poolshim("tofu").await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn an_apply_that_would_not_connect_through_poolshim_does_not_start() {
    let project = unguarded("terraform").await;
    let (workspace, real) = (&project.workspace, tools().join("cli/bin/terraform"));
    let refusal = ["does not reach provider registry.terraform.io/digitalocean/digitalocean", "nothing was applied"];
    // The variable is lost on the way, or its address is not the one that Terraform uses.
    for line in [
        "unset TF_REATTACH_PROVIDERS",
        "TF_REATTACH_PROVIDERS=$(echo \"$TF_REATTACH_PROVIDERS\" | sed s/registry/other/)",
    ] {
        workspace.write("bin/terraform", &format!("#!/bin/sh\n{line}\nexec {} \"$@\"", real.display()));
        workspace.apply(&[LARGE_WEB]).await.failed_with(&refusal);
    }
    std::fs::remove_file(workspace.path("bin/terraform")).unwrap();

    // The lock file does not have the provider that Terraform uses.
    let installed = std::fs::read_dir(
        workspace.path(".terraform/providers/registry.terraform.io/digitalocean/digitalocean/1.20.0"),
    );
    let installed = installed.unwrap().next().unwrap().unwrap().path();
    let overrides = format!(
        "provider_installation {{\n dev_overrides {{ \"digitalocean/digitalocean\" = \"{}\" }}\n",
        installed.display()
    );
    workspace.edit("mirror.tfrc", "provider_installation {\n", &overrides);
    std::fs::remove_file(workspace.path(".terraform.lock.hcl")).unwrap();
    workspace.apply(&[LARGE_WEB]).await.failed_with(&refusal);
    assert_nothing_was_deleted(&project);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn the_lock_file_s_checksum_and_the_version_constraint_still_hold() {
    let project = unguarded("terraform").await;
    let (workspace, lock) = (&project.workspace, project.workspace.read(".terraform.lock.hcl"));
    workspace.write(".terraform.lock.hcl", &format!("\u{feff}{}", lock.replace('\n', "\r\n")));
    workspace.wrapped(&["plan", LARGE_WEB]).await.printed(&[IN_PLACE]);

    workspace.write(".terraform.lock.hcl", &lock.replace("\"h1:", "\"h1:x"));
    workspace.wrapped(&["plan", LARGE_WEB]).await.failed_with(&["matches no checksum"]);
    workspace.write(".terraform.lock.hcl", &lock);
    workspace.edit("main.tf", "      source =", "      version = \">= 2\"\n      source =");
    workspace.apply(&[LARGE_WEB]).await.failed_with(&["has changed nothing", "dependency lock file"]);
    std::fs::remove_dir_all(workspace.path(".terraform")).unwrap();
    workspace.apply(&[LARGE_WEB]).await.failed_with(&["is not installed", "terraform init"]);
    assert_nothing_was_deleted(&project);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn terraform_before_1_is_told_so_and_meets_the_guard() {
    let project = Project::applied("../../old/bin/terraform").await;
    let old = tools().join("old/bin/terraform");
    let mut apply = project.workspace.run_command(&[old.to_str().unwrap(), "apply", "-auto-approve", LARGE_WEB]);
    Finished::of(&mut apply).await.failed_with(&["0.13.7", "only the HTTP front applies", "refused to delete"]);
    assert_nothing_was_deleted(&project);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_terraform_that_a_script_calls_by_its_path_cannot_apply() {
    let project = unguarded("terraform").await;
    let script = format!("{} apply -auto-approve {LARGE_WEB}", tools().join("cli/bin/terraform").display());
    Finished::of(&mut project.workspace.run_command(&["sh", "-c", &script]))
        .await
        .failed_with(&["-poolshim-run-needs-terraform"]);

    // Past that, there is still the guard.
    std::fs::remove_file(project.workspace.path("provider.tf")).unwrap();
    let script = format!("TF_CLI_ARGS_apply= {script}");
    Finished::of(&mut project.workspace.run_command(&["sh", "-c", &script])).await.failed_with(&["refused to delete"]);
    assert_nothing_was_deleted(&project);
}
