//! The admin port's routing.

use reqwest::Method;

use crate::support::{Home, NOWHERE, assert_problem};

#[tokio::test]
async fn the_admin_port_takes_get_and_head_on_its_own_paths_only() {
    let poolshim = Home::new("digitalocean", NOWHERE, "").serve().await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let ask = async |method, path| {
        client.request(method, format!("http://{}{path}", poolshim.admin_address)).send().await.unwrap()
    };
    let (get, head) = (ask(Method::GET, "/healthz").await, ask(Method::HEAD, "/healthz").await);
    assert_eq!((head.status().as_u16(), &head.headers()["content-length"]), (200, &get.headers()["content-length"]));
    assert_eq!(get.text().await.unwrap(), r#"{"ok":true}"#);

    for path in ["/healthz", "/other"] {
        let refused = ask(Method::POST, path).await;
        assert_eq!(refused.status(), 405);
        assert_eq!(refused.headers()["allow"], "GET, HEAD");
        assert_eq!(refused.headers()["poolshim-error"], "method-not-allowed");
    }
    for path in ["/", "/healthz/"] {
        assert_problem(&poolshim.admin(path).await, 404, "gone", &["the admin port serves /healthz"]);
    }
}
