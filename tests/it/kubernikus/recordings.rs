//! Replays what the real server answered, and what real providers sent.

use super::*;
use crate::support::recording;

fn body_of(request: &Value) -> bytes::Bytes {
    match &request["body"] {
        Value::Null => String::new(),
        Value::String(raw) => raw.clone(),
        body => body.to_string(),
    }
    .into()
}

#[tokio::test]
#[ignore = "needs real clients' recordings in the folder that CLIENT_RECORDINGS names"]
async fn the_sandbox_answers_as_the_real_servers_did() {
    for (file, is_from_2018) in [("server-bc00e7ee", true), ("server-88a43a04", false)] {
        // The recorded servers had no controllers.
        let switches = Switches {
            is_from_2018,
            controller_delay: Duration::from_hours(1),
            revoked_tokens: vec!["fake-bad".to_owned()],
            member_tokens: vec!["fake-member".to_owned()],
            ..Switches::default()
        };
        let sandbox = Sandbox::start(Kubernikus::new(switches)).await.unwrap();
        for request in recording("kubernikus", file) {
            let (note, real, headers) = (text(&request["note"]), &request["response"], &request["headers"]);
            let client = Client::new(&sandbox.url()).with_header("x-auth-token", text(&headers["X-Auth-Token"]));
            let client = client.with_header("content-type", text(&headers["Content-Type"]));
            let answer =
                client.send_bytes(text(&request["method"]), text(&request["path"]), body_of(&request)).await.unwrap();
            assert_eq!(
                (&json!(answer.status), &answer.body["code"]),
                (&real["status"], &real["body"]["code"]),
                "{file}: {note}"
            );
            for field in
                ["nodePools", "sshPublicKey", "audit", "serviceCIDR", "backup"].into_iter().filter(|_| !is_from_2018)
            {
                assert_eq!(answer.body["spec"][field], real["body"]["spec"][field], "{file}: {note}: {field}");
            }
            // The order of allowed methods is random, and one pattern and one conflict are worded more briefly.
            if !is_from_2018 && !matches!(answer.status, 405 | 409) && note != "bad label" {
                assert_eq!(answer.body["message"], real["body"]["message"], "{file}: {note}");
            }
        }
    }
}

/// The recorded writes, each with what poolshim makes of it and the first pool's size afterwards.
async fn replay(file: &str, is_from_2018: bool, first_size: u32) -> Vec<(String, Value)> {
    let requests = recording("kubernikus", file);
    let mut cloud = Kubernikus::new(Switches { is_from_2018, ..Switches::default() });
    let mut writes = requests
        .iter()
        .filter(|request| {
            matches!(text(&request["method"]), "POST" | "PUT") && text(&request["path"]).starts_with(CLUSTERS)
        })
        .peekable();
    if let Some(update) = writes.peek().filter(|first| first["method"] == "PUT") {
        let mut existing = update["body"].clone();
        existing["spec"]["nodePools"][0]["size"] = first_size.into();
        cloud = cloud.with(PROJECT, &existing);
    }
    let world = World::of(cloud, "cloud.post_updates_existing = true").await;
    let mut outcomes = Vec::new();
    for request in writes {
        let answer =
            world.sdk().send(text(&request["method"]), text(&request["path"]), &request["body"]).await.unwrap();
        provider_wait(&world.sdk(), "uxp-qa").await.unwrap();
        let outcome = answer.header("poolshim-error").map_or_else(|| answer.status.to_string(), str::to_owned);
        outcomes.push((outcome, world.spec()["nodePools"][0]["size"].take()));
    }
    outcomes
}

#[tokio::test]
#[ignore = "needs real clients' recordings in the folder that CLIENT_RECORDINGS names"]
async fn each_recorded_provider_gets_its_change_or_a_refusal() {
    let outcomes = |pairs: &[(&str, u32)]| {
        pairs.iter().map(|(outcome, size)| ((*outcome).to_owned(), json!(size))).collect::<Vec<_>>()
    };
    let stale = ("no-change", 4);
    assert_eq!(
        replay("provider-3553055", true, 4).await,
        outcomes(&[("201", 4), stale, stale, stale, stale, ("200", 3), ("201", 3)])
    );
    assert_eq!(replay("provider-2652df4", true, 3).await, outcomes(&[("200", 5), ("no-change", 5)]));
    assert_eq!(
        replay("provider-v1.4.9", false, 4).await,
        outcomes(&[("201", 4), ("200", 3), ("200", 1), ("200", 1), ("200", 3)])
    );
}
