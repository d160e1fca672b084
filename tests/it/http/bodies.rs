use http_body_util::BodyExt;

use super::*;

const CHUNKED: &str = "Transfer-Encoding: chunked\n";
const MARK: &str = r#""terraform:poolshim:at:0""#;

#[tokio::test]
async fn bodies_stream_in_both_directions() {
    let rig = Rig::start("").await;
    let mut client = rig.client(&(request("POST /a", CHUNKED) + "3\none\n")).await;
    let mut origin = rig.accept().await;
    origin.head().await;
    assert_eq!(origin.chunk().await.unwrap(), "one");
    client.send("0\n\n").await;
    assert_eq!(origin.chunk().await, None);

    origin.send(&format!("HTTP/1.1 200 OK\n{CHUNKED}\n3\ntwo\n")).await;
    client.head().await;
    assert_eq!(client.chunk().await.unwrap(), "two");
}

#[tokio::test]
async fn a_client_that_does_not_read_holds_the_origin_back() {
    let rig = Rig::start("").await;
    let _client = rig.client(&request("GET /a", "")).await;
    let mut origin = rig.accept().await;
    origin.answer("HTTP/1.1 200 OK\nContent-Length: 1073741824\n\n").await;
    let (megabyte, mut sent) = (vec![0; 1 << 20], 0);
    while tokio::time::timeout(std::time::Duration::from_millis(500), origin.0.write_all(&megabyte)).await.is_ok() {
        sent += 1;
        assert!(sent < 128, "more was taken than socket buffers can hold");
    }
}

#[tokio::test]
async fn inspected_bodies_are_capped() {
    let rig = Rig::start("limits.request_bytes = 16\nlimits.response_bytes = 16").await;
    let put = format!("PUT {POOL}");
    // The first is refused on its length alone, with no byte of it sent.
    for sent in [request(&put, "Content-Length: 17\n"), request(&put, CHUNKED) + "11\n{\"count\":1234567}\n"] {
        assert_eq!(rig.refused(&sent).await.problem(), (413, "body-too-large"));
    }
    let long = "x".repeat(17);
    let (_, answer) = rig.exchange(&request(&format!("GET {CLUSTER}"), ""), &response_with("", &long)).await;
    assert_eq!(answer.problem(), (502, "upstream-failed"));
    let (seen, answer) = rig.exchange(&request_with("PUT /a", "", &long), &response_with("", &long)).await;
    assert_eq!((&seen.body, &answer.body), (&long, &long));
}

#[tokio::test]
async fn an_answer_cut_short_never_looks_complete() {
    let rig = Rig::start("").await;
    let mut client = rig.client(&request("GET /a", "")).await;
    let mut origin = rig.accept().await;
    origin.answer(&format!("HTTP/1.1 200 OK\n{CHUNKED}\n3\none\n")).await;
    client.head().await;
    client.chunk().await;
    drop(origin);
    assert_eq!(client.rest().await, "");

    let (_, answer) =
        rig.exchange(&request(&format!("GET {CLUSTER}"), ""), "HTTP/1.1 200 OK\nContent-Length: 9\n\n{}").await;
    assert_eq!(answer.problem(), (502, "upstream-failed"));
}

#[tokio::test]
async fn framing_is_neither_gained_nor_lost() {
    let rig = Rig::start("").await;
    for method in ["GET", "DELETE", "POST"] {
        assert_eq!(
            rig.exchange(&request(&format!("{method} /a"), ""), OK).await.0.names(),
            ["host", "via"],
            "{method}"
        );
        let (seen, _) = rig.exchange(&request_with(&format!("{method} /a"), "", ""), OK).await;
        assert_eq!((seen.field("content-length"), seen.field("transfer-encoding")), (Some("0"), None), "{method}");
        assert_eq!(
            rig.exchange(&(request(&format!("{method} /a"), CHUNKED) + "1\nx\n0\n\n"), OK).await.0.body,
            "x",
            "{method}"
        );
    }
}

