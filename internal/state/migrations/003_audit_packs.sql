-- Older audit records, compressed in runs of 256. Their rows, and the hashes that can be worked out from them, are deleted.
CREATE TABLE audit_packs (
    first_seq BIGINT PRIMARY KEY,
    records   BLOB NOT NULL
);

-- The outcomes that saw some of a store's items done, by which explain finds an item's history.
CREATE TABLE done_batches (
    identity TEXT NOT NULL,
    seq      BIGINT NOT NULL,
    PRIMARY KEY (identity, seq)
);

-- The two databases read JSON differently, so the outcomes that are there already get no identity. Their reader sorts them out.
INSERT INTO done_batches
SELECT '', seq FROM audit_records WHERE body LIKE '%"intent":%' AND body NOT LIKE '%"stage":"archives%';
