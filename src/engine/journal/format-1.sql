-- Format 1. A released format is never edited: a change is a new migration.
CREATE TABLE operations (
    turn       INTEGER PRIMARY KEY AUTOINCREMENT,
    id         TEXT NOT NULL UNIQUE,
    cloud      TEXT NOT NULL,
    cluster    TEXT NOT NULL,
    pool       TEXT,
    summary    TEXT NOT NULL,
    request    BLOB NOT NULL, -- SHA-256
    state      TEXT NOT NULL,
    problem    TEXT,          -- JSON
    started_at INTEGER NOT NULL, -- milliseconds since 1970, as are all times
    ended_at   INTEGER,
    detached   INTEGER NOT NULL -- its client was answered at the start, and may never hear how it ends
);
CREATE INDEX operations_by_state ON operations (state, cloud, cluster);
CREATE INDEX operations_by_cluster ON operations (cloud, cluster, ended_at);
CREATE INDEX detached_operations ON operations (ended_at) WHERE detached;

CREATE TABLE steps (
    operation  TEXT NOT NULL REFERENCES operations (id),
    at         INTEGER NOT NULL,
    step       TEXT NOT NULL,
    request_id TEXT
);
CREATE INDEX steps_by_operation ON steps (operation);

CREATE TABLE holds (
    cloud   TEXT NOT NULL,
    cluster TEXT NOT NULL,
    pool    TEXT NOT NULL, -- empty for the cluster itself
    summary TEXT NOT NULL,
    since   INTEGER NOT NULL,
    PRIMARY KEY (cloud, cluster, pool)
);
