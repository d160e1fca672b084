//! A pool of six nodes, with a pod on each, in an account that has room for few more.

use poolshim::sandbox::{
    Effect, Fault,
    digitalocean::{self, DigitalOcean},
    gridscale::Gridscale,
    kubernikus::Kubernikus,
    linode::{self, Linode},
};
use serde_json::{Value, json};

use super::*;
use crate::support::writes;

const TWO_AT_A_TIME: &str = "replace.max_surge = 2";
const DELETE_FIRST: &str = "replace.strategy = 'delete-first'";

pub trait Tagged: Example {
    /// With the pool under test autoscaled from 1 to 6, and no other.
    fn with_six_nodes(spare: usize) -> Self;

    /// Each unknown about a deleted node, the other way.
    fn be_slow_to_delete(&mut self);

    fn stick(&mut self);

    fn lower_quota(&mut self, nodes: usize);

    /// Of each pool: its count, its bounds or `null`, and its tags.
    fn facts(&self) -> Vec<Value>;
}

impl Tagged for DigitalOcean {
    fn with_six_nodes(spare: usize) -> Self {
        let mut cloud = Self::new(digitalocean::Switches { droplet_limit: 6 + spare, ..Default::default() });
        let mut cluster = digitalocean::example_cluster(Self::OLD);
        let more = json!({"count": 6, "auto_scale": true, "min_nodes": 1, "max_nodes": 6, "labels": {"tier": "web"}});
        json_patch::merge(&mut cluster["node_pools"][0], &more);
        cloud.seed(&cluster, &[]);
        cloud
    }

    fn be_slow_to_delete(&mut self) {
        self.switches.count_includes_draining_nodes = true;
        self.switches.drain_time *= 8;
    }

    fn stick(&mut self) {
        self.switches.stuck_size = Some(Self::NEW.to_owned());
    }

    fn lower_quota(&mut self, nodes: usize) {
        self.switches.droplet_limit -= nodes;
    }

    fn facts(&self) -> Vec<Value> {
        let facts = |pool: &digitalocean::Pool| {
            json!([pool.count, pool.auto_scale.then_some([pool.min_nodes, pool.max_nodes]), pool.tags])
        };
        self.clusters[0].pools.iter().map(facts).collect()
    }
}

impl Tagged for Linode {
    fn with_six_nodes(spare: usize) -> Self {
        let autoscaler = json!({"enabled": true, "min": 1, "max": 6});
        let pool = json!({"type": Self::OLD, "count": 6, "labels": {"tier": "web"}, "autoscaler": autoscaler});
        let other = json!({"type": "g6-standard-1", "count": 1});
        let mut cloud =
            Self::with_pools(linode::Switches { most_linodes: 7 + spare, ..Default::default() }, &[other, pool]);
        cloud.switches.linger_time *= 4;
        cloud
    }

    fn be_slow_to_delete(&mut self) {
        self.switches.deleted_nodes_stay_listed = true;
    }

    fn stick(&mut self) {
        self.switches.stuck_type = Some(Self::NEW.to_owned());
    }

    fn lower_quota(&mut self, nodes: usize) {
        self.switches.most_linodes -= nodes;
    }

    fn facts(&self) -> Vec<Value> {
        let facts = |pool: &Value| {
            let bounds = (pool["autoscaler"]["enabled"] == true)
                .then(|| [&pool["autoscaler"]["min"], &pool["autoscaler"]["max"]]);
            json!([pool["count"], bounds, pool["tags"]])
        };
        self.pools[1..].iter().map(facts).collect()
    }
}

impl<C: Tagged> World<C> {
    async fn with_six_nodes(spare: usize, settings: &str, web: Workload) -> Self {
        let web = Workload { replicas: 6, ..web };
        Self::of(C::with_six_nodes(spare), settings, vec![("web", web), ("database", Workload::stateful_set(3))]).await
    }

    fn facts(&self) -> Vec<Value> {
        self.sandbox.with(|cloud| cloud.facts())
    }