#[tokio::test]
async fn a_length_is_never_ambiguous() {
    let rig = Rig::start("").await;
    let both = format!("Content-Length: 1\n{CHUNKED}\n3\none\n0\n\n");
    let (seen, answer) =
        rig.exchange(&format!("POST /a HTTP/1.1\nHost: localhost\n{both}"), &format!("HTTP/1.1 200 OK\n{both}")).await;
    for message in [seen, answer] {
        assert_eq!((message.field("content-length"), message.body.as_str()), (None, "one"));
    }
    for fields in ["Content-Length: 1\nContent-Length: 2\n", "Transfer-Encoding: gzip, chunked\n"] {
        assert_eq!(rig.refused(&(request("POST /a", fields) + "0\n\n")).await.status(), 400, "{fields}");
    }
}

#[tokio::test]
async fn nothing_is_decompressed() {
    let rig = Rig::start("").await;
    let compressed = response_with("Content-Encoding: gzip\n", "opaque");
    let (seen, answer) = rig.exchange(&request("GET /a", "Accept-Encoding: gzip\n"), &compressed).await;
    assert_eq!(
        (seen.field("accept-encoding"), answer.field("content-encoding"), &*answer.body),
        (Some("gzip"), Some("gzip"), "opaque")
    );

    let (seen, answer) =
        rig.exchange(&request(&format!("GET {CLUSTER}"), "Accept-Encoding: gzip\n"), &compressed).await;
    assert_eq!((seen.field("accept-encoding"), answer.status()), (Some("identity"), 502));
    let answer = rig.refused(&request_with(&format!("PUT {POOL}"), "Content-Encoding: gzip\n", "opaque")).await;
    assert_eq!(answer.problem(), (415, "compressed-body"));
}

