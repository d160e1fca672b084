use poolshim::sandbox::{
    Sandbox,
    digitalocean::{DigitalOcean, Switches},
};
use serde_json::Value;

use crate::{
    digitalocean::{LARGE, home},
    support::Finished,
};

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn godo_resizes_keeps_using_the_old_id_and_prints_refusals() {
    let sandbox = Sandbox::start(DigitalOcean::with_example(Switches::default())).await.unwrap();
    let poolshim = home(&sandbox, "").serve().await;
    let before = sandbox.with(|cloud| cloud.clusters[0].clone());
    let jobs = || sandbox.with(|cloud| cloud.clusters[0].pool("jobs").cloned());
    let godo = async |action: &str, value: &str| {
        Finished::of(super::client("godo-client", &poolshim.url()).args([
            action,
            &before.id,
            &before.pools[1].id,
            value,
        ]))
        .await
    };

    godo("resize", "s-2vpcu-4gb").await.failed_with(&["422", "did you mean `s-2vcpu-4gb`", "Nothing was changed"]);
    assert_eq!(poolshim.home.states(&[]).await, ["failed"], "the refusal was retried");

    godo("resize", LARGE).await.succeeded();
    godo("count", "2").await.succeeded();
    let (read, pool): (Value, _) = (serde_json::from_str(&godo("get", "").await.succeeded()).unwrap(), jobs().unwrap());
    assert_eq!((read["id"].as_str(), pool.size.as_str(), pool.count), (Some(pool.id.as_str()), LARGE, 2));
    assert_eq!(sandbox.with(|cloud| cloud.capacity.lowest()), 3);

    godo("delete", "").await.succeeded();
    assert!(jobs().is_none());
}
