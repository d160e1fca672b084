#[cfg(target_os = "linux")]
mod load;

use super::*;

#[tokio::test]
async fn the_connect_timeout_includes_tls() {
    let home = |port| Home::new("digitalocean", &format!("https://localhost:{port}"), "timeouts.connect = '100ms'");
    let rig = Rig::custom(home).await;
    let mut client = rig.client(&request("GET /a", "")).await;
    let _silent_origin = rig.accept().await;
    assert_eq!(client.read().await.problem(), (502, "upstream-unreachable"));
}

#[tokio::test]
async fn a_silent_upstream_gets_504_and_is_not_asked_again() {
    let rig = Rig::start("timeouts.upstream_headers = '500ms'").await;
    for sent in [request("GET /a", ""), request_with("POST /a", "", "x")] {
        let mut client = rig.client(&sent).await;
        let _silent_origin = rig.accept().await;
        assert_eq!(client.read().await.problem(), (504, "upstream-timeout"));
    }
    rig.assert_origin_is_quiet().await;
}

#[tokio::test]
async fn an_upload_that_keeps_moving_outlasts_the_wait_for_an_answer() {
    let rig = Rig::start("timeouts.upstream_headers = '1s'").await;
    let mut client = rig.client(&request("POST /a", "Content-Length: 30\n")).await;
    let mut pace = tokio::time::interval(std::time::Duration::from_millis(50));
    for _ in 0..30 {
        pace.tick().await;
        client.send("x").await;
    }
    assert_eq!(rig.answer_once(OK).await.body.len(), 30);
    assert_eq!(client.read().await.body, "ok");
}

#[tokio::test]
async fn a_stalled_upstream_body_aborts_the_answer() {
    let rig = Rig::start("timeouts.upstream_body = '100ms'").await;
    for (path, ending) in [("/a", "\n\nhalf"), (CLUSTER, "stalled for 100ms\"}")] {
        let mut client = rig.client(&request(&format!("GET {path}"), "Connection: close\n")).await;
        let mut origin = rig.accept().await;
        origin.answer("HTTP/1.1 200 OK\nContent-Length: 9\n\nhalf").await;
        let received = client.rest().await;
        assert!(received.ends_with(ending), "{received}");
    }
}

#[tokio::test]
async fn a_stalled_client_body_gets_408() {
    let rig = Rig::start("timeouts.client_body = '100ms'").await;
    for path in [POOL, "/a"] {
        let mut client = rig.client(&(request(&format!("PUT {path}"), "Content-Length: 9\n") + "{")).await;
        assert_eq!(client.read().await.problem(), (408, "client-timeout"), "{path}");
    }
}

#[tokio::test]
async fn slow_and_idle_clients_are_let_go() {
    let rig = Rig::start("timeouts.client_headers = '100ms'").await;
    for sent in ["", "GET / HTTP/1.1\nHost: loc"] {
        assert_eq!(rig.client(sent).await.rest().await, "");
    }
    let rig = Rig::start("timeouts.client_idle = '500ms'").await;
    assert!(rig.client(&request("TRACE /", "")).await.rest().await.starts_with("HTTP/1.1 405"));
    let (_sender, connection) = http2_connection::<String>(&rig.poolshim.address).await;
    soon("GOAWAY", connection).await.unwrap().unwrap();
}

#[tokio::test]
async fn an_idle_upstream_connection_is_closed() {
    let rig = Rig::start("timeouts.upstream_idle = '100ms'").await;
    let _client = rig.client(&request("GET /a", "")).await;
    let mut origin = rig.accept().await;
    origin.answer(OK).await;
    assert_eq!(origin.rest().await, "");
}

#[tokio::test]
async fn a_head_over_the_limits_gets_431() {
    let rig = Rig::start("").await;
    let many = |count| "X-A: 1\n".repeat(count);
    let long = |kibibytes: usize| format!("X-A: {}\n", "a".repeat(kibibytes << 10));
    for fields in [many(100), long(65)] {
        assert_eq!(rig.refused(&request("GET /a", &fields)).await.status(), 431);
    }
    for fields in [many(99), long(60)] {
        assert_eq!(rig.exchange(&request("GET /a", &fields), OK).await.1.status(), 200);
    }
    assert_eq!(Rig::start("limits.header_fields = 5").await.refused(&request("GET /a", &many(5))).await.status(), 431);
}
