//! An apply that is killed, interrupted or aborted.

use std::time::Duration;

use poolshim::sandbox::{Client, Effect, Fault, kubernetes::kubeconfig};
use tokio::process::Child;

use super::*;
use crate::support::signal;

impl<V: Vendor> Project<V> {
    /// Returns once the apply has made this many writes to the cloud.
    async fn begin(&self, arguments: &[&str], after_writes: usize) -> Child {
        let wanted = writes(&self.sandbox).len() + after_writes;
        let mut command = self.workspace.run_command(&[&["terraform", "apply", "-auto-approve"], arguments].concat());
        let running = command.process_group(0).spawn().unwrap();
        Client::until(|| async { Ok((writes(&self.sandbox).len() >= wanted).then_some(())) }).await.unwrap();
        running
    }

    /// Leaves no journal.
    async fn kill(&self, arguments: &[&str], after_writes: usize) {
        let take =
            |time| self.sandbox.with(|cloud| (cloud.0.switches.boot_time, cloud.0.switches.delete_time) = (time, time));
        let catch_up = || {
            self.sandbox.with(|cloud| {
                cloud.0.fleet.boot_all();
                cloud.0.all.iter_mut().for_each(|pool| pool.gone_at = pool.gone_at.map(|_| Duration::ZERO));
            });
        };
        // The provider then waits for the last write, so the kill comes before the next one.
        take(Duration::from_hours(1));
        let (wanted, mut calls) = (writes(&self.sandbox).len() + after_writes, self.sandbox.call_count());
        let earlier_writes = async {
            while calls.changed().await.is_ok() && writes(&self.sandbox).len() < wanted {
                catch_up();
            }
        };
        let (mut running, ()) = tokio::join!(self.begin(arguments, after_writes), earlier_writes);
        signal("KILL", &format!("-{}", running.id().unwrap())).await;
        running.wait().await.unwrap();
        take(Duration::ZERO);
        catch_up();
        std::fs::remove_dir_all(self.workspace.path(".local")).unwrap();
    }

    async fn ops(&self, words: &[&str]) -> Finished {
        self.workspace.write("kubeconfig", &kubeconfig(&self.sandbox.url()["http://".len()..], crate::pools::CLUSTER));
        let mut command = self.workspace.command(env!("CARGO_BIN_EXE_poolshim"));
        command.env("POOLSHIM_REPLACE__KUBECONFIG", "kubeconfig").args(["--state-dir", "on-call", "ops"]);
        Finished::of(command.args(words)).await
    }
}

/// Scaleway's ids change with each pool, so its state is the hardest to put right.
#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn killed_after_each_write_the_next_apply_finishes_with_no_journal() {
    let project = Project::<Scaleway>::applied("terraform", FIXED).await;
    for after_writes in 1..=4 {
        let size = format!("-var=size={}", Scaleway::SIZES[after_writes % 2]);
        project.kill(&[&size], after_writes).await;
        project.workspace.apply(&[&size]).await.succeeded();
        project.assert_ends_with("web ", after_writes % 2, &[&size]).await;
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn killed_after_each_write_a_rename_is_finished_undone_or_destroyed() {
    let project = Project::<Scaleway>::applied("terraform", FIXED).await;
    for (after_writes, name) in [(1, "front"), (2, "web")] {
        let renamed = format!("-var=name={name}");
        project.kill(&[&renamed], after_writes).await;
        project.workspace.apply(&[&renamed]).await.succeeded();
        project.assert_ends_with(&format!("{name} "), 0, &[&renamed]).await;
    }
    project.kill(&["-var=name=front"], 1).await;
    project.workspace.apply(&[]).await.succeeded();
    project.assert_ends_with("web ", 0, &[]).await;

    project.kill(&["-var=name=front"], 1).await;
    project.workspace.wrapped(&["destroy", "-auto-approve"]).await.printed(&["1 destroyed"]);
    assert_eq!(project.pools(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_prefix_s_successor_is_undone_or_followed() {
    let (project, new) = (Project::<Eks>::applied("terraform", PREFIXED).await, Project::<Eks>::new_size());
    let before = project.pools();
    project.kill(&[&new], 1).await;
    project.workspace.wrapped(&["plan", "-out=saved"]).await.printed(&["is unfinished", "4 x `m6i.xlarge`"]);
    project.workspace.wrapped(&["apply", "saved"]).await.succeeded();
    assert_eq!(project.pools(), before);

    project.kill(&[&new], 2).await;
    let successor = project.sandbox.with(|cloud| cloud.0.all[0].name.clone());
    project.sandbox.inject(Fault { path: successor, times: usize::MAX, ..Fault::new(Effect::Status(403)) });
    project.workspace.apply(&[&new]).await.failed_with(&["cannot see whether"]);
    project.sandbox.clear_faults();
    project.workspace.apply(&[&new]).await.printed(&["has been replaced"]);
    project.assert_ends_with("web-", 1, &[&new]).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_parked_change_is_listed_from_the_lease_and_a_destroy_leaves_no_pool() {
    let (project, new) = (Project::<Scaleway>::applied("terraform", FIXED).await, Project::<Scaleway>::new_size());
    project.kill(&[&new], 2).await;
    project.ops(&["wait", "scaleway"]).await.failed_with(&["not settled"]);
    project.ops(&["list", "scaleway"]).await.printed(&[
        "parked",
        "pool `web`",
        "To undo poolshim run -- terraform apply",
    ]);
    let cluster = clouds::SCALEWAY_CLUSTER;
    project.ops(&["abort", "scaleway", cluster]).await.failed_with(&["poolshim run -- terraform apply"]);
    project.workspace.wrapped(&["destroy", "-auto-approve"]).await.printed(&["1 destroyed"]);
    assert_eq!(project.pools(), [""; 0]);
    project.ops(&["wait", "scaleway"]).await.printed(&["settled"]);
}

/// GKE's provider is of no use after Terraform's `Stop`, and reports a create that was cut short as a success.
#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn ctrl_c_rolls_back() {
    let project = Project::<Gke>::applied("terraform", FIXED).await;
    project.sandbox.with(|cloud| cloud.0.switches.stuck_size = Some(Gke::SIZES[1].to_owned()));
    let running = project.begin(&[&Project::<Gke>::new_size()], 1).await;
    signal("INT", &format!("-{}", running.id().unwrap())).await;
    Finished::from(running.wait_with_output().await.unwrap()).failed_with(&["rolled back"]);
    project.assert_ends_with("web ", 0, &[]).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn another_machine_sees_and_aborts_a_create_that_the_provider_is_waiting_for() {
    let project = Project::<Eks>::applied("terraform", FIXED).await;
    project.sandbox.with(|cloud| cloud.0.switches.stuck_size = Some(Eks::SIZES[1].to_owned()));
    let running = project.begin(&[&Project::<Eks>::new_size()], 1).await;
    project.ops(&["list", "eks"]).await.printed(&["running", "`m6i.xlarge`", "poolshim ops abort eks shop --pool web"]);
    project.ops(&["abort", "eks", "shop", "--pool", "web"]).await.printed(&["rolled-back"]);
    Finished::from(running.wait_with_output().await.unwrap()).failed_with(&["rolled back", "The abort came from"]);
    project.assert_ends_with("web ", 0, &[]).await;
    project.ops(&["wait", "eks", "shop"]).await.printed(&["settled"]);
}
