PRAGMA application_id = 1802791276;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE audit_checkpoint (
    one  INTEGER PRIMARY KEY CHECK (one = 1),
    note TEXT NOT NULL
);
INSERT INTO "audit_checkpoint" VALUES(1,'keeptil-audit
6
+bk1Ml3H2HYMQESKoowKstb+7ZiE2SA4sSUrTm84y4A=

— keeptil-audit VvYneBXwxKOw8Ptd5jFtNbJltpJRUU+QqaBJFiAF3QuMRV3vcDhBVprmxW//4Uk+G/TVHAkYa8ykhhN0tFvcsy8h/Q8=
');
CREATE TABLE audit_hashes (
    position BIGINT PRIMARY KEY,
    hash     BLOB NOT NULL
);
INSERT INTO "audit_hashes" VALUES(0,X'9F11E034195A149488F1FB7C2FD12D3017840BF62A2CEE2D04F728688B6E216D');
INSERT INTO "audit_hashes" VALUES(1,X'23555C0554983D4A7BAE90AFAE70C308548BCCD7AA5569005573E56445D95939');
INSERT INTO "audit_hashes" VALUES(2,X'4580AC9DD9431516DD7D48D364503B33EB32F3097BA6631EA4A1FE58D069CDD9');
INSERT INTO "audit_hashes" VALUES(3,X'03714B3E28BA6EA5A33632D16BA949FEEC4556FD51801640F6E368B6F850F112');
INSERT INTO "audit_hashes" VALUES(4,X'CD2D316EC8FBE9FF071240F0704E3CA25110914440661003CA0D953E5A3856CF');
INSERT INTO "audit_hashes" VALUES(5,X'96828A21AB94703A05BE0DF6F593CEEB0C50E74D7A0AF45AB4AB0A24B17CB169');
INSERT INTO "audit_hashes" VALUES(6,X'66D312E6F3E276B3AD42BE9C6740EF2C1EEAA2C25AEB519464A8098BA7A5073F');
INSERT INTO "audit_hashes" VALUES(7,X'56711B19C0190259D00F6701447D1CDA6CA162F28D6C6AE7F9CE3D9ABB0057A2');
INSERT INTO "audit_hashes" VALUES(8,X'819C2C5791C9CE72A1EC94AE7E5C00F5E5DBFF3D00F922C71AEBDAB1F74E1434');
INSERT INTO "audit_hashes" VALUES(9,X'13DBD039C6CB903FED7F651666E007B9E6710E069B533902F713C927B77066AB');
CREATE TABLE audit_records (
    seq  BIGINT PRIMARY KEY,
    body TEXT NOT NULL
);
INSERT INTO "audit_records" VALUES(0,'{"seq":0,"type":"hold","time":"2030-01-01T00:00:00Z","actor":"tester","policy_hash":"7d398bed1059de17429ea18bdeeed38a0d6306b91e64f360bc518eb353b9d931","store":"subject","identity":"folder:a","items":{"items":1,"bytes":0},"hold":{"id":"20300101-000000-yepnlyot","name":"case-17","owner":"legal","reason":"a dispute","match":"1"},"reason":"a dispute"}');
INSERT INTO "audit_records" VALUES(1,'{"seq":1,"type":"hold","time":"2030-01-01T00:00:00Z","actor":"tester","policy_hash":"7d398bed1059de17429ea18bdeeed38a0d6306b91e64f360bc518eb353b9d931","store":"subject","identity":"folder:a","items":{"items":1,"bytes":0},"hold":{"id":"20300101-000000-nncp2zam","name":"case-18","owner":"legal","reason":"a dispute","match":"4"},"reason":"a dispute"}');
INSERT INTO "audit_records" VALUES(2,'{"seq":2,"type":"release","time":"2030-01-01T00:00:00Z","actor":"tester","policy_hash":"7d398bed1059de17429ea18bdeeed38a0d6306b91e64f360bc518eb353b9d931","store":"subject","identity":"folder:a","hold":{"id":"20300101-000000-nncp2zam","name":"case-18","owner":"legal","reason":"a dispute","match":"4"},"reason":"settled"}');
INSERT INTO "audit_records" VALUES(3,'{"seq":3,"type":"run","time":"2030-01-01T00:00:00Z","actor":"tester","policy_hash":"7d398bed1059de17429ea18bdeeed38a0d6306b91e64f360bc518eb353b9d931","run":"20300101-000000-fi6ofc72","facts":{"command":"apply","plan":"20300101-000000-z2oqb2on"}}');
INSERT INTO "audit_records" VALUES(4,'{"seq":4,"type":"intent","time":"2030-01-01T00:00:00Z","actor":"tester","policy_hash":"7d398bed1059de17429ea18bdeeed38a0d6306b91e64f360bc518eb353b9d931","run":"20300101-000000-fi6ofc72","store":"subject","identity":"folder:a","stage":"files","rule":"subject/old","action":"delete","items":{"items":2,"bytes":42},"digest":"cb11166f0b75562f8b97aacb0a5fd085e54ea8707e713a007345efaad1d7534b"}');
INSERT INTO "audit_records" VALUES(5,'{"seq":5,"type":"result","time":"2030-01-01T00:00:00Z","actor":"tester","policy_hash":"7d398bed1059de17429ea18bdeeed38a0d6306b91e64f360bc518eb353b9d931","run":"20300101-000000-fi6ofc72","facts":{"subject":"failed"}}');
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
INSERT INTO "holds" VALUES('20300101-000000-yepnlyot','case-17','subject','folder','folder:a','{"id":"20300101-000000-yepnlyot","name":"case-17","owner":"legal","reason":"a dispute","match":"1"}',1893456000000000,NULL,'','',0);
INSERT INTO "holds" VALUES('20300101-000000-nncp2zam','case-18','subject','folder','folder:a','{"id":"20300101-000000-nncp2zam","name":"case-18","owner":"legal","reason":"a dispute","match":"4"}',1893456000000000,1893456000000000,'tester','settled',1);
CREATE TABLE item_lists (
    seq        BIGINT PRIMARY KEY,
    created_at BIGINT NOT NULL,
    salt       BLOB NOT NULL,
    data       BLOB NOT NULL
);
INSERT INTO "item_lists" VALUES(4,1893456000000000,X'41443658495A52524B43325034584B3656574847535133353533',X'CE01F0467B2272756C65223A226F6C64222C226974656D73223A5B7B226964223A2232222C2276657273696F6E223A22323032392D30312D30315430303A30303A30305A222C2274696D65661E00286279746573223A32317D2C0D550033EE55003E5500345D2C22636F7665726564223A337D');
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
CREATE TABLE open_intents (
    seq      BIGINT PRIMARY KEY,
    identity TEXT NOT NULL
);
INSERT INTO "open_intents" VALUES(4,'folder:a');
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
CREATE INDEX item_lists_by_age ON item_lists (created_at);
COMMIT;
