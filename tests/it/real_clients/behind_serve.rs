//! `poolshim run` in a shell whose variables lead to a `poolshim serve`.

use super::terraform::{LARGE_JOBS, LARGE_WEB, Project};
use crate::digitalocean::{LARGE, home};

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn run_resizes_and_destroys_through_a_serve_that_refuses_deletes() {
    let mut project = Project::applied("terraform").await;
    let serve = home(&project.sandbox, "").serve().await;
    let served = serve.home.clone().with_variable("POOLSHIM_CLOUDS__DIGITALOCEAN__LISTEN", &serve.address);
    let exported = served.run(&["env", "--format", "dotenv"]).await.succeeded();
    let url = exported.trim().strip_prefix("DIGITALOCEAN_API_URL=").unwrap();
    project.workspace.variables.push(("DIGITALOCEAN_API_URL", url.to_owned()));

    project.workspace.apply(&[LARGE_WEB, LARGE_JOBS]).await.succeeded();
    project.assert_sizes([LARGE, LARGE]);
    project.workspace.assert_plan_is_empty(&[LARGE_WEB, LARGE_JOBS]).await;

    project.workspace.plain(&["destroy", "-auto-approve"]).await.failed_with(&["refused to delete"]);
    project.assert_sizes([LARGE, LARGE]);
    project.workspace.wrapped(&["destroy", "-auto-approve"]).await.succeeded();
    assert!(project.sandbox.with(|cloud| cloud.clusters.is_empty()));
}
