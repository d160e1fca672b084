//! Replays recorded requests of real clients, provider 2.99.1 among them.

use std::collections::HashMap;

use super::*;

/// Sends a recording's requests until one fails, as the client would. Returns that failure's code or status.
async fn replay(world: &World, requests: &[Value]) -> Option<String> {
    let agent = requests[0]["headers"]["user-agent"].as_str().unwrap();
    let client = world.sdk().with_header("user-agent", agent);
    // A recorded id means what a POST has just returned, or else what was there from the start.
    let mut ids = HashMap::new();
    let (mut created, mut deleted) = (None, Vec::new());
    for request in requests {
        let segments = request["path"].as_str().unwrap().split('/').map(|segment| {
            let Some((_, number)) = segment.split_once("-0000-4000-8000-0000000000") else { return segment.to_owned() };
            ids.extend(
                created
                    .take_if(|(kind, _): &mut (&str, String)| segment.starts_with(*kind))
                    .map(|(_, id)| (number, id)),
            );
            let original = match (segment.starts_with('c'), number) {
                (true, _) => &world.before.id,
                (false, "02") => &world.before.pools[0].id,
                (false, _) => &world.before.pools[1].id,
            };
            ids.get(number).unwrap_or(original).clone()
        });
        let (method, path) = (request["method"].as_str().unwrap(), segments.collect::<Vec<_>>().join("/"));
        let body = request["body"].to_string().replace("1.17.11-do.0", VERSIONS[1]);
        let answer =
            client.send_bytes(method, &path, if body == "null" { String::new() } else { body }.into()).await.unwrap();

        let is_awaited_404 = method == "GET" && deleted.contains(&path);
        if is_awaited_404 {
            client.poll(&path, |answer| answer.status == 404).await.unwrap();
        } else if answer.status >= 400 {
            return Some(answer.header("poolshim-error").map_or_else(|| answer.status.to_string(), str::to_owned));
        } else if method == "DELETE" {
            deleted.push(path);
        } else if method == "POST" {
            let (kind, root) = if path == CLUSTERS { ("c", "kubernetes_cluster") } else { ("b", "node_pool") };
            let id = answer.body[root]["id"].as_str().unwrap().to_owned();
            deleted.retain(|path| !path.ends_with(&id));
            created = Some((kind, id));
        }
    }
    None
}

fn recorded_world(requests: &[Value], resized: &str) -> DigitalOcean {
    let (mut cluster, mut pool) = (example_cluster(SMALL), example_pool(SMALL));
    cluster["name"] = if requests[0]["method"] == "POST" { "unrelated" } else { "k8s-mark-cluster" }.into();
    (cluster["node_pools"][0]["name"], pool["name"]) = ("pool-main".into(), "pool-extra".into());
    let recreated = requests.iter().map(|request| &request["body"]).find(|body| body["name"] == "pool-extra");
    if let Some(recreated) = recreated.filter(|_| resized != "pool-extra") {
        pool = recreated.clone();
    }
    if let Some(count) = requests.iter().find_map(|request| request.pointer("/body/node_pools/0/count")) {
        cluster["node_pools"][0]["count"] = count.clone();
    }
    let mut cloud = DigitalOcean::new(Switches { boot_time: std::time::Duration::ZERO, ..Switches::default() });
    cloud.seed(&cluster, &[pool]);
    cloud
}

#[tokio::test]
#[ignore = "needs real clients' recordings in the folder that CLIENT_RECORDINGS names"]
async fn no_recorded_sequence_costs_a_cluster_or_a_ready_node() {
    let folder = crate::support::recordings("digitalocean");
    let files: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.iter().any(|file| file.to_str().unwrap().contains("2.99.1")));
    for file in files {
        let name = file.file_stem().unwrap().to_str().unwrap();
        let requests = crate::support::recording("digitalocean", name);
        let has_delete = requests.iter().any(|request| request["method"] == "DELETE");
        // Both create first, under a name that is taken and not held.
        let conflict = name.ends_with("create-before-destroy").then_some("422");
        let resized = if name.contains("extra-pool-size") { "pool-extra" } else { "pool-main" };

        for (settings, expected) in [("", if has_delete { Some("delete-refused") } else { conflict }), (HOLD, conflict)]
        {
            let world = World::of(recorded_world(&requests, resized), settings).await;
            assert_eq!(replay(&world, &requests).await.as_deref(), expected, "{name} with {settings:?}");
            assert_eq!(
                world.sandbox.with(|cloud| (cloud.capacity.lowest(), cloud.deleted_clusters.len())),
                (world.before.pools.iter().map(Pool::ready).sum(), 0),
                "{name}"
            );
            if name.contains("size") && expected.is_none() {
                world.assert_ends_with(resized, LARGE);
            }
        }
    }
}
