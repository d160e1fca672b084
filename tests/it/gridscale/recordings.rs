//! Replays the updates that real providers and the Python client sent.

use super::*;
use crate::support::recording;

#[tokio::test]
#[ignore = "needs real clients' recordings in the folder that CLIENT_RECORDINGS names"]
async fn each_recorded_update_is_made_or_refused_with_its_reason() {
    for (file, template, expected) in [
        ("tf-1.8.2-paas-storage-refused", FLAT_FIXED, 400),
        ("tf-2.2.3-paas-storage-refused", FLAT_FIXED, 400),
        ("tf-1.8.2-paas-unchanged-apply", FLAT_FIXED, 204),
        ("tf-2.2.3-k8s-storage-accepted", POOLS_MUTABLE, 204),
        ("tf-2.2.3-k8s-storage-and-count-refused", POOLS_MUTABLE, 202),
        ("tf-2.2.3-k8s-storage-and-count-proxy-split", POOLS_MUTABLE, 202),
        ("tf-2.2.3-k8s-storage-proxy-replace", POOLS_FIXED, 202),
    ] {
        let requests = recording("gridscale", file);
        let body = &requests.iter().find(|request| request["method"] == "PATCH").unwrap()["body"];
        let before = if file.contains("unchanged") { body["parameters"].clone() } else { example_parameters(template) };
        let world = World::of(Gridscale::new(Switches::default()).with("demo", template, &before), "").await;

        let mut request_id = String::new();
        for request in &requests {
            let path = match text(&request["path"]).rsplit_once('/').unwrap() {
                (SERVICES, _) => world.path(),
                ("/requests", _) => format!("/requests/{request_id}"),
                _ => text(&request["path"]).to_owned(),
            };
            if request["method"] == "PATCH" {
                let answer = world.sdk().send("PATCH", &path, body).await.unwrap();
                assert_eq!(
                    (answer.status, answer.header("poolshim-error")),
                    (expected, (expected == 400).then_some("immutable")),
                    "{file}"
                );
                answer.header("x-request-id").unwrap_or_default().clone_into(&mut request_id);
            } else {
                world
                    .sdk()
                    .poll(&path, |answer| answer.body[&request_id]["status"] != "pending")
                    .await
                    .unwrap()
                    .success()
                    .unwrap();
            }
        }
        world.poolshim.home.run(&["ops", "wait"]).await.succeeded();
        assert_eq!(&world.parameters(), if expected == 400 { &before } else { &body["parameters"] }, "{file}");
    }
}
