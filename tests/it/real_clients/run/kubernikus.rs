use poolshim::sandbox::{
    Effect, Fault, items,
    kubernikus::{FLAVORS, Keystone, Kubernikus, PROJECT, Switches, ZONES, example_cluster},
    text,
};

use super::*;

const CCLOUD: (&str, &str) = ("sapcc/ccloud", "1.4.9");
const SCI: (&str, &str) = ("sap-cloud-infrastructure/sci", "2.5.0");
const POOL1: (&str, &str) = ("ccloud.sap.com/nodepool", "pool1");

struct Region {
    api: Sandbox<Kubernikus>,
    _keystone: Sandbox<Keystone>,
    workspace: Workspace,
    larger: String,
}

impl Region {
    async fn applied(provider: (&str, &str)) -> Self {
        Self::applied_as(provider, "kubernetes_v1").await
    }

    async fn applied_as(provider: (&str, &str), resource: &str) -> Self {
        let mut cluster = example_cluster();
        cluster["spec"]["nodePools"][1]["availabilityZone"] = ZONES[1].into();
        let api = Sandbox::start(Kubernikus::new(Switches::default()).with(PROJECT, &cluster)).await.unwrap();
        let keystone = Sandbox::start(Keystone { kubernikus_url: api.url() }).await.unwrap();
        let (name, small) = (provider.0.rsplit('/').next().unwrap(), FLAVORS[0]);
        let body = format!(
            "variable \"flavor\" {{ default = \"{small}\" }}\nvariable \"second\" {{ default = 1 }}\n\
             resource \"{name}_{resource}\" \"shop\" {{\n name = \"shop\"\n \
             node_pools {{\n name = \"pool1\"\n flavor = var.flavor\n size = 4\n}}\n \
             node_pools {{\n name = \"pool2\"\n flavor = \"{small}\"\n size = var.second\n}}\n}}"
        );
        let mut workspace = Workspace::of("http://127.0.0.1:1", provider, &body);
        workspace
            .variables
            .extend([("OS_AUTH_URL", format!("{}/v3", keystone.url())), ("OS_PASSWORD", "hunter2".into())]);
        workspace.set_up().await;
        Self { api, _keystone: keystone, workspace, larger: format!("-var=flavor={}", FLAVORS[1]) }
    }

    /// Each pool's name and zone.
    fn pools(&self) -> Vec<String> {
        let pools = self.api.with(|cloud| cloud.clusters[0].spec["nodePools"].clone());
        items(&pools)
            .iter()
            .map(|pool| format!("{} {}", text(&pool["name"]), text(&pool["availabilityZone"])))
            .collect()
    }

    fn remove_first_block(&self) {
        self.workspace.edit("main.tf", "node_pools {\n name = \"pool1\"\n flavor = var.flavor\n size = 4\n}", "");
    }

