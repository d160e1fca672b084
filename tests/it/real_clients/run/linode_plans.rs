//! What a plan says of Linode's pools, and that the apply does just that.

use poolshim::sandbox::{
    linode::{CLUSTER, Linode, POOLS, Switches, TYPES, client},
    text,
};
use serde_json::json;

use super::{linode::RELEASES, *};

const CLUSTER_RESOURCE: &str = r#"
variable "blocks" {
  type    = list(list(number))
  default = [[0, 1], [1, 2], [2, 3]]
}
variable "external" {
  type    = list(string)
  default = ["external"]
}
locals { types = ["g6-standard-1", "g6-standard-2", "g6-standard-4", "g7-premium-2"] }
resource "linode_lke_cluster" "shop" {
  label              = "shop"
  region             = "us-east"
  k8s_version        = "1.31"
  external_pool_tags = var.external
  dynamic "pool" {
    for_each = var.blocks
    content {
      type  = local.types[pool.value[0]]
      count = pool.value[1]
    }
  }
}
"#;
const POOL_RESOURCE: &str = r#"
variable "type" { default = "g6-standard-1" }
variable "nodes" { default = 3 }
variable "tags" {
  type    = list(string)
  default = ["external"]
}
resource "linode_lke_node_pool" "ingress" {
  cluster_id = linode_lke_cluster.shop.id
  type       = var.type
  node_count = var.nodes
  tags       = var.tags
}
"#;
const NEW_TYPE: &str = "-var=type=g7-premium-2";
const FIRST: (&str, &str) = ("lke.linode.com/pool-id", "262854");
const INGRESS: (&str, &str) = ("lke.linode.com/pool-id", "262857");
const BLOCKS: &str = "262854=1xg6-standard-1 262855=2xg6-standard-2 262856=3xg6-standard-4";

struct Shop {
    sandbox: Sandbox<Linode>,
    workspace: Workspace,
}

impl Shop {
    /// Three blocks, which have pools 262854 to 262856.
    async fn applied(release: &str) -> Self {
        let first = json!({"type": TYPES[0], "count": 1});
        let sandbox = Sandbox::start(Linode::with_pools(Switches::default(), &[first])).await.unwrap();
        let mut workspace = Workspace::of(&sandbox.url(), ("linode/linode", release), "");
        workspace.variables.push(("LINODE_API_VERSION", "v4beta".to_owned()));
        workspace.write("cluster.tf", CLUSTER_RESOURCE);
        workspace.adopt("linode_lke_cluster.shop", CLUSTER).await;
        let shop = Self { sandbox, workspace };
        assert_eq!(shop.pools(), BLOCKS);
        shop
    }

    /// And pool 262857, which is a resource of its own.
    async fn with_ingress(release: &str) -> Self {
        let shop = Self::applied(release).await;
        shop.workspace.write("pool.tf", POOL_RESOURCE);
        shop.workspace.apply(&[]).await.succeeded();
        deploy(&shop.sandbox, INGRESS, &applications());
        shop
    }

    fn pools(&self) -> String {
        let describe = |pool: &Value| format!("{}={}x{}", pool["id"], pool["count"], text(&pool["type"]));
        self.sandbox.with(|cloud| cloud.pools.iter().map(describe).collect::<Vec<_>>().join(" "))
    }

