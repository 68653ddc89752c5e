-- What a SQLite state has in its header, and in files beside it.

CREATE TABLE keeptil_format (format INTEGER PRIMARY KEY);

CREATE TABLE signing_key (
    one INTEGER PRIMARY KEY CHECK (one = 1),
    pem TEXT NOT NULL
);

CREATE TABLE plan_parts (
    plan TEXT NOT NULL,
    part INTEGER NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (plan, part)
);

-- A memo's name may hold a key or a path, and a B-tree takes none over about 2,700 bytes.
ALTER TABLE memos DROP CONSTRAINT memos_pkey, REPLICA IDENTITY FULL;
CREATE INDEX memos_by_store ON memos (identity);
CREATE INDEX memos_by_name ON memos USING hash (name);
