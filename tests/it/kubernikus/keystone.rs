use super::*;

#[tokio::test]
async fn keystone_is_served_on_the_same_port_with_only_our_entry_rewritten() {
    let sandbox = Sandbox::start(Kubernikus::new(Switches::default())).await.unwrap();
    let keystone = Sandbox::start(Keystone { kubernikus_url: sandbox.url() }).await.unwrap();
    for suffix in ["", "/v3/"] {
        let poolshim = World::home(&sandbox, &format!("cloud.keystone = '{}{suffix}'", keystone.url())).serve().await;
        let login = json!({"auth": {"identity": {"password": {"user": {"password": "hunter2"}}}}});
        for (method, path, catalog) in [
            ("POST", "/v3/auth/tokens", "/token/catalog"),
            ("GET", "/v3/auth/tokens", "/token/catalog"),
            ("GET", "/v3/auth/catalog", "/catalog"),
        ] {
            let direct = Client::new(&keystone.url()).send(method, path, &login).await.unwrap();
            let through = Client::new(&poolshim.url()).send(method, path, &login).await.unwrap();
            let mut expected = direct.body.clone();
            expected.pointer_mut(catalog).unwrap()[1]["endpoints"][0]["url"] = poolshim.url().into();
            assert_eq!(
                (through.status, &through.body, through.header("x-subject-token")),
                (direct.status, &expected, direct.header("x-subject-token"))
            );
        }
        assert_eq!(Client::new(&poolshim.url()).get("/v3/projects").await.unwrap().body["error"]["code"], 404);
        poolshim.assert_never_wrote("hunter2");
        poolshim.assert_never_wrote(TOKEN);
    }
    assert!(sandbox.calls().is_empty());
}

#[tokio::test]
async fn a_password_is_not_sent_to_kubernikus_and_a_bypass_is_not_silent() {
    let world = World::start("", |_| {}).await;
    assert_problem(
        &world.sdk().send("POST", "/v3/auth/tokens", &json!({})).await.unwrap(),
        400,
        "bad-request",
        &["clouds.kubernikus.keystone"],
    );
    assert!(world.sandbox.calls().is_empty());

    let keystone = Sandbox::start(Keystone { kubernikus_url: "http://127.0.0.1:2".to_owned() }).await.unwrap();
    let poolshim = World::home(&world.sandbox, &format!("cloud.keystone = '{}'", keystone.url())).serve().await;
    assert_eq!(
        Client::new(&poolshim.url())
            .send("POST", "/v3/auth/tokens", &json!({}))
            .await
            .unwrap()
            .header("poolshim-answer"),
        None
    );
    poolshim.logged("the catalog has no Kubernikus at `upstream`, so this client will bypass poolshim").await;
}
