//! `poolshim doctor`, and the same findings in `replace --dry-run`. What it says is held against what a replacement then does.

use poolshim::sandbox::{
    Effect, Fault, Field,
    digitalocean::DigitalOcean,
    gridscale::{self, Gridscale},
    items,
    kubernikus::Kubernikus,
    linode::Linode,
    text,
};
use serde_json::Value;

use super::*;
use crate::support::TOKEN;

/// What one run prints for people, with its white space folded, and another as JSON.
struct Diagnosed {
    text: String,
    json: Value,
}

impl<C: Example> World<C> {
    /// Checks what holds of every run: no write, lines that fit a terminal, and an exit status that tells of a block.
    async fn doctor(&self) -> Diagnosed {
        let calls_before = self.sandbox.with_all_calls(std::collections::VecDeque::len);
        let (plain, json) =
            (self.home.run(&["doctor", C::KIND]).await, self.home.run(&["doctor", C::KIND, "--json"]).await);
        self.sandbox.with_all_calls(|calls| {
            for recorded in calls.iter().skip(calls_before) {
                let call = &recorded.call;
                assert!(call.method.is_safe() || call.path.ends_with("/selfsubjectaccessreviews"), "{call:?}");
            }
        });
        assert!(plain.stdout.lines().all(|line| line.chars().count() <= 80), "{}", plain.stdout);
        assert!(!plain.stdout.contains(TOKEN) && !json.stdout.contains(TOKEN));
        let report: Value = serde_json::from_str(&json.stdout).unwrap_or_else(|_| panic!("{json:?}"));
        let status = Some(i32::from(report["blocked"] == true));
        assert_eq!((plain.code, json.code), (status, status), "{plain:?}");
        Diagnosed { text: plain.stdout.split_whitespace().collect::<Vec<_>>().join(" "), json: report }
    }

    fn always(&self, effect: Effect, path: &str) {
        self.sandbox.inject(Fault { path: path.to_owned(), ..Fault::lasting(effect) });
    }
}

impl Diagnosed {
    /// How many pools are `blocked`, and what is said.
    #[track_caller]
    fn shows(&self, blocked: usize, words: &[&str]) {
        assert_contains(&self.text, words);
        let pools = items(&self.json["clusters"]).iter().flat_map(|cluster| items(&cluster["pools"]));
        assert_eq!(pools.filter(|pool| pool["verdict"] == "blocked").count(), blocked, "{}", self.text);
        assert_eq!(self.json["blocked"], blocked > 0, "{}", self.text);
    }
}

on_every_cloud!(
    each_workload_sees_what_the_doctor_said,
    every_obstacle_is_listed_and_blocks_only_its_own_pool,
    #[ignore = "takes long: .ci/run"]
    a_lacking_right_blocks_unless_it_is_for_events,
    kubernetes_that_is_out_of_reach_or_another_cluster_s_blocks,
    a_malformed_answer_or_a_bad_token_is_a_finding,
    #[ignore = "takes long: .ci/run"]
    the_json_names_nothing_of_the_user_s,
    a_dry_run_shows_the_same_for_its_own_change
);

mod cases {
    use super::*;

    pub async fn each_workload_sees_what_the_doctor_said<C: Example>() {
        let workloads = vec![
            ("web", Workload::deployment(2)),
            ("db", Workload::stateful_set(3)),
            ("one", Workload::stateful_set(1)),
        ];
        let world = World::<C>::start("", workloads).await;
        let diagnosed = world.doctor().await;
        diagnosed.shows(
            0,
            &[
                "ok Kubernetes:",
                "ok Rights:",
                "ok Answers:",
                "ok Nodes: Kubernetes has 2 of the pool's nodes, and the cloud counts 2 as ready",
                "ok Workloads: no gap for Deployment `default/web`",
                "warning Workloads: StatefulSet `default/db` has one pod down at a time",
                "warning Workloads: StatefulSet `default/one` restarts",
                "No pool is blocked",
            ],
        );
        assert!(!diagnosed.text.contains("warning Answers"), "{}", diagnosed.text);
        world.resize(&[]).await.succeeded();
        world.assert_ends_with(C::NEW, &[("web", 2), ("db", 2), ("one", 0)]).await;
    }

