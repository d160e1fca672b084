use super::*;

#[tokio::test]
async fn the_upstream_comes_from_the_settings_alone() {
    let rig = Rig::start("").await;
    for (target, expected) in [("//127.0.0.1:1/a", "//127.0.0.1:1/a"), ("http://127.0.0.1:1/a?b", "/a?b")] {
        let sent = format!("GET {target} HTTP/1.1\nHost: 127.0.0.1:1\nX-Forwarded-Host: 127.0.0.1:1\n\n");
        let (seen, _) = rig.exchange(&sent, OK).await;
        assert_eq!(seen.line, format!("GET {expected} HTTP/1.1"));
        assert_eq!(seen.all("host"), [rig.origin_host()]);
    }
}

#[tokio::test]
async fn a_missing_repeated_or_invalid_host_gets_400() {
    let rig = Rig::start("").await;
    for host in ["", "Host: localhost\nHost: localhost\n", "Host: local host\n", "Host: me@localhost\n"] {
        assert_eq!(rig.refused(&format!("GET / HTTP/1.1\n{host}\n")).await.problem(), (400, "bad-request"), "{host}");
    }
}

#[tokio::test]
async fn path_and_query_pass_byte_for_byte_after_the_upstream_s_prefix() {
    let rig = Rig::custom(|port| Home::new("digitalocean", &format!("http://127.0.0.1:{port}/base/"), "")).await;
    for target in ["/a/../b/%2e%2E/c%2Fd//e\\f?q='x'&r=%zz+&", "/v2/kubernetes/clusters/%63%31?x=%41", "/?"] {
        let (seen, _) = rig.exchange(&request(&format!("GET {target}"), ""), OK).await;
        assert_eq!(seen.line, format!("GET /base{target} HTTP/1.1"));
    }
}

#[tokio::test]
async fn no_spelling_of_a_guarded_path_slips_through() {
    let rig = Rig::start("").await;
    let delete = async |path| rig.refused(&request(&format!("DELETE {path}"), "User-Agent: Terraform/1.11.4\n")).await;
    for path in [
        "//v2/kubernetes/clusters/c1",
        "/v2/kubernetes/clusters//c1",
        "/v2/droplets/../kubernetes/clusters/c1",
        "/v2/kubernetes/./clusters/c1",
        "/v2/x/%2e%2E/kubernetes/clusters/c1",
        "/v2/kubernetes%2Fclusters/c1",
        "/v2/kubernetes\\clusters/c1",
        "/v2/kubernetes;a/clusters/c1",
        "/v2/kubernetes/clusters/c1/user/..",
    ] {
        assert_eq!(delete(path).await.problem(), (400, "ambiguous-path"), "{path}");
    }
    for path in
        ["/v2/kubernetes/%63lusters/c1", "/V2/Kubernetes/Clusters/c1/", "/v2/kubernetes/clusters/c1/NODE_POOLS/p1?x"]
    {
        assert_eq!(delete(path).await.problem(), (409, "delete-refused"), "{path}");
    }
}

#[tokio::test]
async fn redirects_are_returned_and_never_followed() {
    let rig = Rig::start("").await;
    let redirect =
        format!("HTTP/1.1 302 Found\nLocation: http://{}/elsewhere\nContent-Length: 0\n\n", rig.origin_host());
    // The second is answered by a read of poolshim's own.
    for sent in [request_with("POST /a", "", "x"), request_with(&format!("PUT {POOL}"), "", "{}")] {
        assert_eq!(rig.exchange(&sent, &redirect).await.1.status(), 302);
        rig.assert_origin_is_quiet().await;
    }
}