    /// One pool with its count and bounds as they were, and Ready nodes that were never `short` of more than this.
    async fn assert_is_whole(&self, shape: &str, short: u64, floors: &[(&str, usize)]) {
        self.assert_ends_with(shape, floors).await;
        let (pool, report) = (self.facts().remove(0), self.sandbox.with(|cloud| cloud.report()));
        assert_eq!((&pool[0], &pool[1]), (&json!(6), &json!([1, 6])));
        assert!(!pool[2].to_string().contains("batches"), "{pool}");
        assert_eq!(report["lowest_ready_nodes"].as_u64().unwrap() + short, report["ready_nodes"]);
    }

    /// Leaves two old nodes deleted, four new ones up, and two more old ones drained.
    async fn park_in_the_second_batch(&self) {
        self.sandbox.inject(Fault { skip: 2, ..Fault::lasting(Effect::Status(403)).on("DELETE", "") });
        self.resize(&[]).await.failed_with(&["parked"]);
        self.sandbox.clear_faults();
        assert_eq!(self.facts().iter().map(|pool| &pool[0]).collect::<Vec<_>>(), [4, 4]);
    }
}

const NO_GAP: &[(&str, usize)] = &[("web", 6), ("database", 2)];

async fn each_pod_moves_once_and_nothing_dips<C: Tagged>(settings: &str) {
    for is_slow in [false, true] {
        let world = World::<C>::with_six_nodes(2, settings, Workload::default()).await;
        world.sandbox.with(|cloud| is_slow.then(|| cloud.be_slow_to_delete()));
        let shown = ["3 batches", "at most 8 nodes are billed"];
        world.home.run(&["doctor", C::KIND]).await.printed(&shown);
        world.resize(&["--dry-run"]).await.printed(&[&shown[..], &["delete 2 nodes of the old pool"]].concat());
        world.resize(&[]).await.succeeded();
        world.assert_is_whole(C::NEW, 0, NO_GAP).await;
        assert_eq!(world.sandbox.with_kubernetes(|kubernetes| kubernetes.evictions), 9);
    }
}

