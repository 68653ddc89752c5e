PRAGMA application_id = 1802791276;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE audit_checkpoint (
    one  INTEGER PRIMARY KEY CHECK (one = 1),
    note TEXT NOT NULL
);
INSERT INTO "audit_checkpoint" VALUES(1,'keeptil-audit
8
yl6VkBYuJ5qTOb6fTVcCLBgacfkGrik08Vi1CKDxF78=

— keeptil-audit VvYneKTHNyV8aG1jSKWGb9W9gn6kDn4cvGY3wCohHM+zKU4PSj9l6IV1MfXxFfgrynAaAcFxX6zEuup1NFNPlRPk2Qo=
');
CREATE TABLE audit_hashes (
    position BIGINT PRIMARY KEY,
    hash     BLOB NOT NULL
);
INSERT INTO "audit_hashes" VALUES(0,X'F94B5488F90C11BDE67BC8554983E05749B5F470EC6F50FE40AAAC38407DE3FD');
INSERT INTO "audit_hashes" VALUES(1,X'1BD4434EA0E84864EC53C107C79E7B5D7C9FEC0C1564B74B0225088BE8D4BACB');
INSERT INTO "audit_hashes" VALUES(2,X'8A180C051814940C9208A3AAE2044CCA9DE75C189AE703CAF9A1D481506F9C5D');
INSERT INTO "audit_hashes" VALUES(3,X'0AFEBE73585A6F52714F53C7CD0B01225388D5645A6451D7517A2F2C742F86CE');
INSERT INTO "audit_hashes" VALUES(4,X'66602CF48EF5F84B2BFC2AF8F2713DA64A8EAE02BD044C9243375A89CF2CA777');
INSERT INTO "audit_hashes" VALUES(5,X'1CF6E5351523104972F0554866D7AFDCA985BDB703888B257486B548EE404770');
INSERT INTO "audit_hashes" VALUES(6,X'50F06A7E4C7BD57A98CE11823BD64A79AC86FA1A2183AA6C44F3C5B0455EC9C7');
INSERT INTO "audit_hashes" VALUES(7,X'1CC0F4037DCAC3E153E60E87538164F0A852E1456DAE87D4513244F670E13543');
INSERT INTO "audit_hashes" VALUES(8,X'4C4C815C5BA5BF405D788D85B2EB21F86CBA079ED8D5C6DDD2E8136F3E11F4F4');
INSERT INTO "audit_hashes" VALUES(9,X'862F6BAA2B8A7544B8C7A93E8612800B14157A7DD60B272F612CBF5522ADA47A');
INSERT INTO "audit_hashes" VALUES(10,X'330751B078061FF8F2CCABCED0F1F6561FA241B7B3D3403CE26C4231A35177F4');
INSERT INTO "audit_hashes" VALUES(11,X'869F6FE6602C6AFE2A813045510F6E02AE3721B943AAD55B34432239A4E54E46');
INSERT INTO "audit_hashes" VALUES(12,X'702222E0F32038A0A621D6B0A77B92BB82DA358DA13997DC5AAB33E1BC624182');
INSERT INTO "audit_hashes" VALUES(13,X'8F117AA314C8188A5C9E7988ABEE0A49763BD7BE48CB35400B0C93190804BD39');
INSERT INTO "audit_hashes" VALUES(14,X'CA5E9590162E279A9339BE9F4D57022C181A71F906AE2934F158B508A0F117BF');
CREATE TABLE audit_records (
    seq  BIGINT PRIMARY KEY,
    body TEXT NOT NULL
);
INSERT INTO "audit_records" VALUES(0,'{"seq":0,"type":"hold","time":"2030-01-01T00:00:00Z","actor":"ann","policy_hash":"48405d4f89cd66f2885d37e904385d7c98f43a1c3a446ee2c73abf3cd96ed633","store":"old","hold":{"id":"20300101-000000-kqu4wzon","name":"case","owner":"ann","reason":"dispute","match":"salted:b631349673ea264b0dc46c2f","from":"2020-01-01T00:00:00Z"},"reason":"dispute"}');
INSERT INTO "audit_records" VALUES(1,'{"seq":1,"type":"resolution","time":"2030-01-01T00:00:00Z","actor":"ann","policy_hash":"48405d4f89cd66f2885d37e904385d7c98f43a1c3a446ee2c73abf3cd96ed633","store":"old","identity":"folder:a","items":{"items":1,"bytes":28},"facts":{"hold":"20300101-000000-kqu4wzon"}}');
INSERT INTO "audit_records" VALUES(2,'{"seq":2,"type":"hold","time":"2030-01-01T00:00:00Z","actor":"ann","policy_hash":"48405d4f89cd66f2885d37e904385d7c98f43a1c3a446ee2c73abf3cd96ed633","store":"old","identity":"folder:a","hold":{"id":"20300101-000000-zgopkkrv","name":"over","owner":"ann","reason":"dispute","match":"salted:c3a4546973bed630aa34d27a"},"reason":"dispute"}');
INSERT INTO "audit_records" VALUES(3,'{"seq":3,"type":"resolution","time":"2030-01-01T00:00:00Z","actor":"ann","policy_hash":"48405d4f89cd66f2885d37e904385d7c98f43a1c3a446ee2c73abf3cd96ed633","store":"old","identity":"folder:a","items":{"items":1,"bytes":28},"facts":{"hold":"20300101-000000-zgopkkrv"}}');
INSERT INTO "audit_records" VALUES(4,'{"seq":4,"type":"release","time":"2030-01-01T00:00:00Z","actor":"ann","policy_hash":"48405d4f89cd66f2885d37e904385d7c98f43a1c3a446ee2c73abf3cd96ed633","store":"old","identity":"folder:a","hold":{"id":"20300101-000000-zgopkkrv","name":"over","owner":"ann","reason":"dispute","match":"salted:c3a4546973bed630aa34d27a"},"reason":"settled"}');
INSERT INTO "audit_records" VALUES(5,'{"seq":5,"type":"run","time":"2030-01-01T00:00:00Z","actor":"ann","policy_hash":"456d88a95d25bb915c214d6b2ffef10787f8864cee3d99e4317fcf98a55578c1","run":"20300101-000000-h2xce3op","facts":{"command":"apply","plan":"20300101-000000-mjlm7jdk"}}');
INSERT INTO "audit_records" VALUES(6,'{"seq":6,"type":"result","time":"2030-01-01T00:00:00Z","actor":"ann","policy_hash":"456d88a95d25bb915c214d6b2ffef10787f8864cee3d99e4317fcf98a55578c1","run":"20300101-000000-h2xce3op","facts":{"a":"limited"}}');
INSERT INTO "audit_records" VALUES(7,'{"seq":7,"type":"hold","time":"2030-01-01T00:00:00Z","actor":"ann","policy_hash":"456d88a95d25bb915c214d6b2ffef10787f8864cee3d99e4317fcf98a55578c1","store":"b","hold":{"id":"20300101-000000-mn7ewnir","name":"waiting","owner":"ann","reason":"dispute","match":"salted:a2a3dbc2144902ae67c87032"},"reason":"dispute"}');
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
INSERT INTO "holds" VALUES('20300101-000000-kqu4wzon','case','a','folder','folder:a','{"id":"20300101-000000-kqu4wzon","name":"case","owner":"ann","reason":"dispute","match":"1","from":"2020-01-01T00:00:00Z"}',1893456000000000,NULL,'','',0);
INSERT INTO "holds" VALUES('20300101-000000-zgopkkrv','over','a','folder','folder:a','{"id":"20300101-000000-zgopkkrv","name":"over","owner":"ann","reason":"dispute","match":"2"}',1893456000000000,1893456000000000,'ann','settled',1);
INSERT INTO "holds" VALUES('20300101-000000-mn7ewnir','waiting','b','folder','','{"id":"20300101-000000-mn7ewnir","name":"waiting","owner":"ann","reason":"dispute","match":"3","unresolved":{"address":"folder at b"}}',1893456000000000,NULL,'','',0);
CREATE TABLE item_lists (
    seq        BIGINT PRIMARY KEY,
    created_at BIGINT NOT NULL,
    salt       BLOB NOT NULL,
    data       BLOB NOT NULL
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
INSERT INTO "memos" VALUES('audit log',X'73616C74',X'4F4653445054524E485343554E48374959473241525352564D55');
CREATE TABLE open_intents (
    seq      BIGINT PRIMARY KEY,
    identity TEXT NOT NULL
);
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
