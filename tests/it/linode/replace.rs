use super::*;

fn elaborate(switches: Switches) -> Linode {
    let pool = json!({
        "type": OLD, "count": 7, "label": "ingress", "autoscaler": {"enabled": true, "min": 1, "max": 10}, "tags": ["external"],
        "labels": {"role": "ingress"}, "taints": [{"key": "a", "value": "", "effect": "NoSchedule"}],
        "disks": [{"size": 1000, "type": "ext4"}], "disk_encryption": "enabled", "isolation": {"public_ipv4": false, "public_ipv6": false},
        "firewall_id": 12, "k8s_version": "v1.31.1+lke4", "update_strategy": "on_recycle", "future": {"a": [1.5]},
    });
    Linode::with_pools(
        Switches { autoscaler_shrinks_idle_pools: true, ..switches },
        &[json!({"type": OLD, "count": 1}), pool],
    )
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_new_type_replaces_the_pool_with_all_it_had_however_the_unknowns_fall() {
    for (flip, version) in UNKNOWNS.into_iter().zip(["/v4/", "/v4beta/"].into_iter().cycle()) {
        let mut switches = Switches::default();
        flip(&mut switches);
        let world = World::of(elaborate(switches), "").await;
        let answer =
            world.sdk().send("PUT", &POOL.replace("/v4/", version), &json!({"type": NEW, "count": 2})).await.unwrap();
        assert_eq!(
            (answer.status, &answer.body["id"], &answer.body["tags"]),
            (200, &json!(262_856), &json!(["external"])),
            "{}",
            answer.body
        );
        world.assert_ends_with(NEW);
        let mut new = world.pools().remove(1);
        for field in ["id", "type", "tags"] {
            new[field] = world.before[1][field].clone();
        }
        assert_eq!(new, world.before[1]);
    }
}

#[tokio::test]
async fn other_immutable_fields_replace_too_and_one_that_the_cloud_overrides_is_no_success() {
    let world = World::start("", |_| {}).await;
    world.put(json!({"disk_encryption": "enabled"})).await.success().unwrap();
    assert_eq!((&world.pools()[1]["id"], &world.pools()[1]["disk_encryption"]), (&json!(262_856), &json!("enabled")));

    world.sandbox.with(|cloud| cloud.switches.always_encrypts = true);
    assert_problem(&world.put(json!({"disk_encryption": "disabled"})).await, 502, "not-applied", &["rolled back"]);
    world.assert_ends_with(OLD);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn the_first_id_works_after_two_replacements_new_tags_and_an_empty_journal() {
    let mut world = World::start("", |switches| switches.rejects_type_in_put = true).await;
    world.put(json!({"tags": ["poolshim-type:g6-standard-2"]})).await.success().unwrap();
    assert_contains(&world.poolshim.logged("the pool has a new id").await.to_string(), &["-refresh-only"]);
    let saved = json!({"type": "g6-standard-2", "tags": ["mine", "Poolshim-Type:G6-standard-2", "poolshim:retired"]});
    assert_eq!(world.put(saved).await.body["tags"], json!(["mine", "Poolshim-Type:G6-standard-2"]));
    assert_eq!(world.put(json!({"type": NEW})).await.body["tags"], json!(["mine", "poolshim-type:g7-premium-2"]));
    world.start_afresh().await;
    world.assert_ends_with(NEW);

    for path in [POOL.to_owned(), POOL.replace("/v4/", "/v4beta/").replace("262855", "262856")] {
        assert_eq!(world.get(&path).await["id"], 262_857);
    }
    assert!(!world.get(POOLS).await.to_string().contains("poolshim:"));
    assert_eq!(world.sdk().send("POST", &format!("{POOL}/recycle"), &json!({})).await.unwrap().status, 200);
    assert_eq!(world.sdk().delete(POOL).await.unwrap().status, 200);
    assert_eq!((world.pools().len(), world.sdk().get(POOL).await.unwrap().status), (1, 404));
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn lists_show_one_pool_in_its_place_on_every_page_and_under_a_filter() {
    let mut pools = vec![json!({"type": OLD, "count": 1}); 50];
    pools[1] = json!({"type": OLD, "count": 2, "tags": ["ingress"], "label": "front"});
    let world = World::of(Linode::with_pools(Switches::default(), &pools), "").await;
    let assert_shown = async |id: u64| {
        let mut ids = Vec::new();
        for page in 1..=2 {
            let listed = world.get(&format!("{POOLS}?page={page}&page_size=25")).await;
            assert_eq!((&listed["pages"], &listed["results"]), (&json!(2), &json!(50)));
            ids.extend(items(&listed["data"]).iter().map(|pool| pool["id"].clone()));
        }
        assert_eq!((ids.len(), &ids[1], &ids[49]), (50, &json!(id), &json!(262_903)));
        let filtered =
            world.sdk().with_header("x-filter", r#"{"+and": [{"tags": "ingress"}]}"#).get(POOLS).await.unwrap().body;
        assert_eq!((&filtered["results"], &filtered["data"][0]["label"]), (&json!(1), &json!("front")));
        assert_eq!(world.get(POOL).await, filtered["data"][0]);
    };
    let request = world.begin_stuck_change().await;
    assert_shown(262_855).await;
    world.sandbox.with(|cloud| cloud.fleet.boot_all());
    request.await.unwrap().unwrap().success().unwrap();
    assert_shown(262_904).await;
}

#[tokio::test]
async fn refusals_come_before_any_write_as_400_or_409_with_an_entry() {
    let world = World::start("", |_| {}).await;
    let refused = async |body, status, code, word| {
        let answer = world.put(body).await;
        assert_problem(&answer, status, code, &[word, "Nothing was changed"]);
        assert!(answer.body["errors"][0]["reason"].is_string() && writes(&world.sandbox).is_empty());
    };
    refused(json!({"type": "g7-premum-2"}), 400, "unknown-size", "no type `g7-premum-2`").await;
    refused(json!({"type": ""}), 400, "unknown-size", "no type ``").await;
    refused(json!({"type": "../../lke/clusters"}), 400, "unknown-size", "no type").await;
    refused(json!({"tpye": NEW}), 400, "ignored-change", "did you mean `type`").await;
    refused(json!({"type": NEW, "count": 250}), 400, "no-quota", "limit of 250").await;
    refused(json!({"type": NEW, "tags": ["poolshim-type:g6-standard-2"]}), 400, "malformed-body", "g6-standard-2")
        .await;
    world.sandbox.with(|cloud| cloud.pools[1]["locks"] = json!(["cannot_delete"]));
    refused(json!({"type": NEW}), 409, "locked", "Remove its lock").await;
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_pool_over_quota_is_rolled_back_whichever_way_the_cloud_says_so() {
    for (flip, refuses, status) in UNKNOWNS.into_iter().flat_map(|flip| [(flip, true, 400), (flip, false, 504)]) {
        let mut switches = Switches { most_linodes: 10, refuses_over_quota: refuses, ..Switches::default() };
        flip(&mut switches);
        let world = World::of(elaborate(switches), "replace.ready_timeout = '100ms'").await;
        let answer = world.put(json!({"type": NEW})).await;
        assert_eq!(answer.status, status, "{}", answer.body);
        assert_eq!(world.pools(), world.before, "{}", answer.body);
        world.assert_ends_with(OLD);
    }
}

#[tokio::test]
async fn a_parked_change_is_found_by_its_marks_and_reads_as_not_done() {
    let mut world = World::start("", |_| {}).await;
    world.begin_stuck_change().await;
    world.start_afresh().await;
    assert_eq!(world.poolshim.home.states(&["linode", "shop"]).await, ["parked"]);
    assert_eq!((world.put(json!({"tags": ["later"]})).await.body["type"].take(), world.pools().len()), (json!(OLD), 3));

    world.sandbox.with(|cloud| cloud.fleet.boot_all());
    assert_eq!(world.put(json!({"type": NEW})).await.body["tags"], json!(["later"]));
    world.assert_ends_with(NEW);
    world.poolshim.home.run(&["ops", "wait", "linode"]).await.succeeded();
    world.poolshim.assert_never_wrote(TOKEN);
}

#[tokio::test]
async fn a_post_of_unknown_outcome_is_not_answered_so_that_an_sdk_repeats_it() {
    let world = World::start("", |_| {}).await;
    world.sandbox.inject(Fault::new(Effect::LoseReply));
    assert_problem(
        &world.sdk().send("POST", POOLS, &json!({"type": OLD, "count": 1})).await.unwrap(),
        500,
        "upstream-failed",
        &[],
    );
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn wherever_a_change_is_cut_off_a_different_request_costs_no_node() {
    let start = async || {
        World::of(
            elaborate(Switches {
                boot_time: std::time::Duration::ZERO,
                // A new process cannot know of a label that a hidden, deleted pool still holds.
                linger_time: std::time::Duration::ZERO,
                labels_are_unique: true,
                ..Switches::default()
            }),
            "",
        )
        .await
    };
    let clean = start().await;
    clean.put(json!({"type": NEW})).await.success().unwrap();
    for (skip, node_type) in (1..clean.sandbox.calls().len()).flat_map(|skip| [(skip, OLD), (skip, "g6-standard-4")]) {
        let mut world = start().await;
        world.sandbox.inject(Fault { skip, times: usize::MAX, ..Fault::new(Effect::Status(401)) });
        world.put(json!({"type": NEW})).await;
        world.start_afresh().await;
        world.sandbox.clear_faults();

        world.put(json!({"labels": {"a": "b"}})).await.success().unwrap();
        assert_eq!(world.put(json!({"type": node_type})).await.status, 200, "cut off at call {skip}");
        world.assert_ends_with(node_type);
        let pool = world.pools().remove(1);
        assert_eq!(
            (&pool["labels"], &pool["label"], &pool["autoscaler"]["min"]),
            (&json!({"a": "b"}), &json!("ingress"), &json!(1)),
            "at {skip}"
        );
    }
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn three_pools_change_at_once_and_one_that_bears_our_temporary_label_keeps_it() {
    let pools = ["web", "web-old", "jobs"].map(|label| json!({"type": OLD, "count": 2, "label": label}));
    let world =
        World::of(Linode::with_pools(Switches { labels_are_unique: true, ..Switches::default() }, &pools), "").await;
    let change = async |pool: &Value| {
        let path = format!("{POOLS}/{}", pool["id"]);
        world.sdk().send("PUT", &path, &json!({"type": NEW})).await.unwrap().success().unwrap();
    };
    futures_util::future::join_all(world.before.iter().map(change)).await;

    let shown = world.get(POOLS).await;
    let shown: Vec<_> = items(&shown["data"]).iter().map(|pool| json!([pool["label"], pool["type"]])).collect();
    assert_eq!(shown, [json!(["web", NEW]), json!(["web-old", NEW]), json!(["jobs", NEW])]);
    assert_eq!(world.sandbox.with(|cloud| (cloud.fleet.machines.len(), cloud.fleet.capacity.lowest())), (6, 6));
    assert_eq!(world.sandbox.with_kubernetes(|kubernetes| kubernetes.stopped_without_eviction), 0);
}
