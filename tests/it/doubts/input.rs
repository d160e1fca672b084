//! Bad input is refused before any write.

use super::*;

/// The field by itself, and beside a new shape.
async fn assert_refused<C: Cloud>(field: &str, value: &Value, codes: &[&str]) {
    let world = World::<C>::start("").await;
    for mut fields in [C::sized(C::NEW), json!({})] {
        fields[field] = value.clone();
        world.assert_refused(&world.change(&fields).await, codes, &fields);
    }
}

async fn a_fractional_count_is_refused<C: Cloud>() {
    assert_refused::<C>(C::COUNT, &json!(2.5), &["malformed-body", "invalid-change"]).await;
}

async fn a_singular_for_a_plural_is_refused<C: Cloud>() {
    for &word in C::SINGULARS {
        let value = match word {
            "taint" => json!([{"key": "dedicated", "value": "gpu", "effect": "PreferNoSchedule"}]),
            "tag" => json!(["blue"]),
            _ => json!({"team": "blue"}),
        };
        assert_refused::<C>(word, &value, &["ignored-change"]).await;
    }
}

async fn a_new_pool_with_a_singular_for_a_plural_is_refused<C: Cloud>() {
    let (world, mut fields) = (World::<C>::start("").await, C::sized(C::NEW));
    (fields["count"], fields["tag"]) = (json!(1), json!(["blue"]));
    let answer = world.sdk().send("POST", world.path.rsplit_once('/').unwrap().0, &fields).await.unwrap();
    world.assert_refused(&answer, &["ignored-change"], &fields);
}

/// An allocation past the cap fails, which ends poolshim.
#[cfg(target_os = "linux")]
async fn two_megabytes_of_tiny_values_are_refused_in_32_megabytes<C: Cloud>() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let world = World::<C>::start("").await;
    let (process, cap) = (Pid::from_raw(world.poolshim.child.id().unwrap().try_into().unwrap()), Some(32_000_000));
    prlimit(process, Resource::Data, Rlimit { current: cap, maximum: cap }).unwrap();
    let mut fields = C::sized(C::NEW);
    fields["labels"] = json!({"a": "many"});
    let many = format!("[{}]", vec![r#"{"a":0}"#; 250_000].join(","));
    let body = C::body(&fields).to_string().replace(r#""many""#, &many);

    let answer = world.sdk().send_bytes(C::METHOD, &world.path, body.into()).await.expect("poolshim is alive");
    assert!((400..500).contains(&answer.status) && answer.header("poolshim-error").is_some(), "{}", answer.status);
    assert_eq!(writes(&world.sandbox), [""; 0]);
    world.sdk().get(&world.path).await.unwrap().success().unwrap();
}

on_every_cloud!(a_fractional_count_is_refused, a_singular_for_a_plural_is_refused);
on!([digitalocean, linode]: a_new_pool_with_a_singular_for_a_plural_is_refused);
#[cfg(target_os = "linux")]
on_every_cloud!(two_megabytes_of_tiny_values_are_refused_in_32_megabytes);
