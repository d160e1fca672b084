//! What `CONTRIBUTING.md` promises under load, each under a cap on memory that the kernel enforces.

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

use super::*;

const MEGABYTE: u64 = 1_000_000;
const GIGABYTE: usize = 1 << 30;
const CROWD: usize = 2000;
/// So that no connection is let go while a busy machine works through a test.
const PATIENT: &str =
    "timeouts = { client_headers = '1h', client_body = '1h', client_idle = '1h', upstream_body = '1h' }";

impl Rig {
    /// An allocation past the cap fails, which ends poolshim.
    fn capped_at(self, megabytes: u64) -> Self {
        let bytes = Some(megabytes * MEGABYTE);
        let process = Pid::from_raw(self.poolshim.child.id().unwrap().try_into().unwrap());
        prlimit(process, Resource::Data, Rlimit { current: bytes, maximum: bytes }).unwrap();
        self
    }

    /// With the files that this test needs for its own ends of the connections.
    async fn for_a_crowd() -> Self {
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
        Self::start(PATIENT).await.capped_at(128)
    }

    async fn crowd(&self, text: &str) -> Vec<Wire> {
        let mut crowd = Vec::new();
        for _ in 0..CROWD {
            crowd.push(self.client(text).await);
        }
        crowd
    }

    async fn assert_serves(&self, client: &mut Wire) {
        tokio::select! {
            _ = self.answer_once(OK) => assert_eq!(client.read().await.body, "ok"),
            _ = client.0.fill_buf() => panic!("not forwarded: {:?}", client.read().await),
        }
    }

    async fn assert_serves_a_newcomer(&self) {
        self.assert_serves(&mut self.client(&request("GET /a", "")).await).await;
    }
}

/// Each megabyte is numbered, so that one lost, repeated or out of order shows.
async fn pass_a_gigabyte(from: &mut Wire, to: &mut Wire) {
    let blocks = || (0..GIGABYTE >> 20).map(|number| number.to_be_bytes().repeat((1 << 20) / size_of::<usize>()));
    let sending = async {
        for block in blocks() {
            from.0.write_all(&block).await.unwrap();
        }
    };
    let receiving = async {
        assert_eq!(to.head().await.field("content-length"), Some(&*GIGABYTE.to_string()));
        let mut received = vec![0; 1 << 20];
        for block in blocks() {
            soon("a megabyte", to.0.read_exact(&mut received)).await.unwrap();
            assert!(received == block, "the body was altered");
        }
    };
    tokio::join!(sending, receiving);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_gigabyte_streams_each_way_in_32_megabytes() {
    let rig = Rig::start("").await.capped_at(32);
    let length = format!("Content-Length: {GIGABYTE}\n");
    let mut client = rig.client(&request("PUT /a", &length)).await;
    let mut origin = rig.accept().await;
    pass_a_gigabyte(&mut client, &mut origin).await;
    origin.send(&format!("HTTP/1.1 200 OK\n{length}\n")).await;
    pass_a_gigabyte(&mut origin, &mut client).await;
}

#[tokio::test]
async fn silent_connections_and_unfinished_heads_stop_nobody() {
    let whole = request("GET /a", "");
    for (sent, rest) in [whole.split_at(0), whole.split_at(whole.len() / 2)] {
        let rig = Rig::for_a_crowd().await;
        let mut crowd = rig.crowd(sent).await;
        rig.assert_serves_a_newcomer().await;
        // The oldest was kept, and not dropped to make room.
        crowd[0].send(rest).await;
        rig.assert_serves(&mut crowd[0]).await;
    }
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn connections_kept_alive_stop_nobody() {
    let rig = Rig::for_a_crowd().await;
    let mut crowd = rig.crowd(&request("TRACE /", "")).await;
    for client in &mut crowd {
        assert_eq!(client.read().await.status(), 405);
    }
    rig.assert_serves_a_newcomer().await;
    crowd[0].send(&request("GET /a", "")).await;
    rig.assert_serves(&mut crowd[0]).await;
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn unfinished_bodies_stop_nobody() {
    let rig = Rig::for_a_crowd().await;
    let mut crowd = rig.crowd(&request(&format!("PUT {POOL}"), "Content-Length: 9\nExpect: 100-continue\n")).await;
    for client in &mut crowd {
        assert_eq!(client.head().await.status(), 100);
    }
    rig.assert_serves_a_newcomer().await;
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn unfinished_downloads_stop_nobody() {
    let rig = Rig::for_a_crowd().await;
    let mut crowd = Vec::new();
    for _ in 0..CROWD {
        let (mut client, mut origin) = (rig.client(&request("GET /a", "")).await, rig.accept().await);
        origin.answer(&format!("HTTP/1.1 200 OK\nContent-Length: {GIGABYTE}\n\nthe start")).await;
        assert_eq!(client.head().await.status(), 200);
        crowd.push((client, origin));
    }
    rig.assert_serves_a_newcomer().await;
}

#[tokio::test]
async fn a_low_soft_limit_on_open_files_is_raised() {
    let home = Home::new("digitalocean", "http://127.0.0.1:1", "");
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-c", r#"ulimit -Sn 1024 && exec "$0" --config "$1" serve"#, env!("CARGO_BIN_EXE_poolshim")]);
    shell.arg(home.path("poolshim.toml")).env_clear().stderr(std::process::Stdio::piped()).kill_on_drop(true);
    let mut poolshim = shell.spawn().unwrap();
    let mut log = BufReader::new(poolshim.stderr.take().unwrap()).lines();
    while !soon("a log line", log.next_line()).await.unwrap().unwrap().contains(r#""ready""#) {}

    let limits = std::fs::read_to_string(format!("/proc/{}/limits", poolshim.id().unwrap())).unwrap();
    let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    let soft: usize = files.split_whitespace().next().unwrap().parse().unwrap();
    assert!(soft > CROWD, "poolshim may open only {soft} files");
}

#[tokio::test]
async fn an_oversized_inspected_body_is_refused_before_it_ends() {
    let rig = Rig::start("").await.capped_at(32);
    let put = format!("PUT {POOL}");
    let over = (2 << 20) + 1;
    for sent in [
        request(&put, &format!("Content-Length: {GIGABYTE}\n")),
        request(&put, "Transfer-Encoding: chunked\n") + &format!("{GIGABYTE:x}\n") + &" ".repeat(over),
    ] {
        assert_eq!(rig.refused(&sent).await.problem(), (413, "body-too-large"));
    }
}

#[tokio::test]
async fn the_deepest_body_that_fits_is_refused() {
    let rig = Rig::start("").await.capped_at(32);
    for (open, close) in [("[", "]"), (r#"{"a":"#, "}")] {
        let depth = ((2 << 20) - 8) / (open.len() + close.len());
        let body = format!(r#"{{"a":{}1{}}}"#, open.repeat(depth), close.repeat(depth));
        let answer = rig.refused(&request_with(&format!("PUT {POOL}"), "", &body)).await;
        assert_eq!(answer.problem(), (400, "malformed-body"));
        assert!(answer.body.contains("recursion limit"), "{}", answer.body);
    }
}
