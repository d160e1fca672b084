use super::*;

const HOP_BY_HOP: &str = "Connection: X-One, via\nConnection: x-two\nX-One: 1\nX-Two: 2\nKeep-Alive: timeout=5\n\
    Proxy-Connection: keep-alive\nTE: gzip\nUpgrade: h2c\nProxy-Authorization: Basic eA==\nProxy-Authenticate: Basic\nX-Kept: 3\n";

#[tokio::test]
async fn hop_by_hop_fields_go_in_both_directions_before_ours_are_added() {
    let rig = Rig::start("").await;
    for path in ["/a", CLUSTER] {
        let (seen, answer) =
            rig.exchange(&request(&format!("GET {path}"), HOP_BY_HOP), &response_with(HOP_BY_HOP, "")).await;
        assert_eq!(
            seen.names().into_iter().filter(|name| *name != "accept-encoding").collect::<Vec<_>>(),
            ["host", "via", "x-kept"]
        );
        assert_eq!(answer.names(), ["content-length", "date", "x-kept"]);
    }
}

#[tokio::test]
async fn unknown_and_repeated_fields_pass_in_order_and_none_is_invented() {
    let rig = Rig::start("").await;
    let fields = "X-Many: b\nX-Name: Zoë\nX-Many: a\nX-Empty:\nX-Many: c\n";
    let (seen, answer) = rig.exchange(&request("GET /", fields), &response_with(fields, "")).await;
    assert_eq!(seen.names(), ["host", "via", "x-empty", "x-many", "x-many", "x-many", "x-name"]);
    for message in [seen, answer] {
        assert_eq!((message.all("x-many"), message.field("x-name")), (vec!["b", "a", "c"], Some("Zoë")));
    }
}

#[tokio::test]
async fn via_is_added_and_client_addresses_are_not() {
    let rig = Rig::start("").await;
    let fields = "Via: 1.1 first\nForwarded: for=192.0.2.1\nX-Forwarded-For: 192.0.2.1\nX-Forwarded-Proto: https\nX-Real-IP: 192.0.2.1\n";
    let (seen, _) = rig.exchange(&request("GET /", fields), OK).await;
    assert_eq!(seen.names(), ["host", "via", "via"]);
    assert!(matches!(seen.all("via")[..], ["1.1 first", ours] if ours.starts_with("1.1 poolshim-")), "{seen:?}");
}

#[tokio::test]
async fn the_cloud_s_errors_pass_unchanged_and_are_the_client_s_to_retry() {
    let rig = Rig::start("").await;
    let fields = "Retry-After: 7\nRateLimit-Remaining: 0\nX-Request-Id: r1\n";
    for sent in
        [request("GET /a", ""), request(&format!("GET {POOL}"), ""), request_with(&format!("PUT {POOL}"), "", "{}")]
    {
        for status in [429, 500, 503] {
            let (_, answer) =
                rig.exchange(&sent, &response_with(fields, "<p>no</p>").replace("200", &status.to_string())).await;
            assert_eq!((answer.status(), answer.body.as_str()), (status, "<p>no</p>"));
            assert_eq!(
                answer.names(),
                ["content-length", "date", "ratelimit-remaining", "retry-after", "x-request-id"]
            );
            rig.assert_origin_is_quiet().await;
        }
    }
}

#[tokio::test]
async fn our_own_405_says_whose_it_is_and_what_is_allowed() {
    let answer = Rig::start("").await.refused(&request_with(&format!("POST {POOL}"), "", "{}")).await;
    assert_eq!(answer.problem(), (405, "method-not-allowed"));
    assert_eq!(answer.field("allow"), Some("GET, HEAD, PUT, PATCH, DELETE"));
}

#[tokio::test]
async fn http2_comes_in_and_http1_goes_out() {
    let rig = Rig::start("").await;
    let sent = http2().put(format!("{}/a?b", rig.poolshim.url())).header("cookie", "a=1").header("cookie", "b=2");
    let (answer, seen) = tokio::join!(sent.body("hello").send(), rig.answer_once(OK));
    assert_eq!(
        (seen.line.as_str(), seen.body.as_str(), seen.all("cookie")),
        ("PUT /a?b HTTP/1.1", "hello", vec!["a=1; b=2"])
    );
    assert!(seen.field("via").unwrap().starts_with("2 poolshim-"));
    assert_eq!(answer.unwrap().bytes().await.unwrap(), "ok");
}

#[tokio::test]
async fn untouched_requests_log_at_debug_and_others_once_above_it() {
    let rig = Rig::start("").await;
    rig.exchange(&request("GET /a", ""), OK).await;
    let mut client = rig.client(&request_with(&format!("PATCH {POOL}"), "", r#"{"count":2}"#)).await;
    rig.show_cluster("").await;
    rig.answer_once(OK).await;
    client.read().await;
    rig.refused(&request(&format!("POST {POOL}"), "")).await;

    assert_eq!(rig.poolshim.logged("refused").await["code"], "method-not-allowed");
    assert_eq!(rig.poolshim.logged("translated").await["change"], "PATCH became PUT");
    assert_eq!(rig.poolshim.logged("forwarded").await["level"], "DEBUG");
    let log = rig.poolshim.log();
    let above_debug: Vec<_> = log.iter().filter(|line| line["level"] != "DEBUG").map(|line| &line["message"]).collect();
    assert_eq!(above_debug, ["serving", "ready", "translated", "refused"]);
}
