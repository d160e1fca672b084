//! The same on each cloud.

use std::process::Stdio;

use poolshim::sandbox::{digitalocean::DigitalOcean, gridscale::Gridscale, kubernikus::Kubernikus, linode::Linode};

use super::*;

on_every_cloud!(
    a_deployment_has_no_gap_and_a_stateful_set_one_pod_down,
    what_would_strand_a_pod_or_lose_data_is_refused_before_the_first_write,
    a_workload_that_crashes_on_the_new_nodes_rolls_the_change_back,
    #[ignore = "takes long: .ci/run"]
    a_crash_leaves_nothing_behind_after_an_abort_or_a_repeat_with_no_journal
);

mod cases {
    use super::*;

    pub async fn a_deployment_has_no_gap_and_a_stateful_set_one_pod_down<C: Example>() {
        let workloads = vec![
            ("three", Workload::deployment(3)),
            ("budgeted", Workload { min_available: Some(1), ..Workload::deployment(1) }),
            ("no-surge", Workload { max_surge: 0, ..Workload::deployment(3) }),
            ("database", Workload::stateful_set(3)),
        ];
        let world = World::<C>::start("", workloads).await;
        let words = [
            "`default/database` has one pod down at a time",
            "`maxSurge` is 0",
            "no gap for Deployment `default/budgeted`",
        ];
        world.resize(&["--dry-run"]).await.printed(&words);
        world.assert_nothing_was_written();

        world.request().await.unwrap();
        world.assert_ends_with(C::NEW, &[("three", 3), ("budgeted", 1), ("no-surge", 2), ("database", 2)]).await;
        assert_eq!(["three", "no-surge"].map(|name| world.record(name).most_pods), [4, 3]);
    }

    pub async fn what_would_strand_a_pod_or_lose_data_is_refused_before_the_first_write<C: Example>() {
        let world =
            World::<C>::start("", vec![("large", Workload { mebibytes: 3072, ..Workload::deployment(2) })]).await;
        let [resize, shrink, taint] = C::CHANGES;
        let mut arguments = C::resize(&["--yes", "--set", shrink]);
        // Where the size is one field, it is set once.
        arguments.drain(if resize.split('=').next() == shrink.split('=').next() { 4..6 } else { 0..0 });
        world.home.run(&arguments).await.failed_with(&[
            "no room for Deployment `default/large`",
            "3Gi of `memory`",
            "larger size",
        ]);
        world.resize(&[taint]).await.failed_with(&[
            "default/large",
            "taint `dedicated`",
            "poolshim/safe-to-evict=true",
        ]);
        world.assert_nothing_was_written();

        let world =
            World::<C>::start("", vec![("local", Workload { has_local_volume: true, ..Workload::stateful_set(1) })])
                .await;
        let refusal = world.request().await.unwrap_err().to_string();
        assert_contains(&refusal, &["StatefulSet `default/local`", "destroyed", "Nothing was changed"]);
        assert!(refusal.starts_with('4'), "{refusal}");
        world.assert_nothing_was_written();
    }

    pub async fn a_workload_that_crashes_on_the_new_nodes_rolls_the_change_back<C: Example>() {
        let workloads = vec![
            ("sound", Workload::deployment(2)),
            ("fragile", crashing(Workload::deployment(2))),
            ("brittle", crashing(Workload::stateful_set(3))),
        ];
        let world = World::<C>::start(IMPATIENT, workloads).await;
        let failure = world.request().await.unwrap_err().to_string();
        assert_contains(&failure, &["does not run on the new nodes", "is not Ready (CrashLoopBackOff", "rolled back"]);
        world.assert_ends_with(C::OLD, &[("sound", 2), ("fragile", 2), ("brittle", 2)]).await;
    }

    pub async fn a_crash_leaves_nothing_behind_after_an_abort_or_a_repeat_with_no_journal<C: Example>() {
        let workloads =
            || vec![("web", crashing(Workload::deployment(2))), ("database", crashing(Workload::stateful_set(2)))];
        for is_aborted in [true, false] {
            let mut world = World::<C>::start("", workloads()).await;
            let mut killed =
                world.home.command(&C::resize(&["--yes"])).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            let failing = || {
                world
                    .sandbox
                    .with_kubernetes(|kubernetes| kubernetes.pods.iter().filter(|pod| pod.trouble.is_some()).count())
            };
            eventually("both successors to crash", || (failing() == 2).then_some(())).await;
            killed.kill().await.unwrap();

            world.home = C::home(&world.sandbox, IMPATIENT);
            if is_aborted {
                world.home.run(&["ops", "abort", C::KIND, C::CLUSTER]).await.succeeded();
            } else {
                // The nodes' marks say that both workloads were healthy, so neither passes for broken before.
                world.resize(&[]).await.failed_with(&["does not run on the new nodes", "rolled back"]);
            }
            world.assert_ends_with(C::OLD, &[("web", 2), ("database", 1)]).await;
        }
    }
}
