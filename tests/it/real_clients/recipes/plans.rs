//! What is refused, and what stays Terraform's own.

use super::*;

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn what_cannot_be_done_safely_is_refused_before_the_first_write() {
    let (mut project, new) = (Project::<Scaleway>::applied("terraform", FIXED).await, Project::<Scaleway>::new_size());
    let before = writes(&project.sandbox).len();
    project.workspace.plain(&["plan", "-out=saved", &new]).await.succeeded();
    project.workspace.wrapped(&["apply", "saved"]).await.failed_with(&["made without poolshim"]);
    project.workspace.wrapped(&["plan", "-out=saved", &new]).await.succeeded();
    project.workspace.plain(&["apply", "saved"]).await.failed_with(&["inconsistent final plan"]);

    project.sandbox.with_kubernetes(|kubernetes| kubernetes.is_unreachable = true);
    let ways_on = ["out of reach", "Nothing was changed", "`replace.kubeconfig`", "turn the recipe off"];
    project.workspace.apply(&[&new]).await.failed_with(&ways_on);
    project.sandbox.with_kubernetes(|kubernetes| kubernetes.is_unreachable = false);

    for (setting, value) in [
        ("POOLSHIM_REPLACE__DRAIN", "skip"),
        ("POOLSHIM_REPLACE__STRATEGY", "delete-first"),
        ("POOLSHIM_REPLACE__MAX_SURGE", "1"),
    ] {
        project.workspace.variables.push((setting, value.to_owned()));
        project
            .workspace
            .apply(&[&new])
            .await
            .failed_with(&["cannot be replaced", &format!("replace.{}", setting[18..].to_lowercase())]);
        project.workspace.variables.pop();
    }
    let by_name = ("k8s.scaleway.com/pool-name", "web");
    deploy(&project.sandbox, by_name, &pinned(by_name));
    project.workspace.apply(&[&new]).await.failed_with(&["cannot be replaced", "k8s.scaleway.com/pool-name"]);
    assert_eq!(writes(&project.sandbox).len(), before);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_replacement_for_a_value_that_is_not_known_stays_terraform_s_own_and_the_plan_says_so() {
    let project = Project::<Scaleway>::applied("terraform", FIXED).await;
    project.workspace.write("later.tf", "resource \"terraform_data\" \"later\" { input = var.size }");
    project.workspace.edit("main.tf", "= var.size", "= terraform_data.later.output");
    let (planned, changes) = reported(&project.workspace, &["plan", "-out=saved"]).await;
    planned.printed(&["1 to destroy", "the pods of pool `web` will not be moved", "`node_type` is not known"]);
    assert_eq!(changes[0]["action"], "recreate");
    project.workspace.wrapped(&["apply", "saved"]).await.printed(&["1 destroyed"]);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_user_s_recipe_is_checked_against_the_schema_and_one_that_is_off_does_nothing() {
    const SETTING: &str = "POOLSHIM_RECIPES__SCALEWAY_K8S_POOL";
    let (mut project, new) = (Project::<Scaleway>::applied("terraform", FIXED).await, Project::<Scaleway>::new_size());
    let recipe = include_str!("../../../../config/recipes/scaleway_k8s_pool.toml");
    project.workspace.variables.push((SETTING, "own.toml".to_owned()));
    for (from, to, words) in [
        ("\"current_size\"", "\"curent_size\"", ["`count.live`", "did you mean `current_size`"]),
        ("0.config_file", "0.configfile", ["`kubernetes.kubeconfig`", "did you mean `config_file`"]),
        ("kubeconfig.0.", "kubeconfig.", ["`kubernetes.kubeconfig`", "`0.config_file`"]),
        (
            "scaleway_k8s_cluster",
            "scaleway_k8s_clustre",
            ["no such data source", "did you mean `scaleway_k8s_cluster`"],
        ),
        ("pool_label =", "pool_lable =", ["own.toml", "did you mean `pool_label`"]),
    ] {
        project.workspace.write("own.toml", &recipe.replace(from, to));
        project.workspace.wrapped(&["plan"]).await.failed_with(&words);
    }
    project.workspace.write("own.toml", &format!("\u{feff}{}", recipe.replace('\n', "\r\n")));
    project.workspace.wrapped(&["plan", &new]).await.printed(&[IN_PLACE]);
    project.workspace.variables.push((SETTING, "false".to_owned()));
    project.workspace.wrapped(&["plan", &new]).await.printed(&["1 to add, 0 to change, 1 to destroy"]);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_change_in_place_is_the_provider_s_own_and_a_replacement_writes_no_credential() {
    let mut project = Project::<Eks>::applied("terraform", FIXED).await;
    project.workspace.edit("main.tf", "tier = \"web\"", "tier = \"web\", zone = \"a\"");
    let before = writes(&project.sandbox).len();
    let output = project.workspace.apply(&[]).await.succeeded();
    assert_eq!((writes(&project.sandbox).len() - before, output.contains("poolshim")), (1, false), "{output}");

    project.workspace.variables.push(("POOLSHIM_LOG_LEVEL", "debug".to_owned()));
    deploy(&project.sandbox, WEB, &[("web", Workload { crashes_on_new_nodes: true, ..Workload::deployment(2) })]);
    project.workspace.variables.push(("POOLSHIM_REPLACE__START_TIMEOUT", "5s".to_owned()));
    let finished = project.workspace.apply(&[&Project::<Eks>::new_size()]).await;
    finished.failed_with(&["does not run on the new nodes", "rolled back"]);
    let journal = walkdir::WalkDir::new(project.workspace.path(".local"))
        .into_iter()
        .map(|entry| std::fs::read(entry.unwrap().path()));
    let written: String =
        journal.flatten().map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).chain([finished.stderr]).collect();
    assert_contains(&written, &["m6i.xlarge"]);
    assert!(!written.contains(EKS_TOKEN) && !written.contains(crate::support::TOKEN));
    project.assert_ends_with("web ", 0, &[]).await;
}
