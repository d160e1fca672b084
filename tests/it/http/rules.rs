use super::*;

async fn with_rules(kind: &'static str, rules: &str) -> Rig {
    Rig::custom(|port| Home::new(kind, &format!("http://127.0.0.1:{port}"), &format!("cloud.rules = [{rules}]"))).await
}

#[tokio::test]
async fn the_documented_rule_turns_put_into_post() {
    let rig = with_rules("generic", "{ match = 'PUT /things', send = 'POST /things', status = 200 }").await;
    let created = "HTTP/1.1 201 Made It\nContent-Length: 2\n\n{}";
    for path in ["/things", "/things/", "/%74hings"] {
        let (seen, answer) = rig.exchange(&request_with(&format!("PUT {path}?a=%2F"), "", "not json"), created).await;
        assert_eq!((seen.line.as_str(), seen.body.as_str()), ("POST /things?a=%2F HTTP/1.1", "not json"));
        assert_eq!((answer.line.as_str(), answer.body.as_str()), ("HTTP/1.1 200 OK", "{}"));
    }
    let (_, failure) = rig.exchange(&request("PUT /things", ""), "HTTP/1.1 409 Conflict\nContent-Length: 0\n\n").await;
    assert_eq!(failure.status(), 409);
    for line in ["PUT /things/1", "GET /things", "DELETE /v2/kubernetes/clusters//c1"] {
        let (seen, answer) = rig.exchange(&request(line, ""), created).await;
        assert_eq!((seen.line, answer.status()), (format!("{line} HTTP/1.1"), 201));
    }
}

#[tokio::test]
async fn captures_and_body_fields_stay_inside_their_segment() {
    let rules = "{ Match = 'put /{team}/things', Send = 'Patch /v2/{team}/{body.meta.name}.json' }, { match = 'PUT /{a}/{b}', send = 'DELETE' }";
    let rig = with_rules("generic", rules).await;
    let put =
        |team, name| request_with(&format!("PUT /{team}/things"), "", &format!(r#"{{"meta": {{"name": {name}}}}}"#));
    for (team, name, expected) in [
        ("blue", r#""a""#, "/v2/blue/a.json"),
        ("a%2Fb", r#""../x?y#z é""#, "/v2/a%2Fb/%2E%2E%2Fx%3Fy%23z%20%C3%A9.json"),
        ("blue", "123456789012345678901234567890", "/v2/blue/123456789012345678901234567890.json"),
    ] {
        assert_eq!(rig.exchange(&put(team, name), OK).await.0.line, format!("PATCH {expected} HTTP/1.1"));
    }
    for (team, name, missing) in
        [("blue", "null", "body.meta.name"), ("blue", "[]", "body.meta.name"), ("%2e%2e", "1", "`team`")]
    {
        let answer = rig.refused(&put(team, name)).await;
        assert!(answer.problem() == (400, "rule-failed") && answer.body.contains(missing), "{answer:?}");
    }
}

#[tokio::test]
async fn a_put_that_became_a_post_is_never_sent_twice() {
    let rig = with_rules("generic", "{ match = 'PUT /things', send = 'POST' }").await;
    let mut client = rig.client(&request("PUT /things", "")).await;
    rig.accept().await.read().await;
    assert_eq!(client.read().await.status(), 502);
    rig.assert_origin_is_quiet().await;
}

#[tokio::test]
async fn a_rule_s_result_still_meets_the_cloud_s_guards() {
    let rig =
        with_rules("digitalocean", "{ match = 'POST /drop/{id}', send = 'DELETE /v2/kubernetes/clusters/{id}' }").await;
    assert_eq!(
        rig.refused(&request("POST /drop/c1", "User-Agent: Terraform/1\n")).await.problem(),
        (409, "delete-refused")
    );
}

#[tokio::test]
async fn a_bad_rule_stops_start_up_and_is_named() {
    for (rule, cause) in [
        ("match = 'PUT /a/{id}', send = 'POST /b/{name}'", "does not capture"),
        ("match = 'PUT /a/{id}/{id}', send = 'POST'", "captured twice"),
        ("match = 'PUT /a/{id', send = 'POST'", "never closed"),
        ("match = 'PUT /a/x{id}', send = 'POST'", "plain text or one"),
        ("match = 'PUT /a/:id', send = 'POST'", "as `{id}`"),
        ("match = 'PUT /a/*', send = 'POST'", "no queries or `*`"),
        ("match = 'PUT /a', send = 'POST http://127.0.0.1:1/a'", "starts with `/`"),
        ("match = 'PUT /a', send = 'TRACE'", "is not GET"),
        ("match = 'PUT /a', status = 404", "200 to 299"),
        ("match = 'PUT /a'", "changes nothing"),
    ] {
        let home = Home::new(
            "generic",
            "http://127.0.0.1:1",
            &format!("cloud.rules = [{{ match = 'GET /', status = 200 }}, {{ {rule} }}]"),
        );
        home.run(&["serve"]).await.failed_with(&["clouds.generic.rules.1", "rule `PUT /a", cause]);
    }
    Home::new("linode", "http://127.0.0.1:1", "cloud.deletes = 'hold'")
        .run(&["serve"])
        .await
        .failed_with(&["`deletes` has no meaning for linode"]);
}
