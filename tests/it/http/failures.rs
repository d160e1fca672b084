use super::*;

/// Leaves a pooled connection, and sends `next` on it; the origin reads that and hangs up.
async fn meet_a_stale_connection(rig: &Rig, next: &str) -> Wire {
    let mut client = rig.client(&request("GET /first", "")).await;
    let mut origin = rig.accept().await;
    origin.answer(OK).await;
    client.read().await;
    client.send(next).await;
    origin.read().await;
    client
}

#[tokio::test]
async fn a_stale_connection_earns_an_idempotent_call_one_retry() {
    let rig = Rig::start("").await;
    let mut client = meet_a_stale_connection(&rig, &request("DELETE /a", "")).await;
    assert_eq!(rig.answer_once(OK).await.line, "DELETE /a HTTP/1.1");
    assert_eq!(client.read().await.body, "ok");

    let mut client = meet_a_stale_connection(&rig, &request("GET /a", "")).await;
    rig.accept().await.read().await;
    assert_eq!(client.read().await.problem(), (502, "upstream-failed"));
    rig.assert_origin_is_quiet().await;
}

#[tokio::test]
async fn a_post_or_patch_or_streamed_body_that_was_sent_is_never_sent_again() {
    let rig = Rig::start("").await;
    for sent in [request("POST /a", ""), request("PATCH /a", ""), request_with("PUT /a", "", "streamed")] {
        assert_eq!(meet_a_stale_connection(&rig, &sent).await.read().await.problem(), (502, "upstream-failed"));
        rig.assert_origin_is_quiet().await;
    }
}

#[tokio::test]
async fn faults_that_are_not_the_client_s_are_5xx() {
    let rig = Rig::start("").await;
    assert_eq!(rig.exchange(&request("GET /a", ""), "not http\n\n").await.1.problem(), (502, "upstream-failed"));
    let Rig { poolshim, origin } = rig;
    drop(origin);
    let answer = Wire::connect(&poolshim.address, &request("POST /a", "")).await.read().await;
    assert_eq!(answer.problem(), (502, "upstream-unreachable"));
}

#[tokio::test]
async fn an_overloaded_proxy_says_when_to_come_back() {
    let rig = Rig::start("limits.concurrent_requests = 1").await;
    let mut first = rig.client(&request("GET /a", "")).await;
    let mut origin = rig.accept().await;
    let second = rig.client(&request("GET /b", "")).await.read().await;
    assert_eq!((second.problem(), second.field("retry-after")), ((503, "overloaded"), Some("5")));
    origin.answer(OK).await;
    assert_eq!(first.read().await.body, "ok");
}

#[tokio::test]
async fn a_signal_fails_readiness_closes_idle_connections_and_finishes_requests() {
    for signal in ["TERM", "INT"] {
        let mut rig = Rig::start("").await;
        assert_eq!(rig.poolshim.admin("/readyz").await.status, 200);
        let mut idle = rig.client(&request("TRACE /", "")).await;
        idle.read().await;
        let (mut sender, idle_http2) = http2_connection(&rig.poolshim.address).await;
        sender.send_request(::http::Request::trace("http://localhost/").body(String::new()).unwrap()).await.unwrap();
        let mut busy = rig.client(&request("GET /a", "")).await;
        let mut origin = rig.accept().await;

        rig.poolshim.signal(signal).await;
        assert_eq!(idle.rest().await, "");
        soon("GOAWAY", idle_http2).await.unwrap().unwrap();
        crate::support::eventually("the port to close", || std::net::TcpStream::connect(&rig.poolshim.address).err())
            .await;
        let readiness = rig.poolshim.admin("/readyz").await;
        assert_eq!((readiness.status, readiness.header("retry-after")), (503, Some("5")));
        assert_eq!(rig.poolshim.admin("/healthz").await.status, 200);

        origin.answer(OK).await;
        assert_eq!(busy.read().await.body, "ok");
        assert!(rig.poolshim.exit().await.success());
    }
}

#[tokio::test]
async fn shutdown_has_a_deadline() {
    let mut rig = Rig::start("timeouts.shutdown = '100ms'").await;
    let _client = rig.client(&request("GET /a", "")).await;
    let _silent_origin = rig.accept().await;
    rig.poolshim.signal("TERM").await;
    assert!(rig.poolshim.exit().await.success());
}
