//! `poolshim run` with commands that are not Terraform.

use std::{os::unix::process::ExitStatusExt, process::Stdio};

use poolshim::sandbox::{
    Client, Sandbox,
    digitalocean::{self, CLUSTERS, DigitalOcean, PROVIDER_AGENT},
    kubernikus::{self, FLAVORS, Keystone, Kubernikus, PROJECT, example_cluster},
};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use crate::support::{Finished, Home, assert_contains, assert_problem, signal, soon};

const NOWHERE: &str = "http://127.0.0.1:1";

fn script(home: &Home, text: &str) -> Command {
    let mut command = home.command(&["run", "--", "sh", "-c", text]);
    command.env("PATH", "/usr/bin:/bin");
    command
}

/// A script that is running, in a process group of its own.
struct Running {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    async fn line(&mut self) -> String {
        soon("a line", self.lines.next_line()).await.unwrap().unwrap_or_default()
    }

    async fn finish(mut self) -> std::process::ExitStatus {
        drop(self.child.stdin.take());
        soon("the end", self.child.wait()).await.unwrap()
    }
}

#[tokio::test]
async fn input_output_and_the_way_of_ending_are_the_command_s() {
    let home = Home::new("digitalocean", NOWHERE, "");
    let mut running = Running::start(&mut script(&home, "read -r word; echo \"<$word>\"; exit 7"));
    running.child.stdin.as_mut().unwrap().write_all(b"yes\n").await.unwrap();
    assert_eq!((running.line().await, running.finish().await.code()), ("<yes>".to_owned(), Some(7)));

    assert_eq!(script(&home, "kill -TERM $$").status().await.unwrap().signal(), Some(15));
    let missing = home.run(&["run", "--", "no-such-program"]).await;
    assert_eq!((missing.code, missing.stdout.as_str()), (Some(127), ""));
    assert_contains(&missing.stderr, &["no-such-program"]);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_signal_reaches_the_command_once_whether_sent_to_the_group_or_to_poolshim() {
    let home = Home::new("digitalocean", NOWHERE, "");
    let counter = "trap 'echo interrupted' INT; trap 'echo marker' USR1; trap 'exit 3' TERM; echo $PPID; while :; do read -r _; done";
    let mut running = Running::start(&mut script(&home, counter));
    let poolshim = running.line().await;
    await_witness(&poolshim).await;
    for target in [format!("-{poolshim}"), poolshim.clone(), format!("-{poolshim}")] {
        signal("INT", &target).await;
        assert_eq!(running.line().await, "interrupted");
        // poolshim relays in order, so a second interrupt would come before this.
        await_witness(&poolshim).await;
        signal("USR1", &poolshim).await;
        assert_eq!(running.line().await, "marker");
    }
    signal("TERM", &poolshim).await;
    assert_eq!(running.child.wait().await.unwrap().code(), Some(3));
}

/// Waits until poolshim is ready for the next signal.
async fn await_witness(poolshim: &str) {
    let is_standing = || async {
        let listed = Finished::of(Command::new("ps").args(["-A", "-o", "ppid=,args="])).await.succeeded();
        Ok(listed.lines().any(|line| line.split_whitespace().eq([poolshim, "poolshim-witness"])).then_some(()))
    };
    Client::until(is_standing).await.unwrap();
}

#[tokio::test]
async fn the_endpoint_in_the_environment_is_the_upstream_and_the_guard_stands() {
    let start = async || Sandbox::start(DigitalOcean::with_example(digitalocean::Switches::default())).await.unwrap();
    let (chosen, in_settings) = (start().await, start().await);
    let home = Home::new("digitalocean", &in_settings.url(), "")
        .with_variable("DIGITALOCEAN_API_URL", &format!("{}/v2", chosen.url()));
    let mut running = Running::start(&mut script(&home, "echo \"$DIGITALOCEAN_API_URL\"; read -r _; true"));
    let sdk = digitalocean::client(&running.line().await);
    let cluster = chosen.with(|cloud| cloud.clusters[0].clone());
    let path = format!("{CLUSTERS}/{}", cluster.id);

    let pool = format!("{path}/node_pools/{}", cluster.pools[0].id);
    sdk.send("PUT", &pool, &json!({"size": "s-2vcpu-4gb"})).await.unwrap().success().unwrap();
    assert_problem(
        &sdk.with_header("user-agent", PROVIDER_AGENT).delete(&path).await.unwrap(),
        409,
        "delete-refused",
        &[],
    );
    assert!(running.finish().await.success() && in_settings.calls().is_empty());
    assert_eq!(chosen.with(|cloud| cloud.clusters[0].pool("web").unwrap().size.clone()), "s-2vcpu-4gb");
}

#[tokio::test]
async fn a_gateway_can_be_the_endpoint() {
    let sandbox = Sandbox::start(DigitalOcean::with_example(digitalocean::Switches::default())).await.unwrap();
    let gateway = Home::new("digitalocean", &sandbox.url(), "").serve().await;
    let home = Home::new("digitalocean", NOWHERE, "").with_variable("DIGITALOCEAN_API_URL", &gateway.url());
    let mut running = Running::start(&mut script(&home, "echo \"$DIGITALOCEAN_API_URL\"; read -r _"));
    let cluster = || sandbox.with(|cloud| cloud.clusters[0].clone());
    let pool = format!("{CLUSTERS}/{}/node_pools/{}", cluster().id, cluster().pools[0].id);
    digitalocean::client(&running.line().await)
        .send("PUT", &pool, &json!({"size": "s-2vcpu-4gb"}))
        .await
        .unwrap()
        .success()
        .unwrap();
    assert_eq!((cluster().pools.len(), cluster().pool("web").unwrap().size.as_str()), (2, "s-2vcpu-4gb"));
}

#[tokio::test]
async fn a_client_whose_own_file_names_another_host_is_left_alone() {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join(".config")).unwrap();
    std::fs::write(home.path().join(".config/linode"), "[default]\napi_url = http://127.0.0.1:1\n").unwrap();
    let mut command = crate::support::binary();
    command.args(["run", "--", "/bin/sh", "-c", "echo \"<$LINODE_URL> $no_proxy\""]).env("HOME", home.path());
    command.envs(["DIGITALOCEAN_API_URL", "GRIDSCALE_URL", "http_proxy"].map(|name| (name, NOWHERE)));
    let finished = Finished::of(command.env("LINODE_CLI_API_HOST", "127.0.0.1:1").env("NO_PROXY", "example.com")).await;
    assert_contains(&finished.stderr, &["poolshim: warning: `LINODE_URL` does not lead to poolshim", ".config/linode"]);
    assert_eq!(finished.succeeded(), "<> example.com,127.0.0.1\n");

    Finished::of(command.env("GRIDSCALE_URL", "http://example.com"))
        .await
        .failed_with(&["`GRIDSCALE_URL`", "expected `https`"]);
}

