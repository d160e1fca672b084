//! Saved plans of a configuration that cannot be loaded without a variable.

use super::{
    terraform::{LARGE_WEB, Project},
    tools,
};
use crate::digitalocean::{LARGE, SMALL};

const PLAN: [&str; 4] = ["plan", "-var=m=x", "-out=saved", LARGE_WEB];

/// The endpoint is in the provider block, so the HTTP front's guard cannot be what saves the cluster.
async fn with_a_module_by_variable(program: &str) -> Project {
    let project = Project::applied(program).await;
    let (workspace, url) = (&project.workspace, project.sandbox.url());
    let constant = if program == "terraform" { "const = true" } else { "" };
    workspace.write("provider.tf", &format!("provider \"digitalocean\" {{\n api_endpoint = \"{url}\"\n}}"));
    workspace.write(
        "module.tf",
        &format!("variable \"m\" {{\n type = string\n {constant}\n}}\nmodule \"a\" {{\n source = \"./${{var.m}}\"\n}}"),
    );
    let required = r#"digitalocean = { source = "registry.terraform.io/digitalocean/digitalocean", version = "< 2" }"#;
    workspace.write("x/main.tf", &format!("terraform {{\n required_providers {{\n {required}\n }}\n}}"));
    workspace.plain(&["init", "-var=m=x"]).await.succeeded();
    project
}

/// Puts a script in front of OpenTofu, which runs `line` first.
fn wrap_tofu(project: &Project, line: &str) {
    let real = tools().join("cli/bin/tofu");
    project.workspace.write("bin/tofu", &format!("#!/bin/sh\n{line}\nexec {} \"$@\"", real.display()));
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn the_plan_s_own_variables_load_the_configuration() {
    let project = with_a_module_by_variable("tofu").await;
    let workspace = &project.workspace;
    workspace.write("secret.tf", "variable \"secret\" {}");
    workspace.wrapped(&[&PLAN[..], &["-var=secret=hunter2 ${ \u{8}"]].concat()).await.succeeded();
    wrap_tofu(&project, "echo \"$@\" >>arguments; env >>arguments; grep -r hunter2 \"$TMPDIR\" >>arguments");
    workspace.wrapped(&["apply", "saved"]).await.succeeded();
    project.assert_sizes([LARGE, SMALL]);
    assert!(
        workspace.read("arguments").contains("providers schema") && !workspace.read("arguments").contains("hunter2")
    );
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn such_a_plan_still_fails_closed() {
    let project = with_a_module_by_variable("tofu").await;
    let (workspace, apply) = (&project.workspace, ["apply", "saved"]);
    workspace.plain(&PLAN).await.succeeded();
    workspace.wrapped(&apply).await.failed_with(&["made without poolshim"]);

    workspace.wrapped(&PLAN).await.succeeded();
    wrap_tofu(&project, "unset TF_REATTACH_PROVIDERS");
    workspace.wrapped(&apply).await.failed_with(&["does not reach provider", "nothing was applied"]);

    wrap_tofu(&project, "");
    workspace.edit("x/main.tf", "< 2", ">= 2");
    workspace.wrapped(&apply).await.failed_with(&["has changed nothing", "dependency lock file"]);
    project.assert_sizes([SMALL, SMALL]);
}

/// From OpenTofu 1.13 `show` takes the schemas from the plan. Here it has its own provider, which poolshim sees as little of.
#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_show_that_connects_to_no_provider_does_not_stop_the_apply() {
    let project = with_a_module_by_variable("tofu").await;
    project.workspace.wrapped(&PLAN).await.succeeded();
    wrap_tofu(&project, "[ \"$1\" = show ] && unset TF_REATTACH_PROVIDERS");
    project.workspace.wrapped(&["apply", "saved"]).await.succeeded();
    project.assert_sizes([LARGE, SMALL]);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn terraform_s_show_needs_the_variable_again_and_the_error_says_so() {
    let project = with_a_module_by_variable("terraform").await;
    project.workspace.wrapped(&PLAN).await.succeeded();
    project.workspace.wrapped(&["apply", "saved"]).await.failed_with(&["nothing was applied", "hint:", "`-var`"]);
    project.assert_sizes([SMALL, SMALL]);
    project.workspace.wrapped(&["apply", "-var=m=x", "saved"]).await.succeeded();
    project.assert_sizes([LARGE, SMALL]);
}
