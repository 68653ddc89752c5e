package archive

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// Query selects records. A record without a time counts from its archiving.
type Query struct {
	// Match is compared with a record's name and its parent's. The zero value selects all.
	Match retention.Glob
	// From and To are both included, and either may be zero.
	From, To time.Time
	// Newest keeps only the version of each id that was archived last.
	Newest bool
}

// Name is the one name that the query selects. It is empty if Match can select several.
func (q Query) Name() string {
	if !q.Match.IsLiteral() {
		return ""
	}
	return q.Match.Prefix()
}

func (q Query) mayMatchIn(l Listed) bool {
	isRuledOut := l.Lacks != "" && l.Lacks == q.Name()
	return l.Manifest != nil && l.Manifest.MayHave(q.From, q.To) && !isRuledOut
}

// Found is a record, and where it was found.
type Found struct {
	retention.Record
	Store   string `json:"store"`
	Segment string `json:"segment"`
}

// Answer holds the records that a query found, each once and in order, in a temporary file that has no name.
type Answer struct {
	Caveats
	Records int64
	catalog Catalog
	db      *sqldb.DB
}

// Search reads and checks every segment that may have a match. A damaged one does not stop it.
func (c Catalog) Search(ctx context.Context, query Query) (*Answer, error) {
	db, err := sql.Open("sqlite", "")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	answer := &Answer{Caveats: c.Caveats(query), catalog: c, db: &sqldb.DB{DB: db, Dialect: sqldb.SQLite}}
	_, err = db.ExecContext(ctx, `CREATE TABLE found (key UNIQUE, second, nano, seq, archived, segment, timed, id, name, parent, data)`)
	for i := 0; err == nil && i < len(c); i++ {
		if query.mayMatchIn(c[i]) {
			err = answer.db.InTx(ctx, nil, func(tx *sql.Tx) error { return answer.add(ctx, tx, i, query) })
		}
		if damage, ok := errors.AsType[DamageError](err); ok {
			answer.Damaged = append(answer.Damaged, damage)
			err = nil
		}
	}
	if err == nil {
		// Without the index, Each would sort the records with their data, and many large ones would be in memory at once.
		_, err = db.ExecContext(ctx, `CREATE INDEX in_order ON found (second, nano, seq, archived)`)
	}
	if err == nil {
		err = db.QueryRowContext(ctx, `SELECT count(*) FROM found`).Scan(&answer.Records)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return answer, nil
}

func (a *Answer) add(ctx context.Context, tx *sql.Tx, i int, query Query) error {
	segment := a.catalog[i]
	// The parts of a merged segment can be older than the segments before it, so the records' own times of archiving decide.
	replaces := "<"
	if query.Newest {
		replaces = ">="
	}
	insert, err := tx.PrepareContext(ctx, `INSERT OR REPLACE INTO found SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11
		WHERE coalesce((SELECT ?5 `+replaces+` archived FROM found WHERE key = ?1), TRUE)`)
	if err != nil {
		return err
	}
	defer insert.Close()
	return segment.Each(ctx, func(record retention.Record) error {
		at := record.Time
		if at.IsZero() {
			at = record.ArchivedAt
		}
		if !overlaps(at, at, query.From, query.To) || !query.Match.IsZero() && !matches(query.Match, record) {
			return nil
		}
		key := []byte(record.ID)
		if !query.Newest {
			version := sha256.Sum256(record.Data)
			key = slices.Concat([]byte(segment.Store), []byte{0}, key, version[:16])
		}
		_, err := insert.ExecContext(ctx, key, at.Unix(), at.Nanosecond(), int64(record.Seq), record.ArchivedAt.UnixMicro(), i, !record.Time.IsZero(),
			[]byte(record.ID), []byte(record.Name), []byte(record.Parent), []byte(record.Data))
		return err
	})
}

// Each visits the records by their time, then their seq, then the order of archiving.
func (a *Answer) Each(ctx context.Context, visit func(Found) error) error {
	return sqldb.Each(ctx, a.db, func(rows *sql.Rows) error {
		var second, nano, seq, archived, i int64
		var timed bool
		var id, name, parent, data []byte
		if err := rows.Scan(&second, &nano, &seq, &archived, &i, &timed, &id, &name, &parent, &data); err != nil {
			return err
		}
		record := retention.Record{ID: retention.ID(id), Name: retention.ID(name), Parent: retention.ID(parent), Seq: uint64(seq), Data: data}
		record.ArchivedAt = time.UnixMicro(archived).UTC()
		record.ArchivedBy = RuleOf(a.catalog[i].Segment)
		if timed {
			record.Time = time.Unix(second, nano).UTC()
		}
		return visit(Found{Record: record, Store: a.catalog[i].Store, Segment: a.catalog[i].Segment})
	}, `SELECT second, nano, seq, archived, segment, timed, id, name, parent, data FROM found ORDER BY second, nano, seq, archived, rowid`)
}

// Close frees the answer's disk space.
func (a *Answer) Close() error { return a.db.Close() }

func matches(pattern retention.Glob, record retention.Record) bool {
	return slices.ContainsFunc(record.Names(), func(name retention.Name) bool { return pattern.Match(name.Text) })
}
