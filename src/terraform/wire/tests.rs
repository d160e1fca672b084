use bytes::Bytes;
use fastrand::Rng;

use super::*;

const CASES: u64 = 500;

fn bytes(random: &mut Rng, most: usize) -> Vec<u8> {
    (0..random.usize(..=most)).map(|_| random.u8(..)).collect()
}

fn value(random: &mut Rng, depth: u32) -> Value {
    match random.u8(..if depth == 0 { 8 } else { 12 }) {
        0 => Value::Nil,
        1 => random.bool().into(),
        2 => (random.i64(..) >> random.u32(..64)).into(),
        3 => random.f64().into(),
        // A decimal that no float holds.
        4 => format!("0.{}é", random.u128(..)).into(),
        5 => Value::Binary(bytes(random, 300)),
        6 => UNKNOWN(),
        7 => Value::Ext(12, bytes(random, 20)),
        8 | 9 => Value::Array((0..random.usize(..20)).map(|_| value(random, depth - 1)).collect()),
        _ => object(random, depth - 1),
    }
}

fn object(random: &mut Rng, depth: u32) -> Value {
    Value::Map((0..random.usize(1..20)).map(|key| (format!("k{key}").into(), value(random, depth))).collect())
}

/// Fields of every wire type that no protocol has yet, written by hand.
fn future_fields(random: &mut Rng) -> Vec<u8> {
    let mut encoded = Vec::new();
    for _ in 0..random.usize(..6) {
        let wire_type = [0, 1, 2, 5][random.usize(..4)];
        leb128::write::unsigned(&mut encoded, random.u64(20..1 << 29) << 3 | wire_type).unwrap();
        let length = match wire_type {
            1 => 8,
            5 => 4,
            _ => random.usize(..400),
        };
        if wire_type == 0 || wire_type == 2 {
            let number = if wire_type == 0 { random.u64(..) } else { length as u64 };
            leb128::write::unsigned(&mut encoded, number).unwrap();
        }
        encoded.extend((0..if wire_type == 0 { 0 } else { length }).map(|_| random.u8(..)));
    }
    encoded
}

fn request(random: &mut Rng, future: &[u8]) -> Bytes {
    let mut message = Message::default().with(TYPE_NAME, "pool").with(5, bytes(random, 50));
    for number in 2..=4 {
        write_value(&mut message, number, &object(random, 2));
    }
    [&message.encode(), future].concat().into()
}

#[test]
fn a_request_that_is_not_edited_keeps_every_byte() {
    for mut random in (0..CASES).map(Rng::with_seed) {
        let future = future_fields(&mut random);
        let sent = request(&mut random, &future);
        let change = ResourceChange::parse(Call::Plan, Message::parse(sent.clone()).unwrap()).unwrap();
        assert!(Message::from_body(change.to_message().to_body().unwrap()).unwrap().encode() == sent);
    }
}

#[test]
fn an_edit_changes_one_place_and_keeps_unknown_fields() {
    for mut random in (0..CASES).map(Rng::with_seed) {
        let future = future_fields(&mut random);
        let before =
            ResourceChange::parse(Call::Apply, Message::parse(request(&mut random, &future)).unwrap()).unwrap();
        let (mut edited, new) = (before.clone(), value(&mut random, 1));
        edited.next.set(&["k0".into()], new.clone());
        edited.next.set(&["absent".into()], new.clone());

        let encoded = edited.to_message().encode();
        let after = ResourceChange::parse(Call::Apply, Message::parse(encoded.clone()).unwrap()).unwrap();
        assert_eq!((&after.prior, &after.config, &after.next["k0"]), (&before.prior, &before.config, &new));
        assert_eq!(after.next.as_map().unwrap()[1..], before.next.as_map().unwrap()[1..]);
        assert_eq!(after.message.get(5), before.message.get(5));
        assert!(memchr::memmem::find(&encoded, &future).is_some());
    }
}

#[test]
fn damaged_messages_are_refused_or_read_and_never_crash() {
    let mut refused = 0;
    for mut random in (0..CASES * 4).map(Rng::with_seed) {
        let mut damaged = request(&mut random, &[]).to_vec();
        for _ in 0..random.usize(1..4) {
            let place = random.usize(..damaged.len());
            damaged[place] = random.u8(..);
        }
        let parsed = Message::parse(damaged.into()).and_then(|message| {
            ProviderAnswer::parse(Call::Plan, message.renumbered(&[(2, 1), (3, 4)]))?.error();
            ResourceChange::parse(Call::Plan, message)
        });
        refused += u64::from(parsed.map(|change| change.next.known()).is_err());
    }
    assert!((1..CASES * 4).contains(&refused));
}

#[test]
fn nesting_past_the_limit_is_refused() {
    let deep = Message::default().with(MSGPACK, [vec![0x91; 100_000], vec![0xc0]].concat());
    assert!(read_value(&Message::default().with(1, deep.encode()), 1).is_err());
}

#[test]
fn unknowns_and_paths_are_written_as_terraform_reads_them() {
    let mut message = Message::default();
    write_value(&mut message, 1, &UNKNOWN());
    assert_eq!(message.encode(), b"\x0a\x05\x0a\x03\xd4\x00\x00"[..]);

    let path = vec!["a".into(), PathStep::Index(0)];
    assert_eq!(encode_path(&path).encode(), b"\x0a\x03\x0a\x01a\x0a\x02\x18\x00"[..]);
    assert_eq!(decode_path(&encode_path(&path)).unwrap(), path);
}