#[tokio::test]
async fn links_to_the_upstream_lead_back_through_the_proxy() {
    let rig = Rig::start("").await;
    let origin = format!("http://{}", rig.origin_host());
    let fields = format!(
        "Location: {origin}/a?b\nContent-Location: {origin}/c\nLink: <{origin}/d>; rel=next, <https://other.test/e>; rel=help\n"
    );
    let (_, answer) = rig.exchange("GET / HTTP/1.1\nHost: localhost:9\n\n", &response_with(&fields, "")).await;
    assert_eq!(answer.field("location"), Some("http://localhost:9/a?b"));
    assert_eq!(answer.field("content-location"), Some("http://localhost:9/c"));
    assert_eq!(answer.field("link"), Some("<http://localhost:9/d>; rel=next, <https://other.test/e>; rel=help"));

    let listing = |next: &str| {
        format!(r#"{{"kubernetes_clusters":[],"links":{{"pages":{{"next":"{next}/p?2","x":"https://other.test"}}}}}}"#)
    };
    let (_, answer) =
        rig.exchange(&request("GET /v2/kubernetes/clusters", ""), &response_with("", &listing(&origin))).await;
    assert_eq!(answer.body, listing("http://localhost"));
}

#[tokio::test]
async fn credentials_reach_no_log_error_or_file_and_no_other_client() {
    let rig = Rig::start("").await;
    let secrets = "Authorization: Bearer hunter2-header\nCookie: id=hunter2-cookie\n";
    rig.exchange(
        &request("GET /a?token=hunter2-query", secrets),
        &response_with("Set-Cookie: id=hunter2-set\n", "mine"),
    )
    .await;
    let (_, broken) = rig.exchange(&request_with("POST /a?token=hunter2-query", secrets, ""), "nonsense\n").await;
    assert!(broken.status() == 502 && !broken.body.contains("hunter2"), "{broken:?}");

    let (seen, answer) = rig.exchange(&request("GET /a?token=other", ""), &response_with("", "theirs")).await;
    assert_eq!((seen.names(), answer.body.as_str()), (vec!["host", "via"], "theirs"));

    // A cloud that echoes the token in its answer to a call of poolshim's own.
    let mut client = rig.client(&request_with(&format!("PUT {POOL}"), secrets, r#"{"size":"s-2"}"#)).await;
    rig.show_cluster("").await;
    let echo = response_with("", r#"{"message":"bad token hunter2-header"}"#).replace("200 OK", "401 Unauthorized");
    let own_call = rig.answer_once(&echo).await;
    // That one asked for the kubeconfig. These are the operation's first look and its last.
    rig.answer_once(&echo).await;
    rig.answer_once(&echo).await;
    assert_eq!((own_call.field("authorization"), own_call.field("cookie")), (Some("Bearer hunter2-header"), None));
    assert!(client.read().await.body.contains("bad token [credential]"));
    rig.poolshim.logged("refused").await;
    rig.poolshim.assert_never_wrote("hunter2");
}

#[tokio::test]
async fn a_web_page_cannot_reach_either_port() {
    let rig = Rig::start("allowed_hosts = ['PoolShim']").await;
    for address in [&rig.poolshim.address, &rig.poolshim.admin_address] {
        for (head, expected) in [
            ("GET /healthz HTTP/1.1\nHost: rebound.test", (421, "foreign-host")),
            ("GET /healthz HTTP/1.1\nHost: localhost.rebound.test", (421, "foreign-host")),
            ("GET http://rebound.test/healthz HTTP/1.1\nHost: localhost", (421, "foreign-host")),
            ("GET /healthz HTTP/1.1\nHost: localhost:1\nOrigin: https://page.test", (403, "foreign-origin")),
            ("GET /healthz HTTP/1.1\nHost: localhost:1\nOrigin: http://localhost:2", (403, "foreign-origin")),
            ("GET /healthz HTTP/1.1\nHost: localhost:1\nOrigin: null", (403, "foreign-origin")),
        ] {
            assert_eq!(Wire::connect(address, &format!("{head}\n\n")).await.read().await.problem(), expected, "{head}");
        }
        let rebound = reqwest::Client::builder().no_proxy().resolve("rebound.test", address.parse().unwrap());
        let answer = rebound.http2_prior_knowledge().build().unwrap().get("http://rebound.test/").send().await;
        assert_eq!(answer.unwrap().status(), 421);
    }
    rig.assert_origin_is_quiet().await;
    for host in ["poolshim:7801", "LOCALHOST", "127.0.0.2:5", "[::1]:7801"] {
        let (_, answer) = rig.exchange(&format!("GET / HTTP/1.1\nHost: {host}\nOrigin: http://{host}\n\n"), OK).await;
        assert_eq!(answer.status(), 200, "{host}");
    }
}

#[tokio::test]
async fn a_sidecar_answers_to_its_service_name_and_address_but_not_to_a_web_page() {
    let rig = Rig::custom(|port| Home::new("digitalocean", &format!("http://127.0.0.1:{port}"), "").exposed()).await;
    let (admin, on_loopback) = (&rig.poolshim.admin_address, Rig::start("").await);
    for host in ["poolshim:7801", "PoolShim", "192.0.2.7:7801", "[2001:db8::7]:7801"] {
        let sent = format!("GET /readyz HTTP/1.1\nHost: {host}\n\n");
        assert_eq!(rig.exchange(&sent, OK).await.1.body, "ok", "{host}");
        assert_eq!(Wire::connect(admin, &sent).await.read().await.status(), 200, "{host}");
        assert_eq!(on_loopback.refused(&sent).await.problem(), (421, "foreign-host"), "{host}");
    }
    for (fields, expected) in [
        ("Host: poolshim.rebound.test:7801", (421, "foreign-host")),
        ("Host: 192.0.2.7.rebound.test", (421, "foreign-host")),
        ("Host: poolshim:7801\nOrigin: https://page.test", (403, "foreign-origin")),
        ("Host: 0.0.0.0:7801\nOrigin: http://page.test:7801", (403, "foreign-origin")),
    ] {
        let sent = format!("GET /readyz HTTP/1.1\n{fields}\n\n");
        assert_eq!(rig.refused(&sent).await.problem(), expected, "{fields}");
        assert_eq!(Wire::connect(admin, &sent).await.read().await.problem(), expected, "{fields}");
    }
}

#[tokio::test]
async fn a_request_that_comes_back_to_us_gets_508() {
    let rig = Rig::start("").await;
    let (seen, _) = rig.exchange(&request("GET /", "Via: 1.1 poolshim-other\n"), OK).await;
    let again = request("GET /", &format!("Via: {}\n", seen.all("via").join(", ")));
    assert_eq!(rig.refused(&again).await.problem(), (508, "loop"));
}
