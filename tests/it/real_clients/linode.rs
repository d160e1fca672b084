use poolshim::sandbox::linode::POOL_RESOURCE_AGENT;
use serde_json::{Value, json};

use super::{client, python};
use crate::{
    linode::{NEW, World},
    support::{Finished, assert_contains},
};

const TAG: &str = "poolshim-type:g7-premium-2";
const UNKNOWN_TYPE: &str = "poolshim: cannot change the type of pool 262855 from `g6-standard-1` to `g7`: Linode offers no type `g7`. \
    Nothing was changed. `linode-cli linodes types` lists them";

/// One refusal is in the journal, so the client did not retry it.
async fn assert_refused_once(world: &World) {
    assert_eq!(world.poolshim.home.states(&[]).await, ["failed"]);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn the_python_sdk_changes_a_type_keeps_its_old_id_and_prints_refusals() {
    let world = World::start("", |_| {}).await;
    let sdk = async |action: &str, value: &str| {
        Finished::of(python("linode_client.py", &world.poolshim.url()).args([action, "262855", value])).await
    };
    sdk("retype", "g7").await.failed_with(&["400", UNKNOWN_TYPE]);
    assert_refused_once(&world).await;

    assert_eq!(sdk("retype", "g6-standard-2").await.succeeded(), "262856\n");
    sdk("save", "plain").await.succeeded();
    sdk("save", TAG).await.succeeded();
    world.assert_ends_with(NEW);
    assert_contains(&world.pools()[1]["tags"].to_string(), &["ingress", "plain", TAG]);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn linode_cli_changes_a_type_and_prints_refusals() {
    let (world, home) = (World::start("", |_| {}).await, tempfile::tempdir().unwrap());
    let cli = async |action: &str, arguments: &[&str]| {
        let mut command = client("python/bin/linode-cli", &world.poolshim.url());
        command
            .env("HOME", home.path())
            .env("LINODE_CLI_TOKEN", "sandbox-token")
            .env("LINODE_CLI_SUPPRESS_VERSION_WARNING", "1");
        command.env("LINODE_CLI_API_SCHEME", "http").env("LINODE_CLI_API_HOST", &world.poolshim.address);
        Finished::of(command.args(["lke", action, "181234", "262855", "--json"]).args(arguments)).await
    };
    cli("pool-update", &["--raw-body", r#"{"type": "g7"}"#]).await.failed_with(&["400", UNKNOWN_TYPE]);
    assert_refused_once(&world).await;

    cli("pool-update", &["--raw-body", &json!({"type": NEW}).to_string()]).await.succeeded();
    world.assert_ends_with(NEW);
    let read: Value = serde_json::from_str(&cli("pool-view", &[]).await.succeeded()).unwrap();
    assert_eq!((&read[0]["id"], &read[0]["tags"]), (&json!(262_856), &json!(["external", "ingress"])));
    cli("pool-delete", &[]).await.succeeded();
    assert_eq!(world.pools().len(), 1);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn linodego_changes_a_type_by_tag_and_prints_refusals() {
    let world = World::start("", |_| {}).await;
    let sdk = async |agent: &str, tags: &[&str]| {
        Finished::of(
            client("linodego-client", &world.poolshim.url())
                .env("AGENT", agent)
                .args(["262855", "external", "ingress"])
                .args(tags),
        )
        .await
    };
    sdk("", &["poolshim-type:g7"]).await.failed_with(&["[400]", UNKNOWN_TYPE]);
    assert_refused_once(&world).await;
    sdk(POOL_RESOURCE_AGENT, &[])
        .await
        .failed_with(&["[400] poolshim: this update", "unless `create_before_destroy` is set"]);

    let listed: Value = serde_json::from_str(&sdk(POOL_RESOURCE_AGENT, &[TAG]).await.succeeded()).unwrap();
    assert_eq!(
        (&listed[1]["type"], &listed[1]["tags"], &listed[2]),
        (&json!(NEW), &json!(["external", "ingress", TAG]), &Value::Null)
    );
    world.assert_ends_with(NEW);
}