    /// The ready machines of the new flavor, all machines, and the fewest ready ones so far.
    fn outcome(&self) -> (usize, usize, usize) {
        self.api.with(|cloud| {
            let machines = &cloud.fleet.machines;
            let new = machines.iter().filter(|machine| {
                machine.is_ready && machine.pool == "pool1" && text(&machine.shape).contains(FLAVORS[1])
            });
            (new.count(), machines.len(), cloud.fleet.capacity.lowest())
        })
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn without_poolshim_the_pool_is_emptied_first() {
    let region = Region::applied(CCLOUD).await;
    region.workspace.plain(&["apply", "-auto-approve", &region.larger]).await.succeeded();
    assert_eq!(region.outcome(), (4, 5, 1));
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_new_flavor_leaves_no_gap_with_the_api_found_in_the_catalog() {
    let region = Region::applied(CCLOUD).await;
    region.workspace.wrapped(&["plan", "-var=flavor=m1.huge"]).await.failed_with(&["no flavor `m1.huge`"]);
    let arguments = [region.larger.as_str(), "-var=second=2"];
    region.workspace.apply(&arguments).await.printed(&[IN_PLACE, "pool `pool1` will be replaced"]);
    assert_eq!(region.outcome(), (4, 6, 5));
    region.workspace.assert_plan_is_empty(&arguments).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_provider_that_cannot_be_followed_is_refused_until_it_names_the_api() {
    let region = Region::applied(SCI).await;
    region.workspace.write("provider.tf", "provider \"sci\" {\n insecure = true\n}");
    region.workspace.assert_plan_is_empty(&[]).await;
    region.workspace.apply(&[&region.larger]).await.failed_with(&["`insecure`", "endpoint_overrides"]);

    region.workspace.edit(
        "provider.tf",
        "true",
        &format!("true\n endpoint_overrides = {{ kubernikus = \"{}\" }}", region.api.url()),
    );
    region.workspace.apply(&[&region.larger]).await.succeeded();
    assert_eq!(region.outcome(), (4, 5, 5));
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn wherever_the_double_move_stops_the_next_apply_finishes_with_no_gap() {
    for skip in 1..6 {
        let region = Region::applied(SCI).await;
        region.api.inject(Fault { skip, times: usize::MAX, ..Fault::new(Effect::Status(401)).on("PUT", "") });
        region.workspace.apply(&[&region.larger]).await.failed_with(&["parked"]);
        region.api.clear_faults();
        region.workspace.apply(&[&region.larger]).await.succeeded();
        assert_eq!(region.outcome(), (4, 5, 5), "stopped at write {skip}");
        region.workspace.plain(&["plan", "-detailed-exitcode", &region.larger]).await.succeeded();
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn the_resource_s_older_name_has_the_same_rule() {
    let region = Region::applied_as(CCLOUD, "kubernetes").await;
    region.workspace.apply(&[&region.larger]).await.printed(&["pool `pool1` will be replaced"]);
    assert_eq!(region.outcome(), (4, 5, 5));
}

/// Terraform gives the second block the first one's zone, which the configuration leaves to the provider.
#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_removed_pool_is_drained_first_and_the_next_one_keeps_its_zone() {
    let region = Region::applied(CCLOUD).await;
    region.remove_first_block();
    deploy(&region.api, POOL1, &pinned(POOL1));
    region.workspace.apply(&[]).await.failed_with(&["cannot be removed", "default/web"]);
    assert_eq!(writes(&region.api), [""; 0]);

    deploy(&region.api, POOL1, &applications());
    let second = || region.api.with(|cloud| cloud.fleet.machines.iter().find(|one| one.pool == "pool2").unwrap().id);
    let machine = second();
    region.workspace.apply(&[]).await.printed(&["pool `pool1` will be removed", "`default/database` restarts"]);
    assert_eq!((region.pools(), region.outcome().1, second()), (vec![format!("pool2 {}", ZONES[1])], 1, machine));
    assert_kept_serving(&region.api, 2);
    region.workspace.assert_plan_is_empty(&[]).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_renamed_pool_is_there_before_the_old_one_is_drained() {
    let region = Region::applied(CCLOUD).await;
    // They are too large for the other pool.
    deploy(&region.api, POOL1, &[("web", Workload { mebibytes: 1024, ..Workload::deployment(4) })]);
    region.workspace.edit("main.tf", "pool1", "fresh");
    region.workspace.apply(&[]).await.printed(&["pool `pool1` will be removed"]);
    assert_eq!(region.pools(), [format!("fresh {}", ZONES[0]), format!("pool2 {}", ZONES[1])]);
    assert_kept_serving(&region.api, 4);
    region.workspace.assert_plan_is_empty(&[]).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn wherever_a_removal_stops_the_next_apply_finishes_it() {
    for skip in 0..3 {
        let region = Region::applied(CCLOUD).await;
        deploy(&region.api, POOL1, &applications());
        region.remove_first_block();
        // The provider's own three writes change only the order.
        let fault = Fault::new(Effect::Status(401)).on("PUT", "/shop");
        region.api.inject(Fault { skip: 2 + skip, times: usize::MAX, ..fault });
        region.workspace.apply(&[]).await.failed_with(&["401"]);
        region.api.clear_faults();
        region.workspace.apply(&[]).await.succeeded();
        assert_eq!((region.pools().len(), region.outcome().1), (1, 1), "stopped at write {skip}");
        assert_kept_serving(&region.api, 2);
    }
}
