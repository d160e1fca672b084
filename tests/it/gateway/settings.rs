//! Mistakes that no single value shows.

use crate::support::{Home, NOWHERE, assert_contains};

const LISTEN: &str = "POOLSHIM_CLOUDS__DIGITALOCEAN__LISTEN";

async fn assert_stops(home: &Home, words: &[&str]) {
    for command in ["serve", "check"] {
        let finished = home.run(&[command]).await;
        finished.failed_with(words);
        assert_eq!(finished.stdout, "");
    }
}

#[tokio::test]
async fn a_mistake_in_a_cloud_says_where_it_came_from() {
    let home = Home::new("digitalocean", NOWHERE, "");
    let misspelt = home.clone().with_variable("POOLSHIM_CLOUDS__LINOD__UPSTREAM", NOWHERE);
    assert_stops(&misspelt, &["from the variable `POOLSHIM_CLOUDS__LINOD__UPSTREAM`", "did you mean `linode`?"]).await;
    let misplaced = Home::new("linode", NOWHERE, "cloud.deletes = 'hold'");
    assert_stops(&misplaced, &["from the file `poolshim.toml`", "`deletes` has no meaning"]).await;

    let overlapping = home.with_variable(LISTEN, "0.0.0.0:9");
    let flagged = overlapping.run(&["serve", "--admin-listen", "127.0.0.1:9"]).await;
    flagged.failed_with(&[LISTEN, "another listener", "from the flag `--admin-listen`"]);
}

#[tokio::test]
async fn an_upstream_that_is_poolshim_itself_stops_serve_but_not_run() {
    let home = Home::new("digitalocean", "http://localhost:9/v2", "").with_variable(LISTEN, "127.0.0.1:9");
    assert_stops(&home, &["`clouds.digitalocean.upstream` (from the file `poolshim.toml`) is poolshim itself", LISTEN])
        .await;
    // `run` has ports of its own, so there this names a `serve`.
    home.run(&["run", "--", "/bin/sh", "-c", ":"]).await.succeeded();
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_busy_port_stops_start_up() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for variable in [LISTEN, "POOLSHIM_CLOUDS__DIGITALOCEAN__TLS_LISTEN", "POOLSHIM_ADMIN_LISTEN"] {
        let home = Home::new("digitalocean", NOWHERE, "").with_variable(variable, &address);
        assert_stops(&home, &["cannot listen on", &address, variable, "in use"]).await;
    }
}

#[tokio::test]
async fn check_works_beside_the_serve_that_has_its_ports() {
    let poolshim = Home::new("digitalocean", NOWHERE, "").serve().await;
    let home = poolshim.home.clone().with_variable(LISTEN, &poolshim.address);
    let checked = home.with_variable("POOLSHIM_ADMIN_LISTEN", &poolshim.admin_address).run(&["check"]).await;
    assert_contains(&checked.stderr, &["already running"]);
    checked.printed(&[&poolshim.address]);
}