#[tokio::test]
async fn digitalocean_s_quota_makes_batches_unasked() {
    each_pod_moves_once_and_nothing_dips::<DigitalOcean>("").await;
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn linode_s_refusal_names_the_setting_that_makes_batches() {
    let world = World::<Linode>::with_six_nodes(2, "", Workload::default()).await;
    world.resize(&[]).await.failed_with(&["Account Limit reached", "rolled back", "`replace.max_surge`"]);
    each_pod_moves_once_and_nothing_dips::<Linode>("replace.max_surge = '25%'").await;
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn turning_the_autoscaler_off_says_nothing_of_a_count_that_it_may_have_moved() {
    let world = World::<DigitalOcean>::with_six_nodes(2, "", Workload::default()).await;
    world.resize(&[]).await.succeeded();
    let bodies: Vec<_> = world.sandbox.calls().into_iter().filter_map(|recorded| recorded.call.body).collect();
    assert_eq!(bodies.iter().find(|body| body["auto_scale"] == false).unwrap().get("count"), None);
}

#[tokio::test]
async fn with_no_room_for_one_node_the_refusal_names_delete_first() {
    let world = World::<DigitalOcean>::with_six_nodes(0, "", Workload::default()).await;
    world.resize(&[]).await.failed_with(&["even one new node", "delete-first", "Nothing was changed"]);
    world.assert_nothing_was_written();
}

async fn a_machine_with_no_journal_or_settings_finishes_or_undoes_it<C: Tagged>() {
    for (verb, shape) in [("resume", C::NEW), ("abort", C::OLD)] {
        let world = World::<C>::with_six_nodes(2, TWO_AT_A_TIME, Workload::default()).await;
        world.park_in_the_second_batch().await;
        let on_call = C::home(&world.sandbox, "");
        on_call.run(&["ops", "list", C::KIND]).await.printed(&["parked", "Billed 4 x", "Abort is still possible"]);
        let ended = on_call.run(&["ops", verb, C::KIND, C::CLUSTER]).await;
        ended
            .printed(&["done", &format!("{} the pool's replacement", if verb == "abort" { "undo" } else { "finish" })]);
        world.assert_is_whole(shape, 0, NO_GAP).await;
    }
}

async fn batches_shrink_with_the_quota<C: Tagged>() {
    for (verb, shape) in [("resume", C::NEW), ("abort", C::OLD)] {
        let world = World::<C>::with_six_nodes(2, TWO_AT_A_TIME, Workload::default()).await;
        world.park_in_the_second_batch().await;
        world.sandbox.with(|cloud| cloud.lower_quota(1));
        world.home.run(&["ops", verb, C::KIND, C::CLUSTER]).await.printed(&["done"]);
        world.assert_is_whole(shape, 0, NO_GAP).await;
    }
}

async fn with_no_quota_left_it_parks_with_no_node_cordoned<C: Tagged>() {
    let settings = format!("{TWO_AT_A_TIME}\nreplace.drain_timeout = '3s'");
    let world = World::<C>::with_six_nodes(2, &settings, Workload::default()).await;
    world.park_in_the_second_batch().await;
    world.sandbox.with(|cloud| cloud.lower_quota(2));
    world.home.run(&["ops", "resume", C::KIND, C::CLUSTER]).await.failed_with(&["cannot grow the new pool", "parked"]);
    let listed = world.home.run(&["ops", "list", C::KIND, "--json"]).await.succeeded();
    let entries: Vec<Value> = serde_json::from_str(&listed).unwrap();
    assert_eq!(entries.last().unwrap()["cordoned"], json!([]), "{listed}");
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn new_nodes_have_the_pool_s_real_name_however_often_the_change_turns_round() {
    const LABEL: &str = "doks.digitalocean.com/node-pool";
    for (verb, shape) in [("resume", DigitalOcean::NEW), ("abort", DigitalOcean::OLD)] {
        let web = Workload { selector: [(LABEL.into(), "web".into())].into(), ..Workload::default() };
        let world = World::<DigitalOcean>::with_six_nodes(2, "", web).await;
        world.park_in_the_second_batch().await;
        world.sandbox.inject(Fault { skip: 2, ..Fault::lasting(Effect::Status(403)).on("DELETE", "") });
        let one_at_a_time = world.home.clone().with_variable("POOLSHIM_REPLACE__MAX_SURGE", "1");
        one_at_a_time.run(&["ops", "abort", "digitalocean", "shop"]).await.failed_with(&["parked"]);
        assert_eq!(world.facts().iter().map(|pool| &pool[0]).collect::<Vec<_>>(), [5, 2]);
        world.sandbox.clear_faults();
        world.home.run(&["ops", verb, "digitalocean", "shop"]).await.succeeded();
        world.assert_is_whole(shape, 0, NO_GAP).await;
        assert!(
            world.sandbox.with(|cloud| cloud.clusters[0]
                .pool("web")
                .unwrap()
                .nodes
                .iter()
                .all(|it| it.pool_label == "web"))
        );
    }
}

async fn while_it_is_parked_a_count_may_change_only_with_the_size_and_cuts_no_node<C: Tagged>() {
    let world = World::<C>::with_six_nodes(2, TWO_AT_A_TIME, Workload::default()).await;
    world.park_in_the_second_batch().await;
    let at_most = |nodes| format!("{}={nodes}", if C::KIND == "linode" { "autoscaler.max" } else { "max_nodes" });
    let in_place = ["replace", C::KIND, C::CLUSTER, C::POOL, "--set", &at_most(5), "--yes"];
    world.home.run(&in_place).await.failed_with(&["takes no other change", "ops resume"]);
    world.resize(&[&at_most(3)]).await.failed_with(&["fewer than 4 nodes", "Nothing was changed"]);
    assert!(world.facts().iter().all(|pool| pool[0] == 4 && pool[1].is_null()), "{:?}", world.facts());
    world.resize(&[&at_most(5)]).await.succeeded();
    world.assert_ends_with(C::NEW, NO_GAP).await;
    assert_eq!((&world.facts()[0][0], &world.facts()[0][1]), (&json!(5), &json!([1, 5])));
}

async fn a_workload_that_fails_on_the_first_batch_rolls_it_back<C: Tagged>() {
    let world =
        World::<C>::with_six_nodes(2, &format!("{TWO_AT_A_TIME}\n{IMPATIENT}"), crashing(Workload::default())).await;
    world.resize(&[]).await.failed_with(&["does not run on the new nodes", "rolled back"]);
    world.assert_is_whole(C::OLD, 0, &NO_GAP[..1]).await;
}

async fn delete_first_takes_one_node_at_a_time<C: Tagged>() {
    let world = World::<C>::with_six_nodes(0, DELETE_FIRST, Workload::default()).await;
    world.resize(&[]).await.printed(&["6 batches", "at most 6 nodes"]);
    world.assert_is_whole(C::NEW, 1, NO_GAP).await;
}

async fn delete_first_gives_the_node_back_if_the_first_new_one_never_comes<C: Tagged>() {
    let settings = format!("{DELETE_FIRST}\nreplace.ready_timeout = '2s'");
    let world = World::<C>::with_six_nodes(0, &settings, Workload::default()).await;
    world.sandbox.with(C::stick);
    world.resize(&[]).await.failed_with(&["ready_timeout", "rolled back"]);
    world.assert_is_whole(C::OLD, 1, &NO_GAP[..1]).await;
}

macro_rules! on_tagged_clouds {
    ($($test:ident),+) => {$(
        mod $test {
            #[tokio::test]
            #[ignore = "takes long: .ci/run"]
            async fn digitalocean() {
                super::$test::<super::DigitalOcean>().await;
            }

            #[tokio::test]
            #[ignore = "takes long: .ci/run"]
            async fn linode() {
                super::$test::<super::Linode>().await;
            }
        }
    )+};
}

on_tagged_clouds!(
    a_machine_with_no_journal_or_settings_finishes_or_undoes_it,
    batches_shrink_with_the_quota,
    with_no_quota_left_it_parks_with_no_node_cordoned,
    while_it_is_parked_a_count_may_change_only_with_the_size_and_cuts_no_node,
    a_workload_that_fails_on_the_first_batch_rolls_it_back,
    delete_first_takes_one_node_at_a_time,
    delete_first_gives_the_node_back_if_the_first_new_one_never_comes
);

#[tokio::test]
async fn a_change_that_release_0_1_0_has_parked_finishes_whatever_the_limit() {
    let mut cloud = Linode::example();
    cloud.pools[1]["tags"] = json!(["poolshim:name:"]);
    let marks = ["poolshim:was:262855", "poolshim:at:1", "poolshim:replaces:262855"];
    cloud.create_pool(&json!({"type": Linode::NEW, "count": 2, "labels": {"tier": "web"}, "tags": marks}));
    let world = World::of(cloud, "replace.max_surge = 1", vec![("web", Workload::deployment(2))]).await;
    world.resize(&[]).await.succeeded();
    world.assert_ends_with(Linode::NEW, &[("web", 2)]).await;
    assert!(!writes(&world.sandbox).contains(&"POST".to_owned()));
}

async fn a_listed_pool_is_refused_batches<C: Example>() {
    let world = World::<C>::start("replace.max_surge = 1", Vec::new()).await;
    world.resize(&[]).await.failed_with(&["cannot be told which node to remove", "Nothing was changed"]);
    assert!(world.request().await.unwrap_err().to_string().contains("max_surge"));
    world.home.run(&["doctor", C::KIND]).await.failed_with(&[]);
    world.assert_nothing_was_written();
    C::home(&world.sandbox, TWO_AT_A_TIME)
        .run(&C::resize(&["--yes"]))
        .await
        .printed(&["all at once", "at most 4 nodes"]);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_cloud_that_cannot_name_a_node_refuses_a_smaller_surge() {
    a_listed_pool_is_refused_batches::<Kubernikus>().await;
    a_listed_pool_is_refused_batches::<Gridscale>().await;
}
