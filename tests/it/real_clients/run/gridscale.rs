use poolshim::sandbox::{
    gridscale::{FLAT_FIXED, Gridscale, POOLS_FIXED, POOLS_MUTABLE, Switches},
    items,
};
use serde_json::json;

use super::*;

const PROJECT: &str = r#"
variable "storage" { default = 30 }
variable "pools" {
  type    = map(number)
  default = { pool-0 = 2, pool-1 = 1 }
}
resource "gridscale_k8s" "shop" {
  name    = "shop"
  release = "RELEASE"
  dynamic "node_pool" {
    for_each = var.pools
    content {
      name         = node_pool.key
      node_count   = node_pool.value
      cores        = 2
      memory       = 4
      storage      = node_pool.key == "pool-0" ? var.storage : 30
      storage_type = "storage"
    }
  }
}
"#;
const MORE_STORAGE: &str = "-var=storage=60";

async fn applied(template: &str, release: &str) -> (Sandbox<Gridscale>, Workspace) {
    let sandbox = Sandbox::start(Gridscale::with_example(Switches::default(), template)).await.unwrap();
    let workspace =
        Workspace::of(&sandbox.url(), ("gridscale/gridscale", "2.2.3"), &PROJECT.replace("RELEASE", release));
    workspace.adopt("gridscale_k8s.shop", &sandbox.with(|cloud| cloud.services.keys()[0].clone())).await;
    sandbox.with_kubernetes(|kubernetes| {
        let nodes: Vec<_> = kubernetes.nodes().iter().filter(|node| node.name.contains("pool-0")).cloned().collect();
        for (name, workload) in applications() {
            kubernetes.deploy(name, workload, &nodes);
        }
    });
    (sandbox, workspace)
}

fn storage(sandbox: &Sandbox<Gridscale>) -> Vec<Value> {
    sandbox.with(|cloud| {
        items(&cloud.services[0].parameters["pools"]).iter().map(|pool| pool["storage"].clone()).collect()
    })
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn storage_that_replaces_a_pool_is_announced_and_checked_in_the_plan() {
    let (sandbox, workspace) = applied(POOLS_FIXED, "1.31").await;
    let (planned, changes) = reported(&workspace, &["plan", MORE_STORAGE]).await;
    planned.printed(&["pool `pool-0` will be replaced", "move twice", "`default/database` restarts"]);
    assert_eq!(changes[0]["attributes"], json!([{"name": "storage", "from": 30, "to": 60}]));

    workspace.apply(&[MORE_STORAGE]).await.succeeded();
    assert_eq!(storage(&sandbox), [60, 30]);
    assert_kept_serving(&sandbox, 2);
    workspace.assert_plan_is_empty(&[MORE_STORAGE]).await;
    workspace.wrapped(&["plan", "-var=pools={pool-1=3}"]).await.printed(&["pool `pool-0` will be removed"]);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn storage_that_the_cloud_changes_in_place_gets_no_warning() {
    let (sandbox, workspace) = applied(POOLS_MUTABLE, "1.30").await;
    let (applied, changes) = reported(&workspace, &["apply", "-auto-approve", MORE_STORAGE]).await;
    assert!(!applied.succeeded().contains("poolshim"));
    assert_eq!((changes, storage(&sandbox)), (json!([]), vec![json!(60), json!(30)]));
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn storage_that_a_one_pool_template_forbids_fails_the_plan() {
    let sandbox = Sandbox::start(Gridscale::with_example(Switches::default(), FLAT_FIXED)).await.unwrap();
    let project = PROJECT.replace("release = \"RELEASE\"", "").replace("= 4", "= 2");
    let workspace = Workspace::of(&sandbox.url(), ("gridscale/gridscale", "2.2.3"), &project);
    workspace.plain(&["init"]).await.succeeded();
    let id = sandbox.with(|cloud| cloud.services.keys()[0].clone());
    workspace.plain(&["import", "gridscale_k8s.shop", &id]).await.succeeded();
    let planned = workspace.wrapped(&["plan", MORE_STORAGE, "-var=pools={pool-0=2}"]).await;
    planned.failed_with(&["`k8s_worker_node_storage` cannot change from `30` to `60`"]);
}
