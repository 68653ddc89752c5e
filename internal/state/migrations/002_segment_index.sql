-- A segment that was merged has parts, the oldest of which was archived at merged_from.
ALTER TABLE segments ADD COLUMN parts BIGINT NOT NULL DEFAULT 0;
ALTER TABLE segments ADD COLUMN merged_from BIGINT;

-- The index, by which a reader passes over a segment without opening it. bytes is 0 until a segment is indexed.
ALTER TABLE segments ADD COLUMN bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE segments ADD COLUMN summary TEXT NOT NULL DEFAULT '';
ALTER TABLE segments ADD COLUMN names BLOB;

CREATE INDEX segments_by_time ON segments (archive, archived_at);

-- The merges that have not ended. Until one has, an archive may have some records in two segments.
CREATE TABLE merges (
    archive  TEXT NOT NULL,
    segment  TEXT NOT NULL,
    identity TEXT NOT NULL,
    sources  TEXT NOT NULL,
    status   TEXT NOT NULL,
    PRIMARY KEY (archive, segment)
);