#[tokio::test]
async fn a_changed_body_gets_a_new_length_and_loses_its_digests() {
    let rig = Rig::start("").await;
    let stale = "ETag: \"1\"\nContent-Digest: sha-256=:x:\nContent-MD5: x\nX-Request-Id: r1\n";
    let (_, answer) =
        rig.exchange(&request(&format!("GET {CLUSTER}"), ""), &response_with(stale, &cluster_with(MARK))).await;
    assert_eq!(answer.body, cluster_with(""));
    assert_eq!(answer.names(), ["content-length", "content-type", "date", "poolshim-answer", "x-request-id"]);

    let _client = rig.client(&request_with(&format!("PATCH {POOL}"), stale, "{}")).await;
    rig.show_cluster("").await;
    let seen = rig.answer_once(OK).await;
    assert_eq!(seen.body, r#"{"name":"web","count":1}"#);
    assert_eq!(seen.names(), ["content-length", "content-type", "host", "via", "x-request-id"]);
}

#[tokio::test]
async fn a_signed_request_is_forwarded_or_refused_and_never_changed() {
    let rig = Rig::start("").await;
    for signature in ["Signature: s=:eA==:\n", "Authorization: AWS4-HMAC-SHA256 x\n"] {
        for (method, body) in [("PATCH", "{}"), ("PUT", r#"{"size":"s-2"}"#)] {
            let mut client = rig.client(&request_with(&format!("{method} {POOL}"), signature, body)).await;
            rig.show_cluster("").await;
            assert_eq!(client.read().await.problem(), (400, "signed-request"));
        }
        let mut client = rig.client(&request_with(&format!("PUT {POOL}"), signature, "{}")).await;
        rig.show_cluster("").await;
        rig.answer_once(OK).await;
        assert_eq!(client.read().await.status(), 200);
    }
}

#[tokio::test]
async fn answers_that_have_no_body_keep_the_right_length() {
    let rig = Rig::start("").await;
    // One connection throughout: a stray byte of body would garble the next head.
    let mut client = rig.client("").await;
    for (method, path, status, length) in [
        ("HEAD", "/a", "200 OK", Some("5")),
        ("HEAD", CLUSTER, "200 OK", Some("5")),
        ("GET", "/a", "304 Not Modified", Some("5")),
        ("GET", CLUSTER, "304 Not Modified", Some("5")),
        ("DELETE", "/a", "204 No Content", None),
    ] {
        client.send(&request(&format!("{method} {path}"), "")).await;
        rig.answer_once(&format!("HTTP/1.1 {status}\nContent-Length: 5\n\n")).await;
        let answer = client.head().await;
        assert_eq!(answer.line, format!("HTTP/1.1 {status}"));
        assert_eq!((answer.field("content-length"), answer.field("transfer-encoding")), (length, None), "{status}");
    }
    client.send(&request("HEAD /a", "")).await;
    rig.answer_once("HTTP/1.1 200 OK\n\n").await;
    assert_eq!(client.head().await.names(), ["date"]);
    client.send(&request("GET /a", "")).await;
    rig.accept().await.answer(&format!("HTTP/1.1 103 Early Hints\nLink: </b>\n\n{OK}")).await;
    assert_eq!(client.read().await.body, "ok");
}

#[tokio::test]
async fn expect_continue_is_answered_here_and_only_if_the_body_is_wanted() {
    let rig = Rig::start("").await;
    let mut client = rig.client(&request("POST /a", "Expect: 100-continue\nContent-Length: 2\n")).await;
    let interim = client.head().await;
    assert_eq!((interim.status(), interim.names()), (100, vec![]));
    client.send("hi").await;
    let seen = rig.answer_once(OK).await;
    assert_eq!((seen.field("expect"), seen.body.as_str()), (None, "hi"));

    let answer =
        rig.refused(&request(&format!("PUT {POOL}"), "Expect: 100-continue\nContent-Length: 99999999\n")).await;
    assert_eq!(answer.status(), 413);
}

#[tokio::test]
async fn trailers_pass_as_trailers() {
    let rig = Rig::start("").await;
    let (fields, body) = (format!("{CHUNKED}Trailer: X-Sum\n"), "1\nx\n0\nX-Sum: 9\n\n");
    let response = format!("HTTP/1.1 200 OK\n{fields}\n{body}");
    let (seen, answer) =
        rig.exchange(&(request("POST /a", &format!("TE: trailers\n{fields}")) + body), &response).await;
    assert_eq!(seen.field("te"), Some("trailers"));
    for message in [seen, answer] {
        assert_eq!(
            (message.field("x-sum"), &message.trailers[..]),
            (None, &[("x-sum".to_owned(), "9".to_owned())][..])
        );
    }

    let asking = http2().get(format!("{}/a", rig.poolshim.url())).header("te", "trailers").send();
    let (answer, seen) = tokio::join!(asking, rig.answer_once(&response));
    assert_eq!(seen.field("te"), Some("trailers"));
    assert_eq!(reqwest::Body::from(answer.unwrap()).collect().await.unwrap().trailers().unwrap()["x-sum"], "9");
}

#[tokio::test]
async fn there_are_no_upgrades_or_tunnels() {
    let rig = Rig::start("").await;
    let upgrade = "Connection: upgrade\nUpgrade: websocket\n";
    let (seen, answer) = rig.exchange(&request("GET /a", upgrade), OK).await;
    assert_eq!((seen.names(), answer.status()), (vec!["host", "via"], 200));
    let (_, answer) =
        rig.exchange(&request("GET /a", upgrade), &format!("HTTP/1.1 101 Switching Protocols\n{upgrade}\n")).await;
    assert_eq!(answer.problem(), (502, "upstream-failed"));
    for line in ["CONNECT localhost:1", "TRACE /a"] {
        let answer = rig.refused(&request(line, "")).await;
        assert!(answer.problem() == (405, "method-not-allowed") && answer.field("allow").is_some(), "{answer:?}");
    }
}

#[tokio::test]
async fn json_keeps_its_bytes_unless_edited_and_then_keeps_the_rest() {
    let rig = Rig::start("").await;
    let body = r#"{ "z": 1.10, "tags": ["a"], "big": 123456789012345678901234567890, "labels": null }"#;
    let edited = format!(r#"{{"z":1.10,"tags":["a",{MARK}],"big":123456789012345678901234567890,"labels":null}}"#);
    for (marks, expected) in [("", body), (MARK, &edited)] {
        let mut client = rig.client(&request_with(&format!("PUT {POOL}"), "", body)).await;
        rig.show_cluster(marks).await;
        assert_eq!(rig.answer_once(&response_with("", body)).await.body, expected);
        assert_eq!(client.read().await.body, body);
    }
    let (_, answer) = rig.exchange(&request(&format!("GET {POOL}"), ""), &response_with("ETag: \"1\"\n", body)).await;
    assert_eq!((answer.body.as_str(), answer.names()), (body, vec!["content-length", "date", "etag"]));

    let answer = rig.refused(&request_with(&format!("PUT {POOL}"), "", r#"{"size":"s-1","size":"s-2"}"#)).await;
    assert_eq!(answer.problem(), (400, "malformed-body"));
}
