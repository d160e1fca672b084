-- From format 1 to format 2, in which no sentence is state. A released format is never edited.

-- A JSON list of every id or name that stands for a pool that the operation changes. Empty if that is not known.
ALTER TABLE operations ADD COLUMN pool_ids TEXT NOT NULL DEFAULT '[]';
UPDATE operations SET pool_ids = json_array(pool) WHERE pool IS NOT NULL;

-- What the user calls them, where that is known.
ALTER TABLE operations ADD COLUMN cluster_name TEXT;
ALTER TABLE operations ADD COLUMN pool_name TEXT;

UPDATE operations SET problem = json_object(
    'code', iif(problem ->> 'code' = 'conflict', 'changed', problem ->> 'code'),
    'status', problem ->> 'status',
    'attempts', json_array(),
    'cause', problem ->> 'message',
    'effects', json_array(),
    'hints', json_array()
) WHERE problem IS NOT NULL;

-- A pool that an operation may have removed ahead of its successor. It keeps that operation parked.
CREATE TABLE pending_creates (
    cloud     TEXT NOT NULL,
    cluster   TEXT NOT NULL,
    pool      TEXT NOT NULL,
    operation TEXT NOT NULL REFERENCES operations (id) ON DELETE CASCADE,
    new_pool  TEXT NOT NULL, -- JSON
    PRIMARY KEY (cloud, cluster, pool)
);
CREATE INDEX pending_creates_by_operation ON pending_creates (operation);

-- Format 1 had that as an operation's last note of a pool, unless it or a later success had made up for it.
INSERT OR REPLACE INTO pending_creates
SELECT cloud, cluster, coalesce(pool, fields ->> 'name', ''), id, json_object('fields', json(fields), 'marks', json_object())
FROM (
    SELECT own.*, substr(step, length('note the pool to create: ') + 1) AS fields
    FROM operations own JOIN steps ON steps.rowid = (
        SELECT max(rowid) FROM steps WHERE operation = own.id
        AND (instr(step, 'note the pool to create: ') = 1 OR step = 'see that the noted pool exists'))
    WHERE state IN ('running', 'parked') AND step != 'see that the noted pool exists' AND NOT EXISTS (
        SELECT 1 FROM operations later WHERE later.state = 'done' AND later.cloud = own.cloud
        AND later.cluster = own.cluster AND later.pool IS own.pool AND later.turn > own.turn
        AND NOT EXISTS (SELECT 1 FROM steps WHERE operation = later.id AND step = 'leave a noted pool missing'))
) ORDER BY turn;

CREATE TABLE events (
    operation  TEXT NOT NULL REFERENCES operations (id) ON DELETE CASCADE,
    at         INTEGER NOT NULL,
    event      TEXT NOT NULL, -- JSON
    request_id TEXT
);
CREATE INDEX events_by_operation ON events (operation);
INSERT INTO events
SELECT operation, at, json_object('other', json_object('text', step)), request_id FROM steps ORDER BY rowid;
DROP TABLE steps;

CREATE INDEX operations_by_end ON operations (ended_at);

-- A state of a pool that a write has replaced, for as long as the cloud's reads may still show it.
CREATE TABLE outdated_states (
    cloud   TEXT NOT NULL,
    cluster TEXT NOT NULL,
    digest  TEXT NOT NULL, -- SHA-256, in hexadecimal
    pool    TEXT NOT NULL,
    until   INTEGER NOT NULL,
    PRIMARY KEY (cloud, cluster, digest, pool)
);
