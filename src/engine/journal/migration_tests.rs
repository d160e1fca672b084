//! A journal that a released poolshim wrote opens whole, and what this one writes keeps its form.

use rusqlite::Connection;
use tempfile::TempDir;

use super::{
    Entry, Event, Journal, State,
    store::{FILE, MIGRATIONS},
};
use crate::{
    engine::{Part, PoolStep},
    model::{Code, NewPool, Object},
};

/// As format 1 has them: a success, a refusal, a hold, and `delete-first` cut off in five ways.
const FORMAT_1_ROWS: &str = r#"
    INSERT INTO operations (id, cloud, cluster, pool, summary, request, state, problem, started_at, ended_at, detached)
    VALUES
    ('done', 'do', 'c', 'p1', 'resize', x'00', 'done', NULL, 1000, 2000, 0),
    ('refused', 'do', 'c', 'p1', 'resize', x'00', 'failed',
     '{"code":"conflict","status":409,"message":"pool `p1` is gone. Nothing was changed"}', 3000, 4000, 0),
    ('gone', 'do', 'c', 'p2', 'resize', x'00', 'parked',
     '{"code":"cloud-refused","status":422,"message":"no quota"}', 5000, 6000, 0),
    ('created', 'do', 'c', 'p3', 'resize', x'00', 'parked', NULL, 5000, 6000, 0),
    ('made-up-for', 'k', 'mended', NULL, 'resize', x'00', 'parked', NULL, 5000, 6000, 1),
    ('mending', 'k', 'mended', NULL, 'resize', x'00', 'done', NULL, 7000, 8000, 1),
    ('killed', 'k', 'shop', NULL, 'resize', x'00', 'running', NULL, 5000, NULL, 1),
    ('other-pool', 'k', 'shop', NULL, 'relabel', x'00', 'done', NULL, 7000, 8000, 1);
    INSERT INTO steps VALUES
    ('done', 1100, 'set aside pool p1', 'request-1'),
    ('done', 1200, 'wait: "quoted" text', NULL),
    ('gone', 5100, 'note the pool to create: {"name":"web","size":"large","count":2}', NULL),
    ('gone', 5200, 'note the pool to create: {"name":"web","size":"large","count":3}', NULL),
    ('gone', 5300, 'delete pool p2', NULL),
    ('created', 5100, 'note the pool to create: {"name":"jobs"}', NULL),
    ('created', 5200, 'see that the noted pool exists', NULL),
    ('made-up-for', 5100, 'note the pool to create: {"name":"pool1"}', NULL),
    ('killed', 5100, 'note the pool to create: {"name":"pool1","size":4}', NULL),
    ('other-pool', 7100, 'leave a noted pool missing', NULL);
    INSERT INTO holds VALUES ('do', 'c', '', 'delete cluster `shop`', 9000);
"#;

fn in_format_1(rows: &str) -> (TempDir, Journal) {
    let directory = tempfile::tempdir().unwrap();
    let sql = [MIGRATIONS[0], rows, "PRAGMA user_version = 1;"].concat();
    Connection::open(directory.path().join(FILE)).unwrap().execute_batch(&sql).unwrap();
    let journal = Journal::open(directory.path()).unwrap();
    (directory, journal)
}

fn ids(entries: &[Entry]) -> Vec<&str> {
    entries.iter().map(|entry| entry.id.as_deref().unwrap_or("-")).collect()
}