    pub async fn every_obstacle_is_listed_and_blocks_only_its_own_pool<C: Example>() {
        let protected = [("karpenter.sh/do-not-disrupt".to_owned(), "true".to_owned())].into();
        let workloads = vec![
            ("web", Workload::deployment(2)),
            ("local", Workload { has_local_volume: true, ..Workload::stateful_set(1) }),
            ("protected", Workload { annotations: protected, ..Workload::deployment(1) }),
            ("budgeted", Workload { min_available: Some(2), ..Workload::stateful_set(2) }),
        ];
        let world = World::<C>::start("", workloads).await;
        let diagnosed = world.doctor().await;
        diagnosed.shows(
            1,
            &[
                "used by StatefulSet `default/local`) would be destroyed",
                "hint: Move the data",
                "blocked Workloads: Deployment `default/protected` forbids an eviction",
                "blocked Workloads: StatefulSet `default/budgeted` holds the move up",
                "no gap for Deployment `default/web`",
                "1 pool of 2 is blocked",
            ],
        );
        assert!(!diagnosed.text.contains("`default/local` restarts"), "{}", diagnosed.text);
        world.resize(&[]).await.failed_with(&["`default/local`", "`default/protected`"]);
    }

    pub async fn a_lacking_right_blocks_unless_it_is_for_events<C: Example>() {
        let world = World::<C>::start("", vec![("web", Workload::deployment(2))]).await;
        for (right, blocked, words) in [
            ("create events", 0, ["warning Rights: the kubeconfig may not create `events` in `kube-system`", "no gap"]),
            ("update leases", 2, ["blocked Rights: the kubeconfig may not update `leases` in `kube-system`", "no gap"]),
            ("create pods/eviction", 2, ["may not create `pods/eviction`", "config/clusterrole.yaml"]),
            ("list services", 2, ["may not list `services`", "unknown Workloads: not checked"]),
        ] {
            world.sandbox.with_kubernetes(|kubernetes| kubernetes.forbidden = vec![right.to_owned()]);
            world.doctor().await.shows(blocked, &words);
        }
    }

    pub async fn kubernetes_that_is_out_of_reach_or_another_cluster_s_blocks<C: Example>() {
        let mut world = World::<C>::start("", vec![("web", Workload::deployment(2))]).await;
        let another = poolshim::sandbox::kubernetes::kubeconfig(&world.sandbox.url()["http://".len()..], "another");
        world.sandbox.with_kubernetes(|kubernetes| kubernetes.kubeconfig = Some(another));
        world.doctor().await.shows(2, &["blocked Nodes: Kubernetes has 0", "unknown Workloads: not checked"]);

        world.sandbox.with_kubernetes(|kubernetes| kubernetes.is_unreachable = true);
        world.doctor().await.shows(2, &["blocked Kubernetes:", "firewall", "unknown Nodes: not checked"]);
        world.home = C::home(&world.sandbox, "replace.drain = 'skip'");
        world.doctor().await.shows(0, &["warning Kubernetes: `replace.drain` is `skip`", "unknown Workloads"]);
    }

    pub async fn a_malformed_answer_or_a_bad_token_is_a_finding<C: Example>() {
        let world = World::<C>::start("", Vec::new()).await;
        let count = format!("field `{}` is missing", C::keys(Field::Count)[0]);
        for (effect, words) in [
            (Effect::MissingField(Field::Count), ["blocked Answers:", count.as_str()]),
            (Effect::Status(401), ["blocked Scopes:", "with 401"]),
        ] {
            world.sandbox.clear_faults();
            world.always(effect, "");
            let diagnosed = world.doctor().await;
            assert_contains(&diagnosed.text, &[words[0], words[1], "Not every pool could be checked"]);
            assert_eq!(diagnosed.json["blocked"], true);
            assert_eq!(diagnosed.json.to_string().contains(&count), effect != Effect::Status(401));
        }
    }

