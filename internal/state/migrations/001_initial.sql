-- Times are microseconds since 1970. A store is known by its identity, not its name.

CREATE TABLE holds (
    id          TEXT PRIMARY KEY,
    name        TEXT NOT NULL,
    store       TEXT NOT NULL,
    kind        TEXT NOT NULL,
    identity    TEXT NOT NULL,
    body        TEXT NOT NULL,
    placed_at   BIGINT NOT NULL,
    released_at BIGINT,
    released_by TEXT NOT NULL DEFAULT '',
    release_reason TEXT NOT NULL DEFAULT '',
    lifted      BOOLEAN NOT NULL DEFAULT FALSE
);

CREATE TABLE leases (
    name       TEXT PRIMARY KEY,
    holder     TEXT NOT NULL,
    who        TEXT NOT NULL,
    since      BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE TABLE memos (
    identity TEXT NOT NULL,
    name     BLOB NOT NULL,
    value    BLOB NOT NULL,
    PRIMARY KEY (identity, name)
);

-- Intents that have no outcome yet. seq is the intent's audit record.
CREATE TABLE open_intents (
    seq      BIGINT PRIMARY KEY,
    identity TEXT NOT NULL
);

CREATE TABLE audit_records (
    seq  BIGINT PRIMARY KEY,
    body TEXT NOT NULL
);

CREATE TABLE audit_hashes (
    position BIGINT PRIMARY KEY,
    hash     BLOB NOT NULL
);

CREATE TABLE audit_checkpoint (
    one  INTEGER PRIMARY KEY CHECK (one = 1),
    note TEXT NOT NULL
);

CREATE TABLE item_lists (
    seq        BIGINT PRIMARY KEY,
    created_at BIGINT NOT NULL,
    salt       BLOB NOT NULL,
    data       BLOB NOT NULL
);

CREATE INDEX item_lists_by_age ON item_lists (created_at);

-- The segments that were written from this state and have not expired. They show when one goes missing.
CREATE TABLE segments (
    archive     TEXT NOT NULL,
    segment     TEXT NOT NULL,
    store       TEXT NOT NULL,
    identity    TEXT NOT NULL,
    scope       BLOB NOT NULL,
    first_seq   BIGINT NOT NULL,
    last_seq    BIGINT NOT NULL,
    sha256      TEXT NOT NULL,
    archived_at BIGINT NOT NULL,
    PRIMARY KEY (archive, segment)
);