#[tokio::test]
async fn format_1_keeps_its_operations_steps_reasons_and_holds() {
    let (directory, journal) = in_format_1(FORMAT_1_ROWS);
    let history = journal.history(None, None, 10).await.unwrap();
    assert_eq!(ids(&history), ["done", "refused", "mending", "other-pool"]);
    assert_eq!(history[1].reason.as_deref(), Some("pool `p1` is gone. Nothing was changed"));
    assert!(history[0].concerns("p1") && history[2].pool_ids.is_empty());
    let problem = journal.outcome("gone").await.unwrap().unwrap().unwrap_err();
    assert_eq!((problem.code, problem.status().as_u16()), (Code::CloudRefused, 422));
    assert_eq!(journal.outcome("refused").await.unwrap().unwrap().unwrap_err().code.name(), "conflict");

    let steps = journal.steps("done").await.unwrap();
    let steps: Vec<_> =
        steps.iter().map(|step| (step.at.unwrap().as_millisecond(), &*step.step, step.request_id.as_deref())).collect();
    assert_eq!(steps, [(1100, "set aside pool p1", Some("request-1")), (1200, r#"wait: "quoted" text"#, None)]);

    let reopened = Journal::open(directory.path()).unwrap().unsettled().await.unwrap();
    assert_eq!(ids(&reopened), ["gone", "created", "made-up-for", "killed", "-"]);
    assert_eq!(
        reopened.iter().map(|entry| entry.state).collect::<Vec<_>>(),
        [&[State::Parked; 4][..], &[State::Held]].concat()
    );
}

#[tokio::test]
async fn format_1_keeps_parked_exactly_those_that_owe_a_pool() {
    let (_directory, journal) = in_format_1(FORMAT_1_ROWS);
    let mut owed = Vec::new();
    for (cloud, cluster) in [("do", "c"), ("k", "mended"), ("k", "shop")] {
        let pending = journal.pending_creates(cloud, cluster).await.unwrap();
        owed.extend(pending.into_iter().map(|pending| format!("{} {}", pending.pool, pending.new_pool.fields)));
        journal.reconcile(cloud, cluster, Vec::new(), jiff::Timestamp::MAX).await.unwrap();
    }
    assert_eq!(owed, [r#"p2 {"name":"web","size":"large","count":3}"#, r#"pool1 {"name":"pool1","size":4}"#]);
    assert_eq!(ids(&journal.unsettled().await.unwrap()), ["gone", "killed"]);
}

#[tokio::test]
async fn history_is_filtered_before_it_is_cut_and_only_what_is_old_and_finished_is_pruned() {
    let many = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1500)
        INSERT INTO operations (id, cloud, cluster, summary, request, state, started_at, ended_at, detached)
        SELECT n, 'busy', 'b', '', x'00', 'done', 1, iif(n <= 10, unixepoch() * 1000, 2), 0 FROM numbers;";
    let (_directory, journal) = in_format_1(&[FORMAT_1_ROWS, many].concat());
    assert_eq!(ids(&journal.history(Some("do"), Some("c"), 20).await.unwrap()), ["done", "refused"]);
    assert_eq!(ids(&journal.history(Some("k"), Some("shop"), 20).await.unwrap()), ["other-pool"]);

    journal.with(|store| store.finish("killed", &Ok(()), None)).await.unwrap();
    let history = journal.history(None, None, u32::MAX).await.unwrap();
    assert_eq!((history.len(), ids(&history)[9], ids(&history)[10]), (1010, "10", "501"));
    assert!(journal.steps("done").await.unwrap().is_empty());
    assert_eq!((journal.unsettled().await.unwrap().len(), journal.steps("gone").await.unwrap().len()), (5, 3));
}

/// Users' journals hold these: the literals may gain company, and never change.
#[test]
fn format_2_is_read_and_written_to_the_letter() {
    let steps = r#"["set-aside","create","configure","freeze","retire","delete","settle",{"await-nodes":2},"await-room",
        "await-removal","cordon","drain",{"soak":"1m"},"uncordon","begin-batches","yield-name",{"grow":2},{"drain-nodes":2},
        {"delete-nodes":2},"await-node-removal"]"#;
    let events = r#"[{"step":{"pool":{"name":"web","part":"old","id":"a"},"step":"delete"}},{"other":{"text":"t"}},
        {"wait":{"reason":"r"}},"roll-back",{"pending-create":{"fields":{"count":2}}},"pending-create-ended"]"#;
    let all = format!(r#"[{steps},["old","new","temporary","abandoned"],{events}]"#).replace(char::is_whitespace, "");
    let parsed: (Vec<PoolStep>, Vec<Part>, Vec<Event>) = serde_json::from_str(&all).unwrap();
    assert_eq!(serde_json::to_string(&parsed).unwrap(), all);
    assert_eq!(parsed.2[0].to_string(), "web: delete the old pool");

    let new_pool = r#"{"fields":{"count":2},"marks":{"was":["a"],"position":1,"held":true,"name":null,"replaces":"a",
        "min_nodes":null,"max_nodes":null,"default":true,"retired":false}}"#
        .replace(char::is_whitespace, "");
    let parsed: NewPool = serde_json::from_str(&new_pool).unwrap();
    assert_eq!(
        (serde_json::to_string(&parsed).unwrap(), parsed.fields),
        (new_pool, Object::default().with("count", 2))
    );
}
