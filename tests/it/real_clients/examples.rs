//! The lines with which the pipeline examples install poolshim, run by a real shell with `curl` and `wget`.

use std::fs;

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use poolshim::sandbox::{items, text};
use serde_json::Value;
use tokio::{net::TcpListener, process::Command};
use tokio_util::task::AbortOnDropHandle;

use crate::support::Finished;

/// An archive laid out as a release's, whose `poolshim` only says that it ran.
async fn archive() -> Bytes {
    let directory = tempfile::tempdir().unwrap();
    let script = "mkdir poolshim; printf '#!/bin/sh\\necho poolshim ran' >poolshim/poolshim; chmod +x poolshim/poolshim; \
                  tar -czf archive poolshim";
    Finished::of(Command::new("sh").args(["-ec", script]).current_dir(&directory)).await.succeeded();
    fs::read(directory.path().join("archive")).unwrap().into()
}

/// Answers every request with `body`.
async fn serve(listener: TcpListener, body: Bytes) {
    while let Ok((stream, _)) = listener.accept().await {
        let answer = service_fn(|_| std::future::ready(http::Response::builder().body(Full::new(body.clone()))));
        http1::Builder::new().serve_connection(TokioIo::new(stream), answer).await.ok();
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn the_examples_run_only_an_archive_with_the_given_checksum() {
    let parse = |yaml| serde_saphyr::from_str::<Value>(yaml).unwrap();
    let github = parse(include_str!("../../../config/github-actions.yml"));
    let install =
        items(&github["jobs"]["apply"]["steps"]).iter().find(|step| step["name"] == "Install poolshim").unwrap();
    let github = format!("{}\n\"$(cat \"$GITHUB_PATH\")/poolshim\"", text(&install["run"]));
    let gitlab = parse(include_str!("../../../config/gitlab-ci.yml"));
    let gitlab = items(&gitlab["apply"]["script"]).iter().map(text).collect::<Vec<_>>().join("\n");

    let (archive, listener) = (archive().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (url, right) = (format!("http://{}", listener.local_addr().unwrap()), hex::encode(digest(&SHA256, &archive)));
    let _server = AbortOnDropHandle::new(tokio::spawn(serve(listener, archive)));
    for script in [github, gitlab] {
        for checksum in [right.as_str(), &"0".repeat(64), ""] {
            let directory = tempfile::tempdir().unwrap();
            let mut job = Command::new("sh");
            job.args(["-ec", &script]).env_clear().env("PATH", "/usr/bin:/bin").current_dir(&directory);
            job.env("SHIM_RELEASE_URL", &url)
                .env("SHIM_SHA256", checksum)
                .env("GITHUB_PATH", directory.path().join("path"));
            let finished = Finished::of(job.envs(["RUNNER_TEMP", "TMPDIR"].map(|name| (name, directory.path())))).await;
            let outcome = (finished.code == Some(0), finished.stdout.contains("poolshim ran"));
            assert_eq!(outcome, (checksum == right, checksum == right), "{finished:?}");
        }
    }
}