    async fn replace_by_hand(&self, pool: &str) {
        let words = ["replace", "linode", CLUSTER, pool, "--set", "type=g7-premium-2", "--yes"];
        by_hand(&self.workspace, &self.sandbox.url(), &words).await.succeeded();
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn of_three_blocks_the_first_is_drained_and_goes_alone() {
    for release in RELEASES {
        let shop = Shop::applied(release).await;
        let (workspace, rest) = (&shop.workspace, "-var=blocks=[[1,2],[2,3]]");
        deploy(&shop.sandbox, FIRST, &applications());
        let (planned, changes) = reported(workspace, &["plan", "-out=saved", rest]).await;
        let words = ["pool `262854` will be removed", "`default/database` restarts", "stay: `262855`; `262856`"];
        planned.printed(&words);
        assert_eq!(
            (&changes[0]["action"], &changes[0]["pool"], &changes[1]),
            (&json!("remove"), &json!("262854"), &Value::Null)
        );

        workspace.wrapped(&["apply", "saved"]).await.succeeded();
        assert_eq!(shop.pools(), "262855=2xg6-standard-2 262856=3xg6-standard-4");
        assert_kept_serving(&shop.sandbox, 2);
        workspace.assert_plan_is_empty(&[rest]).await;
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn blocks_that_are_inserted_reordered_or_changed_as_they_move_keep_their_pools() {
    let shop = Shop::applied(RELEASES[1]).await;
    deploy(&shop.sandbox, FIRST, &applications());
    for (blocks, expected) in [
        ("[[3,1],[0,1],[1,2],[2,3]]", format!("{BLOCKS} 262857=1xg7-premium-2")),
        ("[[2,3],[1,2],[0,1],[3,1]]", format!("{BLOCKS} 262857=1xg7-premium-2")),
        ("[[3,3],[1,4]]", "262855=4xg6-standard-2 262857=3xg7-premium-2".to_owned()),
    ] {
        let blocks = format!("-var=blocks={blocks}");
        shop.workspace.apply(&[&blocks]).await.succeeded();
        assert_eq!(shop.pools(), expected);
        shop.workspace.assert_plan_is_empty(&[&blocks]).await;
    }
    assert_kept_serving(&shop.sandbox, 2);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_block_whose_pods_cannot_move_stays_and_so_do_the_others_places() {
    let shop = Shop::applied(RELEASES[1]).await;
    let rest = "-var=blocks=[[1,2],[2,3]]";
    deploy(&shop.sandbox, FIRST, &pinned(FIRST));
    shop.workspace
        .wrapped(&["plan", rest, "-var=external=[]"])
        .await
        .failed_with(&["cannot be removed", "default/web"]);
    shop.workspace.apply(&[rest]).await.failed_with(&["was not removed", "default/web", "DRAIN=skip"]);
    assert_eq!(shop.pools(), BLOCKS);
    assert_kept_serving(&shop.sandbox, 2);
    shop.workspace.assert_plan_is_empty(&[]).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_pool_resource_that_is_removed_is_drained_first() {
    for (release, is_targeted) in RELEASES.into_iter().zip([true, false]) {
        let shop = Shop::with_ingress(release).await;
        let mut arguments = vec!["destroy", "-auto-approve", "-target=linode_lke_node_pool.ingress"];
        if !is_targeted {
            shop.workspace.write("pool.tf", "");
            arguments = vec!["apply", "-auto-approve"];
        }
        deploy(&shop.sandbox, INGRESS, &pinned(INGRESS));
        shop.workspace.wrapped(&arguments).await.failed_with(&["was not removed", "default/web"]);
        assert_eq!(shop.pools(), format!("{BLOCKS} 262857=3xg6-standard-1"));

        deploy(&shop.sandbox, INGRESS, &applications());
        shop.workspace.wrapped(&arguments).await.printed(&["pool `262857` will be removed", "1 destroyed"]);
        assert_eq!(shop.pools(), BLOCKS);
        assert_kept_serving(&shop.sandbox, 2);
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_pool_that_goes_with_its_cluster_waits_for_nothing() {
    for way in ["destroy", "saved", "removed"] {
        let shop = Shop::with_ingress(RELEASES[1]).await;
        deploy(&shop.sandbox, INGRESS, &pinned(INGRESS));
        let (finished, changes) = match way {
            "destroy" => reported(&shop.workspace, &["destroy", "-auto-approve"]).await,
            "saved" => {
                shop.workspace.wrapped(&["plan", "-destroy", "-out=saved"]).await.succeeded();
                reported(&shop.workspace, &["apply", "saved"]).await
            }
            _ => {
                shop.workspace.write("pool.tf", "");
                shop.workspace.write("cluster.tf", "");
                reported(&shop.workspace, &["apply", "-auto-approve"]).await
            }
        };
        finished.printed(&["2 destroyed"]);
        let evictions = shop.sandbox.with_kubernetes(|kubernetes| kubernetes.evictions);
        assert_eq!((shop.pools().contains("262857"), evictions, changes), (false, 0, json!([])), "{way}");
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_pool_that_its_cluster_s_resource_would_delete_is_refused_until_a_tag_covers_it() {
    for (release, uncovered) in RELEASES.into_iter().zip(["-var=external=[]", "-var=tags=[\"other\"]"]) {
        let shop = Shop::applied(release).await;
        shop.workspace.write("pool.tf", POOL_RESOURCE);
        shop.workspace.apply(&[uncovered]).await.succeeded();
        deploy(&shop.sandbox, INGRESS, &applications());
        let calls = writes(&shop.sandbox).len();
        shop.workspace.apply(&[uncovered, NEW_TYPE]).await.failed_with(&["`262857`", "`external_pool_tags`"]);
        assert_eq!(writes(&shop.sandbox).len(), calls);

        shop.workspace.wrapped(&["plan", "-out=saved", NEW_TYPE]).await.succeeded();
        shop.workspace.wrapped(&["apply", "saved"]).await.succeeded();
        assert_eq!(shop.pools(), format!("{BLOCKS} 262858=3xg7-premium-2"));
        assert_kept_serving(&shop.sandbox, 2);
        shop.workspace.assert_plan_is_empty(&[NEW_TYPE]).await;
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn an_output_on_a_node_that_is_yet_to_come_takes_one_apply() {
    for release in RELEASES {
        let shop = Shop::with_ingress(release).await;
        let more = ["-var=nodes=5", "-var=blocks=[[0,1],[1,2],[2,5]]"];
        shop.workspace.plain(&[&["plan", "-out=saved"], &more[..]].concat()).await.succeeded();
        shop.workspace.wrapped(&["apply", "saved"]).await.failed_with(&["made without poolshim"]);

        let nodes = "${linode_lke_cluster.shop.pool[2].nodes[4].id} ${linode_lke_node_pool.ingress.nodes[4].id}";
        shop.workspace.write("outputs.tf", &format!("output \"fifth\" {{ value = \"{nodes}\" }}"));
        shop.workspace.apply(&more).await.printed(&["fifth = \"262856-", " 262857-"]);
        shop.workspace.assert_plan_is_empty(&more).await;
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_new_type_for_an_autoscaled_pool_goes_straight_to_the_planned_count() {
    let shop = Shop::with_ingress(RELEASES[1]).await;
    shop.workspace.edit("pool.tf", "  tags ", "  autoscaler {\n min = 1\n max = 9\n }\n  tags ");
    shop.workspace.apply(&[]).await.succeeded();
    let grow = json!({"count": 7});
    client(&shop.sandbox.url()).send("PUT", &format!("{POOLS}/262857"), &grow).await.unwrap().success().unwrap();
    shop.sandbox.with(|cloud| cloud.fleet.boot_all());
    deploy(&shop.sandbox, INGRESS, &[("web", Workload::deployment(7))]);

    shop.workspace.apply(&[NEW_TYPE]).await.printed(&["from 7 nodes to 3"]);
    assert_eq!(shop.pools(), format!("{BLOCKS} 262858=3xg7-premium-2"));
    assert_kept_serving(&shop.sandbox, 7);
    shop.workspace.assert_plan_is_empty(&[NEW_TYPE]).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn pools_that_a_plain_refresh_has_lost_are_taken_back() {
    for release in RELEASES {
        let shop = Shop::with_ingress(release).await;
        let (workspace, new) = (&shop.workspace, [NEW_TYPE, "-var=blocks=[[3,1],[1,2],[2,3]]"]);
        shop.replace_by_hand("262854").await;
        shop.replace_by_hand("262857").await;
        let pools = shop.pools();
        workspace.plain(&["apply", "-refresh-only", "-auto-approve"]).await.succeeded();
        workspace.apply(&new[1..]).await.failed_with(&["set its `type` to `g7-premium-2`"]);

        workspace.apply(&new).await.printed(&["pool `262859` exists already"]);
        assert_eq!(shop.pools(), pools);
        workspace.assert_plan_is_empty(&new).await;
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_new_resource_does_not_take_a_replaced_pool_that_another_one_has() {
    let targeted = [NEW_TYPE, "-target=linode_lke_node_pool.twin"];
    for (arguments, is_saved) in [(&targeted[..1], true), (&targeted[..], true), (&targeted[..], false)] {
        let shop = Shop::with_ingress(RELEASES[1]).await;
        shop.replace_by_hand("262857").await;
        let twin = POOL_RESOURCE[POOL_RESOURCE.find("resource").unwrap()..].replace("ingress", "twin");
        shop.workspace.write("twin.tf", &twin);
        if is_saved {
            shop.workspace.wrapped(&[&["plan", "-out=saved"], arguments].concat()).await.succeeded();
            shop.workspace.wrapped(&["apply", "saved"]).await.succeeded();
        } else {
            shop.workspace.apply(arguments).await.succeeded();
        }
        assert_eq!(shop.pools(), format!("{BLOCKS} 262858=3xg7-premium-2 262859=3xg7-premium-2"), "{arguments:?}");
    }
}

/// Terraform replaces such a resource, although its cluster stays.
#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_pool_whose_cluster_s_id_is_unknown_in_the_plan_is_still_drained() {
    let shop = Shop::with_ingress(RELEASES[1]).await;
    shop.workspace.write("later.tf", "resource \"terraform_data\" \"later\" { input = linode_lke_cluster.shop.id }");
    shop.workspace.edit("pool.tf", "linode_lke_cluster.shop.id", "terraform_data.later.output");
    shop.workspace.apply(&[]).await.printed(&["pool `262857` will be removed"]);
    assert_eq!(shop.pools(), format!("{BLOCKS} 262858=3xg6-standard-1"));
    assert_kept_serving(&shop.sandbox, 2);
}

/// The other way to keep a cluster's resource off such a pool. Its list then fills with blocks that are no pool.
#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_cluster_that_ignores_its_blocks_needs_no_external_tag() {
    let shop = Shop::applied(RELEASES[1]).await;
    shop.workspace.edit("cluster.tf", "  dynamic", "  lifecycle { ignore_changes = [pool] }\n  dynamic");
    shop.workspace.write("pool.tf", POOL_RESOURCE);
    for node_type in [TYPES[0], TYPES[1], TYPES[2]] {
        shop.workspace.apply(&["-var=tags=[\"other\"]", &format!("-var=type={node_type}")]).await.succeeded();
    }
    assert_eq!(shop.pools(), format!("{BLOCKS} 262859=3xg6-standard-4"));
}
