use poolshim::sandbox::linode::{Linode, Switches};
use serde_json::json;

use super::*;
use crate::linode::{NEW, OLD};

const PROJECT: &str = r#"
variable "main" { default = "g6-standard-1" }
variable "ingress" { default = "g6-standard-1" }
variable "nodes" { default = 2 }
resource "linode_lke_cluster" "shop" {
  label = "shop"
  external_pool_tags = ["external"]
  pool {
    type  = var.main
    count = 1
  }
}
resource "linode_lke_node_pool" "ingress" {
  cluster_id = linode_lke_cluster.shop.id
  type       = var.ingress
  node_count = var.nodes
  tags       = ["external", "ingress"]
}
output "ids" { value = "${linode_lke_cluster.shop.pool[0].id} ${linode_lke_node_pool.ingress.id}" }
"#;
const NEW_MAIN: &str = "-var=main=g7-premium-2";
const NEW_INGRESS: &str = "-var=ingress=g7-premium-2";
/// Protocol 5, with the report's fault, and protocol 6, which deletes first.
pub const RELEASES: [&str; 2] = ["2.20.1", "3.13.0"];

async fn applied(release: &str) -> (Sandbox<Linode>, Workspace) {
    let sandbox =
        Sandbox::start(Linode::with_pools(Switches::default(), &[json!({"type": OLD, "count": 1})])).await.unwrap();
    let workspace = Workspace::of(&sandbox.url(), ("linode/linode", release), PROJECT);
    workspace.set_up().await;
    sandbox.with(|cloud| cloud.fleet.capacity.restart());
    (sandbox, workspace)
}

/// Each pool's type and count, and the fewest ready nodes so far.
fn outcome(sandbox: &Sandbox<Linode>) -> (String, usize) {
    sandbox.with(|cloud| {
        let pools = cloud.pools.iter().map(|pool| format!("{}x{}", pool["count"], pool["type"].as_str().unwrap()));
        (pools.collect::<Vec<_>>().join(" "), cloud.fleet.capacity.lowest())
    })
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn without_poolshim_a_new_type_does_nothing_or_leaves_a_gap() {
    let (sandbox, workspace) = applied(RELEASES[0]).await;
    workspace.plain(&["apply", "-auto-approve", NEW_INGRESS]).await.printed(&["1 changed"]);
    assert_eq!(outcome(&sandbox), (format!("1x{OLD} 2x{OLD}"), 3));
    workspace.plain(&["plan", NEW_INGRESS]).await.printed(&[IN_PLACE]);
    workspace.plain(&["apply", "-auto-approve", NEW_MAIN]).await.succeeded();
    assert_eq!(outcome(&sandbox).1, 2);

    let (sandbox, workspace) = applied(RELEASES[1]).await;
    workspace.plain(&["apply", "-auto-approve", NEW_INGRESS]).await.printed(&["1 to destroy"]);
    assert_eq!(outcome(&sandbox), (format!("1x{OLD} 2x{NEW}"), 1));
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_new_type_takes_one_apply_with_no_gap_in_either_release_and_resource() {
    for release in RELEASES {
        let (sandbox, workspace) = applied(release).await;
        workspace.wrapped(&["plan", "-var=ingress=g7"]).await.failed_with(&["offers no type `g7`"]);
        workspace.plain(&["plan", "-out=saved", NEW_INGRESS]).await.succeeded();
        workspace.wrapped(&["apply", "saved"]).await.failed_with(&["made without poolshim"]);

        workspace.apply(&[NEW_INGRESS, "-var=nodes=3"]).await.printed(&[IN_PLACE, "ids = \"262854 262856\""]);
        assert_eq!(outcome(&sandbox), (format!("1x{OLD} 3x{NEW}"), 3));
        let arguments = [NEW_INGRESS, "-var=nodes=3", NEW_MAIN];
        workspace.apply(&arguments).await.printed(&[IN_PLACE, "ids = \"262857 262856\""]);
        assert_eq!(outcome(&sandbox), (format!("3x{NEW} 1x{NEW}"), 3));
        workspace.assert_plan_is_empty(&arguments).await;

        workspace.wrapped(&["destroy", "-auto-approve"]).await.succeeded();
        assert_eq!(outcome(&sandbox).0, format!("1x{NEW}"));
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn state_that_missed_a_replacement_follows_the_new_ids() {
    let (sandbox, workspace) = applied(RELEASES[1]).await;
    let poolshim = crate::support::Home::new("linode", &sandbox.url(), "").serve().await;
    let sdk = poolshim::sandbox::linode::client(&poolshim.url());
    for pool in ["262854", "262855"] {
        let path = format!("{}/{pool}", poolshim::sandbox::linode::POOLS);
        sdk.send("PUT", &path, &json!({"type": NEW})).await.unwrap().success().unwrap();
    }
    workspace.apply(&[NEW_MAIN, NEW_INGRESS]).await.printed(&["0 added, 2 changed", "ids = \"262856 262857\""]);
    assert_eq!(outcome(&sandbox), (format!("1x{NEW} 2x{NEW}"), 3));
    workspace.assert_plan_is_empty(&[NEW_MAIN, NEW_INGRESS]).await;
}