#[tokio::test]
async fn it_waits_for_an_operation_whose_client_has_gone() {
    let switches = kubernikus::Switches::default();
    let sandbox = Sandbox::start(Kubernikus::new(switches).with(PROJECT, &example_cluster())).await.unwrap();
    let keystone = Sandbox::start(Keystone { kubernikus_url: sandbox.url() }).await.unwrap();
    let home = Home::new("kubernikus", &sandbox.url(), "").with_variable("OS_AUTH_URL", &keystone.url());
    let mut running = Running::start(&mut script(&home, "echo \"${OS_AUTH_URL%/v3}\"; read -r _; true"));
    let body = json!({"spec": {"nodePools": [{"name": "pool1", "flavor": FLAVORS[1]}]}});
    kubernikus::client(&running.line().await)
        .send("PATCH", "/api/v1/clusters/shop", &body)
        .await
        .unwrap()
        .success()
        .unwrap();
    assert!(running.finish().await.success());
    assert_eq!(home.states(&[]).await, ["done"]);
}

#[tokio::test]
async fn a_report_says_when_no_plan_was_seen_and_one_that_cannot_be_written_starts_nothing() {
    let home = Home::new("digitalocean", NOWHERE, "");
    let run = async |report| home.run(&["run", "--report", report, "--", "/bin/sh", "-c", ": >started; exit 3"]).await;
    run("missing/report.json").await.failed_with(&["cannot write the report to `missing/report.json`"]);
    assert!(!home.path("started").exists());

    assert_eq!(run("report.json").await.code, Some(3));
    let report: serde_json::Value = serde_json::from_slice(&std::fs::read(home.path("report.json")).unwrap()).unwrap();
    assert_eq!(report, json!({"format": 1, "exit_code": 3, "strategy": "surge", "drain": "auto", "plans": []}));
}
