//! The cloud of `benches/run`: the tests' simulated EKS, with access entries as resources that have no recipe.
#![expect(clippy::unwrap_used, clippy::print_stdout, reason = "a failure should end the benchmark")]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/it/real_clients/recipes/clouds.rs"]
mod clouds;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/pools/mod.rs"]
mod pools;
mod support {
    pub const TOKEN: &str = "any-token";
}

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use poolshim::sandbox::{Call, Reply, Sandbox, text};
use serde_json::json;

use self::{
    clouds::{EKS_TOKEN, Eks},
    pools::{Api, CLUSTER, Cloud, Pool, Pools},
};

#[derive(Clone, PartialEq)]
struct WithAccessEntries;

impl Api for WithAccessEntries {
    fn handle(cloud: &mut Pools, call: &Call) -> Reply {
        let principal = match call.segments()[..] {
            ["clusters", CLUSTER, "access-entries"] => text(&call.body.as_ref().unwrap()["principalArn"]).into(),
            ["clusters", CLUSTER, "access-entries", principal] => percent_decode_str(principal).decode_utf8_lossy(),
            _ => return Eks::handle(cloud, call),
        };
        let entry = json!({
            "clusterName": CLUSTER, "principalArn": principal, "type": "STANDARD", "username": "user",
            "createdAt": 1_767_225_600, "modifiedAt": 1_767_225_600,
        });
        Reply::json(200, json!({"accessEntry": entry}))
    }

    fn labels(pool: &Pool) -> BTreeMap<String, String> {
        Eks::labels(pool)
    }
}

/// Prints its URL, and ends with its standard input.
#[tokio::test]
#[ignore = "run benches/run"]
async fn serve() {
    let sandbox = Sandbox::start(Cloud::<WithAccessEntries>::default()).await.unwrap();
    sandbox.with_kubernetes(|kubernetes| kubernetes.token_prefix = Some(EKS_TOKEN.to_owned()));
    println!("\n{}", sandbox.url());
    let input = tokio::task::spawn_blocking(|| std::io::read_to_string(std::io::stdin()));
    input.await.unwrap().unwrap();
}
