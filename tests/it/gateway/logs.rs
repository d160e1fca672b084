use std::{collections::BTreeSet, process::Stdio};

use poolshim::sandbox::{
    Sandbox,
    digitalocean::{CLUSTERS, DigitalOcean, Switches, client},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader, Lines},
    process::{Child, ChildStderr},
};

use crate::{
    digitalocean::{LARGE, home},
    support::{Home, NOWHERE, assert_contains, signal, soon},
};

fn request_id(line: &Value) -> Option<&str> {
    line["spans"][0]["id"].as_str().filter(|_| line["spans"][0]["name"] == "request")
}

#[tokio::test]
async fn one_id_links_a_request_its_operation_and_its_upstream_calls() {
    let sandbox = Sandbox::start(DigitalOcean::with_example(Switches::default())).await.unwrap();
    let poolshim = home(&sandbox, "").serve().await;
    let (sdk, cluster) = (client(&poolshim.url()), sandbox.with(|cloud| cloud.clusters[0].clone()));
    let pool = format!("{CLUSTERS}/{}/node_pools/{}", cluster.id, cluster.pools[1].id);
    sdk.send("PUT", &pool, &json!({"size": LARGE})).await.unwrap().success().unwrap();
    let calls = sandbox.calls().len();
    sdk.get("/v2/account").await.unwrap();
    let (done, forwarded) = (poolshim.logged("done").await, poolshim.logged("forwarded").await);
    assert!(request_id(&forwarded).is_some() && request_id(&forwarded) != request_id(&done));

    let log = poolshim.log();
    let linked: Vec<_> = log.iter().filter(|line| request_id(line) == request_id(&done)).collect();
    let messages: BTreeSet<_> = linked.iter().map(|line| line["message"].as_str().unwrap()).collect();
    assert!(messages.is_superset(&["started", "step", "done"].into()) && !messages.contains("ready"), "{messages:?}");
    assert_eq!(linked.iter().filter(|line| line["message"] == "called the cloud").count(), calls);
    let operation = done["span"]["id"].as_str().unwrap();
    assert_contains(&poolshim.home.run(&["ops", "list", "--json"]).await.succeeded(), &[operation]);
}

#[tokio::test]
async fn a_text_line_is_plain_and_has_the_id_that_the_client_was_given() {
    let home = Home::new("digitalocean", NOWHERE, "");
    let mut serve = home.command(&["serve", "--log-format", "TEXT", "--log-level", "info"]);
    let mut serve = serve.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(serve.stderr.take().unwrap()).lines();
    let mut next = async || soon("a log line", lines.next_line()).await.unwrap().unwrap();
    let serving = next().await;
    let address = serving.split(' ').find_map(|word| word.strip_prefix("listen=")).unwrap();
    assert_contains(&next().await, &["INFO ready admin="]);

    let answer = client(&format!("http://{address}")).get("/a?token=hunter2").await.unwrap();
    let (line, id) = (next().await, answer.header("poolshim-request").unwrap());
    assert_contains(&line, &[&format!("ERROR request{{id={id}}}: failed"), "path=\"/a\" status=502"]);
    assert!(!line.contains(char::is_control) && !line.contains("hunter2"), "{line}");
}

/// More than a pipe and poolshim's queue hold together.
const FLOOD: usize = 6000;

type Log = Lines<BufReader<ChildStderr>>;

async fn next_line(log: &mut Log) -> Value {
    serde_json::from_str(&soon("a log line", log.next_line()).await.unwrap().unwrap()).unwrap()
}

/// Starts `serve`, stops reading its log, and sends `FLOOD` requests that each log one line.
async fn flood(home: &Home) -> (Child, Log) {
    let mut serve = home.command(&["serve", "--log-level", "info"]);
    let mut serve = serve.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(serve.stderr.take().unwrap()).lines();
    let url = format!("http://{}/a", next_line(&mut log).await["listen"].as_str().unwrap());
    assert_eq!(next_line(&mut log).await["message"], "ready");
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    for _ in 0..FLOOD {
        let answer = soon("an answer", client.request(reqwest::Method::TRACE, &url).send()).await.unwrap();
        assert_eq!(answer.status(), 405);
        answer.bytes().await.unwrap();
    }
    (serve, log)
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn an_unread_log_stops_neither_traffic_nor_the_exit() {
    let home = Home::new("digitalocean", NOWHERE, "");
    let (mut serve, _unread) = flood(&home).await;
    signal("TERM", &serve.id().unwrap().to_string()).await;
    assert!(soon("poolshim to exit", serve.wait()).await.unwrap().success());
    let mut printed = String::new();
    serve.stdout.unwrap().read_to_string(&mut printed).await.unwrap();
    assert_eq!(printed, "");
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_log_that_is_read_again_says_how_many_lines_it_lost() {
    let home = Home::new("digitalocean", NOWHERE, "");
    let (_serve, mut log) = flood(&home).await;
    let (mut kept, mut line) = (0, next_line(&mut log).await);
    while line["message"] == "refused" {
        (kept, line) = (kept + 1, next_line(&mut log).await);
    }
    assert_eq!((&line["message"], &line["count"]), (&json!("dropped log lines"), &json!(FLOOD - kept)));
}

#[tokio::test]
async fn a_full_standard_error_does_not_hold_up_a_failing_command() {
    let (_unread, full) = std::os::unix::net::UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while std::io::Write::write(&mut &full, &[b'.'; 1024]).is_ok() {}
    full.set_nonblocking(false).unwrap();
    let home = Home::new("digitalocean", NOWHERE, "");
    let mut health = home.command(&["health"]).stderr(std::os::fd::OwnedFd::from(full)).spawn().unwrap();
    assert_eq!(soon("poolshim to exit", health.wait()).await.unwrap().code(), Some(1));
}
