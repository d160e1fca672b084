//! The `ccloud` and `sci` providers under `poolshim run`.

use anyhow::{Context, ensure};
use serde_json::json;

use super::{CLIENT, KIND, keystone};
use crate::{
    backends::listed,
    model::Object,
    proxy::Configured,
    terraform::{PoolIdentity, PoolRule, Provider, ProviderProxy, Tree, Value, attributes},
};

pub const PROVIDER: Provider = Provider {
    names: &["ccloud", "sci"],
    redirect,
    keeps_a_file: false,
    rules: &[("ccloud_kubernetes", &POOLS), ("ccloud_kubernetes_v1", &POOLS), ("sci_kubernetes_v1", &POOLS)],
};

const POOLS: PoolRule = PoolRule {
    block: Some("node_pools"),
    cluster: "id",
    identity: PoolIdentity::Name(listed::temporary_name),
    immutable: &["flavor", "image", "availability_zone"],
    renewed: &[],
    count: "size",
    bounds: |_| [&Value::Nil; 2],
    counted: &[],
    forgets_count: false,
    drains_removed: true,
    external_tags: None,
    drifting_marks: None,
    fields,
};

/// With these the provider reaches Keystone in a way that poolshim does not copy.
const OWN_WAYS: [(&str, &str); 3] = [("cloud", "OS_CLOUD"), ("cert", "OS_CERT"), ("insecure", "OS_INSECURE")];
const OVERRIDE: &str = "set `endpoint_overrides = { kubernikus = \"URL\" }` in the provider block";

/// The API's own endpoint if the block names it. Otherwise Keystone's, to edit its catalog.
fn redirect(block: &mut Value, proxy: &ProviderProxy) -> anyhow::Result<()> {
    if let Some(url) = block["endpoint_overrides"]["kubernikus"].text() {
        let upstream = CLIENT.parse(&url, "endpoint_overrides")?;
        let url = proxy.open(Configured::for_client(proxy.settings(), &KIND, Some(upstream))?)?;
        block.set(&["endpoint_overrides".into(), "kubernikus".into()], url.into());
        return Ok(());
    }

    let setting = |attribute: &str, variable: &str| match &block[attribute] {
        Value::Nil => proxy.variable(variable).filter(|value| !matches!(value.to_lowercase().as_str(), "false" | "0")),
        Value::Boolean(flag) => flag.then(String::new),
        value => value.text(),
    };
    for (attribute, variable) in OWN_WAYS {
        ensure!(
            setting(attribute, variable).is_none(),
            "the provider has `{attribute}` or `{variable}`, so {OVERRIDE}"
        );
    }
    let ca_file = setting("cacert_file", "OS_CACERT").map(|path| proxy.path(&path));
    ensure!(ca_file.as_ref().is_none_or(|path| path.is_file()), "`cacert_file` is not a file's path, so {OVERRIDE}");

    let in_settings = || Configured::for_client(proxy.settings(), &KIND, None).ok()?.given.keystone;
    let identity = proxy.chosen(block, "auth_url", &CLIENT)?.or_else(in_settings).context(OVERRIDE)?;
    let mut cloud = Configured::for_client(proxy.settings(), &KIND, Some(identity.clone()))?;
    (cloud.given.keystone, cloud.given.ca_file) = (Some(identity), ca_file.or(cloud.given.ca_file));
    block.set(&["auth_url".into()], (proxy.open(cloud)? + keystone::PREFIX).into());
    Ok(())
}

fn fields(_: &Value, planned: &Value) -> Object {
    let mut fields = attributes::whole(
        planned,
        &[
            ("size", "size", json!(0)),
            ("labels", "labels", json!([])),
            ("taints", "taints", json!([])),
            ("custom_root_disk_size", "customRootDiskSize", json!(0)),
        ],
    );
    let shape = [("flavor", "flavor"), ("image", "image"), ("availability_zone", "availabilityZone")];
    fields.overlay(attributes::given(planned, &shape));
    fields
}