    pub async fn the_json_names_nothing_of_the_user_s<C: Example>() {
        let workloads = vec![
            ("payroll", Workload::deployment(2)),
            ("ledger", Workload { has_local_volume: true, ..Workload::stateful_set(1) }),
            ("archive", Workload { min_available: Some(2), ..Workload::stateful_set(2) }),
        ];
        let world = World::<C>::start("", workloads).await;
        let nodes = world.sandbox.with_kubernetes(|kubernetes| kubernetes.nodes().to_vec());
        let mut names = vec!["payroll", "ledger", "archive", "default/", "shop", "tier", "127.0.0.1", C::POOL];
        names.extend(nodes.iter().flat_map(|node| [node.name.as_str(), &node.cluster]));
        // A failed call's message has its path, with the cluster's id.
        for failing in ["/nothing", "/kubeconfig", "/credentials", "/pods"] {
            world.always(Effect::Status(403), failing);
            let json = world.doctor().await.json;
            assert!(json["blocked"] == true && json["clusters"][0]["pools"][0]["fields"].is_object(), "{json}");
            for name in &names {
                assert!(!json.to_string().contains(name), "{name} is in {json}");
            }
            world.sandbox.clear_faults();
        }
    }

    pub async fn a_dry_run_shows_the_same_for_its_own_change<C: Example>() {
        let workloads = vec![
            ("large", Workload { mebibytes: 3072, ..Workload::deployment(2) }),
            ("small", Workload::deployment(1)),
        ];
        let world = World::<C>::start("", workloads).await;
        let fitting = world.resize(&["--dry-run"]).await;
        assert!(fitting.stdout.lines().all(|line| line.chars().count() <= 80), "{}", fitting.stdout);
        fitting.printed(&[
            "1. ",
            "Scopes:",
            "Quota:",
            "ok Rights:",
            "ok Nodes:",
            "no gap for Deployment `default/large`",
        ]);

        let [resize, shrink, _] = C::CHANGES;
        let mut arguments = C::resize(&["--dry-run", "--set", shrink]);
        arguments.drain(if resize.split('=').next() == shrink.split('=').next() { 4..6 } else { 0..0 });
        let too_small = world.home.run(&arguments).await;
        too_small.failed_with(&["no room for Deployment `default/large`"]);
        assert_contains(
            &too_small.stdout.split_whitespace().collect::<Vec<_>>().join(" "),
            &["is blocked", "blocked Workloads: there would be no room"],
        );

        world.sandbox.with_kubernetes(|kubernetes| kubernetes.forbidden = vec!["patch nodes".to_owned()]);
        world.resize(&["--dry-run"]).await.failed_with(&["is blocked"]);
        world.assert_nothing_was_written();
    }
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn digitalocean_s_write_scopes_are_unknown_and_its_quota_is_read() {
    let world = World::<DigitalOcean>::start("", vec![("web", Workload::deployment(2))]).await;
    let unknown = "unknown Scopes: the token may read the cluster, but only a write would show";
    world.doctor().await.shows(0, &[unknown, "ok Quota: the change fits, with 97 left"]);

    world.sandbox.with(|cloud| cloud.switches.droplet_limit = 3);
    world
        .doctor()
        .await
        .shows(2, &["blocked Quota: the account's Droplet limit leaves no room", "no gap for Deployment"]);
    world.sandbox.with(|cloud| cloud.switches.account_is_readable = false);
    world.doctor().await.shows(0, &["unknown Quota: without `account:read`", "warning Scopes: without `sizes:read`"]);
    world.sandbox.with(|cloud| cloud.switches.tags_are_readable = false);
    world.doctor().await.shows(2, &["blocked Scopes:", "`tag:read`"]);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_pool_whose_nodes_are_not_shown_is_blocked_and_one_without_labels_is_warned_of() {
    let world = World::<DigitalOcean>::start("", Vec::new()).await;
    world.always(Effect::MissingField(Field::Labels), "");
    world.doctor().await.shows(0, &["warning Answers: the cloud does not show the pool's `labels`"]);
    world.always(Effect::MissingField(Field::Nodes), "");
    world.doctor().await.shows(2, &["blocked Answers: the cloud does not show the pool's `nodes`"]);

    let world = World::<Kubernikus>::start("", Vec::new()).await;
    world.always(Effect::MissingField(Field::Nodes), "");
    world.doctor().await.shows(2, &["blocked Answers: the cloud does not show the pool's `status.running`"]);
}

#[tokio::test]
async fn nodes_that_the_cloud_and_kubernetes_count_differently_are_no_pass() {
    let world = World::<Linode>::start("", vec![("web", Workload::deployment(2))]).await;
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.old_nodes_stay_ready = true);
    world.sandbox.with(|cloud| cloud.fleet.machines.iter_mut().for_each(|machine| machine.is_ready = false));
    world.doctor().await.shows(0, &["warning Nodes: Kubernetes has 2 of the pool's nodes, and the cloud counts 0"]);

    world.sandbox.with(|cloud| cloud.fleet.remove(|_| true));
    let diagnosed = world.doctor().await;
    diagnosed.shows(0, &["unknown Nodes: Kubernetes has 0", "unknown Workloads: not checked"]);
    assert!(!diagnosed.text.contains("ok Workloads"), "{}", diagnosed.text);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_read_that_takes_the_scope_of_a_write_proves_it() {
    let world = World::<Linode>::start("", Vec::new()).await;
    world.doctor().await.shows(0, &["ok Scopes: the token has `lke:read_write`", "unknown Quota"]);
    world.always(Effect::Status(401), "/kubeconfig");
    world.doctor().await.shows(2, &["blocked Scopes:", "hint: Use a token with the scope `lke:read_write`"]);

    let world = World::<Kubernikus>::start("", Vec::new()).await;
    world.doctor().await.shows(0, &["ok Scopes: the token has the role `kubernetes_admin`", "unknown Quota"]);
    world.sandbox.with(|cloud| cloud.switches.member_tokens = vec![TOKEN.to_owned()]);
    world.doctor().await.shows(2, &["blocked Scopes: the token lacks the role `kubernetes_admin`"]);
    world.sandbox.with(|cloud| cloud.switches.has_metadata = false);
    world.doctor().await.shows(0, &["unknown Scopes: only a write would show"]);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn each_gridscale_template_gets_its_own_verdict() {
    let world = World::<Gridscale>::start("", Vec::new()).await;
    world.sandbox.with(|cloud| {
        for (name, template) in [("flat", gridscale::FLAT_FIXED), ("resizable", gridscale::POOLS_MUTABLE)] {
            *cloud = cloud.clone().with(name, template, &gridscale::example_parameters(template));
        }
    });
    let diagnosed = world.doctor().await;
    diagnosed.shows(1, &["unknown Scopes", "allows no second pool", "changes this pool in place", "1 pool of 5"]);
    assert_eq!(text(&diagnosed.json["clusters"][1]["pools"][0]["verdict"]), "blocked");

    let one = world.home.run(&["doctor", "gridscale", "shop"]).await.succeeded();
    assert!(one.contains("`shop`") && !one.contains("`flat`"), "{one}");
    world.home.run(&["doctor", "gridscale", "shpo"]).await.failed_with(&["no cluster with the id or name `shpo`"]);
}

#[tokio::test]
async fn an_unfinished_replacement_is_told_of_and_left_as_it_is() {
    let world = World::<Linode>::start("replace.drain_timeout = '200ms'", vec![("web", Workload::deployment(2))]).await;
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = true);
    world.resize(&[]).await.failed_with(&["parked"]);
    world.doctor().await.shows(0, &["warning State: a replacement of this pool is unfinished", "No pool is blocked"]);
}

#[tokio::test]
async fn under_delete_first_no_workload_is_promised_a_smooth_move() {
    let world =
        World::<Linode>::start("replace.strategy = 'delete-first'", vec![("web", Workload::deployment(2))]).await;
    let diagnosed = world.doctor().await;
    diagnosed.shows(0, &["warning Workloads: under `delete-first`"]);
    assert!(!diagnosed.text.contains("no gap"), "{}", diagnosed.text);
}

#[tokio::test]
async fn what_all_pools_share_is_read_once() {
    let world = World::<DigitalOcean>::start("", Vec::new()).await;
    world.home.run(&["doctor", "digitalocean"]).await.printed(&["Pool `web`", "Pool `jobs`"]);
    let calls = world.sandbox.calls();
    assert_eq!(calls.iter().filter(|recorded| recorded.call.path == "/v2/account").count(), 1);
}
