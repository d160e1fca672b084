//! The commands, as a newcomer meets them.

use base64::prelude::{BASE64_STANDARD, Engine};
use poolshim::sandbox::{Client, kubernikus, text};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{Finished, Home, NOWHERE, Poolshim, assert_contains, binary, folded, soon};

#[tokio::test]
async fn the_demo_shows_each_fault_and_its_cure_on_one_screen() {
    let shown = soon("the demo", Finished::of(binary().arg("demo"))).await.succeeded();
    assert!(shown.lines().count() <= 25 && shown.lines().all(|line| line.chars().count() <= 80), "{shown}");
    assert_contains(
        &folded(&shown),
        &[
            "without success; cluster shop: DESTROYED and created anew with poolshim success; pool web: 2 x s-2vcpu-4gb",
            "without success, but nothing has changed with poolshim success; pool 262856: 2 x g7-premium-2",
            "is immutable')\"} with poolshim 400: poolshim:",
            "without 405: method PUT is not allowed",
            "with poolshim success; pool pool1: 3 x m1.small",
            "3 to 0 (lowest 0) with poolshim",
            "3 to 3 (lowest 3)",
        ],
    );
}

#[tokio::test]
async fn the_demo_of_one_cloud_has_each_change_in_detail() {
    let expected: [(&str, &[&[&str]]); 4] = [
        (
            "digitalocean",
            &[
                &["DESTROYED", "(lowest 0)"],
                &["kept pool web: 2 x s-2vcpu-4gb", "kept ready nodes", "(lowest 3)"],
                &["success", "web: 2 x s-1vcpu-2gb"],
                &["kept pool web: 2 x s-2vcpu-4gb", "kept ready nodes", "(lowest 3)"],
            ],
        ),
        (
            "linode",
            &[
                &["success", "262855: 2 x g6-standard-1"],
                &["400: poolshim"],
                &["2 x g7-premium-2", "(lowest 3)"],
                &["(lowest 1)"],
                &["2 x g7-premium-2", "(lowest 3)"],
            ],
        ),
        (
            "gridscale",
            &[
                &["is immutable"],
                &["400: poolshim", "Move to template"],
                &["not allowed to be combined"],
                &["success", "pool-0: 3 x 2 cores, 4 GB RAM, 60 GB"],
                &["success", "pool-0: 2 x 2 cores, 4 GB RAM, 60 GB", "(lowest 3)"],
            ],
        ),
        (
            "kubernikus",
            &[
                &["405: method PUT is not allowed"],
                &["success", "pool1: 3 x m1.small"],
                &["422: poolshim"],
                &["500: nodepool data cannot be changed"],
                &["success", "pool1: 4 x m1.large", "(lowest 5)"],
            ],
        ),
    ];
    let demos = expected.map(async |(cloud, words)| {
        let shown = soon("the demo", Finished::of(binary().args(["demo", cloud]))).await.succeeded();
        let scenes: Vec<_> = shown.split("\n\n").skip(1).map(folded).collect();
        assert_eq!(scenes.len(), words.len());
        scenes.iter().zip(words).for_each(|(scene, words)| assert_contains(scene, words));
    });
    futures_util::future::join_all(demos).await;
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn the_sandbox_serves_a_cluster_to_try_things_on_apart_from_the_real_journal() {
    let home = Home::new("digitalocean", NOWHERE, "").with_variable("DIGITALOCEAN_TOKEN", "any");
    let mut poolshim = Poolshim::start(home.clone(), &["serve", "--sandbox", "--deletes", "HOLD"]).await;
    let mut lines = BufReader::new(poolshim.child.stdout.take().unwrap()).lines();
    let pool = loop {
        if let Some((_, path)) = lines.next_line().await.unwrap().unwrap().split_once("/v2/") {
            break format!("/v2/{path}");
        }
    };
    let client = Client::new(&poolshim.url())
        .with_header("authorization", "Bearer any")
        .with_header("user-agent", "Terraform/1");
    let control = async |method, path, body| client.send(method, path, &body).await.unwrap().status;
    assert_eq!(control("PATCH", "/_sandbox/switches", json!({"boot_time": "10ms", "drain_time": "10ms"})).await, 204);
    assert_eq!(control("PATCH", "/_sandbox/switches", json!({"no_such_switch": true})).await, 400);
    assert_eq!(control("POST", "/_sandbox/faults", json!({"effect": {"status": 500}})).await, 204);
    assert_eq!(control("PATCH", &pool, json!({"size": "s-2vcpu-4gb"})).await, 500);
    assert_eq!(control("PATCH", &pool, json!({"size": "s-2vcpu-4gb"})).await, 202);
    assert_eq!(client.get("/_sandbox/report").await.unwrap().body["lowest_ready_nodes"], 3);

    client.delete(pool.split_once("/node_pools").unwrap().0).await.unwrap().success().unwrap();
    home.run(&["ops", "wait"]).await.failed_with(&["there is no journal", "--sandbox"]);
    let pointed = home.clone().with_variable("DIGITALOCEAN_API_URL", &poolshim.url());
    let pointed = pointed.with_variable("POOLSHIM_CLOUDS__DIGITALOCEAN__LISTEN", &poolshim.address);
    pointed.run(&["doctor", "digitalocean"]).await.failed_with(&["points at the sandbox", "Add `--sandbox`"]);
    home.run(&["serve", "--sandbox"]).await.failed_with(&["another `poolshim serve --sandbox`"]);
    home.run(&["ops", "--sandbox", "release", "digitalocean", "shop", "--yes", "--destroy-cluster"]).await.succeeded();
    assert_eq!(client.get("/_sandbox/report").await.unwrap().body["clusters"], json!([]));
}

/// As the provider goes: from Keystone to the API, and on to the certificate, which it parses on each read.
#[tokio::test]
async fn the_sandbox_s_keystone_leads_to_a_kubeconfig_with_a_client_certificate() {
    let mut poolshim = Poolshim::start(Home::new("kubernikus", NOWHERE, ""), &["serve", "--sandbox"]).await;
    let line = BufReader::new(poolshim.child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let keystone = line.split_once("its Keystone at ").unwrap().1.trim_end_matches(". Try:");
    let token = Client::new(keystone).send("POST", "/auth/tokens", &json!({})).await.unwrap().success().unwrap();
    let api = text(&token["token"]["catalog"][1]["endpoints"][0]["url"]);
    assert_ne!(api, poolshim.url());

    let credentials = kubernikus::client(api).get("/api/v1/clusters/shop/credentials").await.unwrap().body;
    let kubeconfig = kube::config::Kubeconfig::from_yaml(text(&credentials["kubeconfig"])).unwrap();
    let encoded = kubeconfig.auth_infos[0].auth_info.as_ref().unwrap().client_certificate_data.as_ref().unwrap();
    let certificate = CertificateDer::from_pem_slice(&BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
    rustls::server::ParsedCertificate::try_from(&certificate).unwrap();
}

#[tokio::test]
async fn check_prints_settings_that_load_again() {
    let home = Home::new("digitalocean", NOWHERE, "");
    let printed = home.run(&["check", "--log-level", "warn"]).await.succeeded();
    assert_contains(&printed, &["kind = \"digitalocean\"", "deletes = \"refuse\"", "\"warn\""]);
    std::fs::write(home.path("poolshim.toml"), &printed).unwrap();
    assert_eq!(home.run(&["check"]).await.succeeded(), printed);
}

#[tokio::test]
async fn a_mistake_stops_start_up_and_says_what_it_is() {
    let misspelt = Home::new("digitalocaen", NOWHERE, "").run(&["serve"]).await;
    misspelt.failed_with(&["did you mean `digitalocean`"]);
    assert_eq!(misspelt.code, Some(2));

    let shared_port = Home::new("linode", NOWHERE, "").with_variable("POOLSHIM_ADMIN_LISTEN", "127.0.0.1:9");
    let shared_port = shared_port.with_variable("POOLSHIM_CLOUDS__LINODE__LISTEN", "127.0.0.1:9");
    shared_port.run(&["check"]).await.failed_with(&["`clouds.linode.listen`", "another listener"]);

    let first = Home::new("digitalocean", NOWHERE, "").serve().await;
    let second = first.home.clone().with_variable("POOLSHIM_CLOUDS__DIGITALOCEAN__LISTEN", &first.address);
    second.run(&["serve"]).await.failed_with(&["cannot listen on", "clouds.digitalocean.listen", "in use"]);
}

fn with_journal(content: impl FnOnce(&std::path::Path)) -> Home {
    let home = Home::new("digitalocean", NOWHERE, "");
    std::fs::create_dir(home.path("state")).unwrap();
    content(&home.path("state/journal.sqlite"));
    home
}

fn from_sql(sql: &str) -> Home {
    with_journal(|path| rusqlite::Connection::open(path).unwrap().execute_batch(sql).unwrap())
}

#[tokio::test]
async fn a_journal_in_format_1_opens_whole() {
    let home = from_sql(include_str!("../fixtures/journal-format-1.sql"));
    assert_eq!(home.states(&[]).await, ["done", "failed", "rolled-back", "parked", "parked", "held", "held"]);
    assert_contains(
        &home.run(&["ops", "list"]).await.succeeded(),
        &["delete cluster `shop`", "2027-01-02T00:00:01Z", "0 of 2 nodes"],
    );
}

#[tokio::test]
async fn a_damaged_or_newer_journal_is_left_as_it_is() {
    from_sql("PRAGMA user_version = 99").run(&["serve"]).await.failed_with(&["format 99", "upgrade"]);
    let junk = "not a database ".repeat(100);
    let home = with_journal(|path| std::fs::write(path, &junk).unwrap());
    home.run(&["serve"]).await.failed_with(&["cannot open the journal", "not a database"]);
    assert_eq!(std::fs::read_to_string(home.path("state/journal.sqlite")).unwrap(), junk);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn each_simulated_cloud_s_suggested_command_works() {
    for kind in ["digitalocean", "linode", "gridscale", "kubernikus"] {
        let mut poolshim = Poolshim::start(Home::new(kind, NOWHERE, ""), &["serve", "--sandbox"]).await;
        let (mut lines, mut words) = (BufReader::new(poolshim.child.stdout.take().unwrap()).lines(), String::new());
        while let Some(line) = lines.next_line().await.unwrap().filter(|line| !line.is_empty()) {
            words.push_str(&line.replace('\\', ""));
        }
        // Between single quotes stand the headers and then the body.
        let command = words.split_once("curl ").unwrap().1;
        let quoted: Vec<_> = command.split('\'').skip(1).step_by(2).collect();
        let (body, headers) = quoted.split_last().unwrap();
        let names = ["authorization", "x-auth-token", "x-auth-userid"];
        let client = headers.iter().filter_map(|header| header.split_once(": ")).fold(
            Client::new(&poolshim.url()),
            |client, (name, value)| {
                client.with_header(names.into_iter().find(|known| known.eq_ignore_ascii_case(name)).unwrap(), value)
            },
        );
        client.send("PATCH", "/_sandbox/switches", &json!({"boot_time": "10ms"})).await.unwrap().success().unwrap();
        let method = command.split_once("-X ").unwrap().1.split(' ').next().unwrap();
        let path = command.split(&poolshim.url()).nth(1).unwrap().trim_end_matches("curl ").trim();
        client.send_bytes(method, path, (*body).to_owned().into()).await.unwrap().success().unwrap();
        assert_eq!(poolshim.home.run(&["ops", "--sandbox", "wait"]).await.code, Some(0));
        assert_eq!(poolshim.home.states(&["--sandbox"]).await, ["done"], "{kind}");
    }
}
