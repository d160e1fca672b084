use bytes::Bytes;

use super::*;
use crate::fuzz;

const CALLS: [Call; 3] = [Call::Read, Call::Plan, Call::Apply];

fn state(size: Value) -> Value {
    let pool = Value::Map(vec![("size".into(), size), ("count".into(), 3.into()), ("tags".into(), Value::Nil)]);
    Value::Map(vec![("id".into(), "c1".into()), ("node_pool".into(), Value::Array(vec![pool]))])
}

fn size_path() -> Vec<PathStep> {
    vec!["node_pool".into(), PathStep::Index(0), "size".into()]
}

fn request() -> Message {
    let mut message = Message::default().with(TYPE_NAME, "pool").with(5, "private").with_number(40, 300);
    for (number, size) in [(2, "small".into()), (3, UNKNOWN()), (4, "large".into())] {
        write_value(&mut message, number, &state(size));
    }
    message
}

fn answer() -> Message {
    let mut message = Message::default().with(2, encode_path(&size_path()).encode()).with(3, "private");
    write_value(&mut message, 1, &state("large".into()));
    let diagnostic = Diagnostic::error("summary", "detail").at(size_path());
    ProviderAnswer::parse(Call::Plan, message).unwrap().with(&diagnostic).into_message()
}

/// Compared as msgpack, because NaN is not equal to itself.
fn assert_same(one: &Value, other: &Value) {
    let [one, other] = [one, other].map(|value| {
        let mut message = Message::default();
        write_value(&mut message, 1, value);
        message.encode()
    });
    assert_eq!(one, other);
}

#[test]
fn an_accepted_body_reads_back_and_does_not_grow() {
    let bodies = [request(), answer(), Message::default().with(1, "a")].map(|message| message.to_body().unwrap());
    fuzz::bytes(&bodies, |body| {
        let Ok(message) = Message::from_body(Bytes::copy_from_slice(body)) else { return false };
        let written = message.to_body().unwrap();
        assert!(written.len() <= body.len());
        assert!(Message::from_body(written).unwrap() == message);
        true
    });
}

#[test]
fn an_edit_to_any_accepted_request_leaves_the_rest() {
    fuzz::bytes(&[request().encode()], |bytes| {
        let Ok(message) = Message::parse(Bytes::copy_from_slice(bytes)) else { return false };
        let Ok(before) = ResourceChange::parse(Call::Apply, message.clone()) else { return false };
        let mut edited = before.clone();
        edited.next.set(&size_path(), "edited".into());

        let after = ResourceChange::parse(Call::Apply, Message::parse(edited.to_message().encode()).unwrap()).unwrap();
        for (one, other) in
            [(&after.prior, &before.prior), (&after.next, &edited.next), (&after.config, &before.config)]
        {
            assert_same(one, other);
        }
        assert_eq!(resource_type(&after.message), resource_type(&message));
        assert_eq!((after.message.get(5), after.message.number(40)), (message.get(5), message.number(40)));
        assert_same(&ResourceChange::parse(Call::Read, before.to_read().to_message()).unwrap().prior, &before.prior);
        assert_eq!(before.config.is_like(&before.config), before.config.known().is_some());
        true
    });
}

#[test]
fn an_error_added_to_any_accepted_answer_is_seen() {
    fuzz::bytes(&[answer().encode()], |bytes| {
        let Ok(message) = Message::parse(Bytes::copy_from_slice(bytes)) else { return false };
        CALLS.into_iter().all(|call| {
            let Ok(before) = ProviderAnswer::parse(call, message.clone()) else { return false };
            for path in before.replaced_paths(&state("small".into())).unwrap_or_default() {
                assert_eq!(decode_path(&encode_path(&path)).unwrap(), path);
            }
            let sent = before.clone().with(&Diagnostic::error("added", "detail")).into_message().encode();
            let after = ProviderAnswer::parse(call, Message::parse(sent).unwrap()).unwrap();
            assert_eq!(after.error().unwrap(), before.error().unwrap_or_else(|| "poolshim: added".to_owned()));
            assert!(!after.is_whole());
            assert_same(&after.state, &before.state);
            true
        })
    });
}
