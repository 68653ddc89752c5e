package dagster

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
)

// archived is Record.Data: one row of event_logs, with its rows of asset_event_tags.
type archived struct {
	File string  `json:"file,omitempty"`
	Row  texts   `json:"row"`
	Tags []texts `json:"tags,omitempty"`
}

// texts is a whole row, by column, with nil for NULL. The entry stays text, since JSON that is parsed does not come back the same.
type texts map[string]*retention.Bytes

func (t texts) text(column string) string {
	if t[column] == nil {
		return ""
	}
	return string(*t[column])
}

func (t texts) number(column string) (int64, error) { return strconv.ParseInt(t.text(column), 10, 64) }

func scanTexts(rows *sql.Rows) (texts, error) {
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	values, fields := make([]sql.NullString, len(columns)), make([]any, len(columns))
	for i := range values {
		fields[i] = &values[i]
	}
	if err := rows.Scan(fields...); err != nil {
		return nil, err
	}
	t := texts{}
	for i, name := range columns {
		if t[name] = nil; values[i].Valid {
			t[name] = new(retention.Bytes(values[i].String))
		}
	}
	return t, nil
}

// eachWhole visits, in id order, the rows whose key column holds one of the ids. It reads whatever columns the table has.
func (d *database) eachWhole(ctx context.Context, table, key string, ids idSet, visit func(id int64, t texts) error) error {
	columns, err := d.columns(ctx, table)
	if columns == nil {
		return err
	}
	columns = slices.Clone(columns)
	for i, name := range columns {
		quoted := d.Dialect.Quote(name)
		switch columns[i] = quoted; {
		case !strings.HasSuffix(name, "timestamp"):
		case d.Dialect == sqldb.Postgres:
			columns[i] = "to_char(" + quoted + ", 'YYYY-MM-DD HH24:MI:SS.US') AS " + quoted
		default:
			columns[i] = "CAST(" + quoted + " AS CHAR) AS " + quoted
		}
	}
	return d.each(ctx, func(rows *sql.Rows) error {
		t, err := scanTexts(rows)
		if err != nil {
			return err
		}
		id, err := t.number(key)
		if err != nil {
			return err
		}
		return visit(id, t)
	}, fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY id", strings.Join(columns, ", "), table, d.Dialect.Among(key, ids)))
}

// eachArchived visits rows as an archive has them.
func (d *database) eachArchived(ctx context.Context, ids idSet, visit func(row, json.RawMessage) error) error {
	tags := map[int64][]texts{}
	err := d.eachWhole(ctx, tagsTable, "event_id", ids, func(event int64, tag texts) error {
		tags[event] = append(tags[event], tag)
		return nil
	})
	if err != nil {
		return err
	}
	return d.eachWhole(ctx, "event_logs", "id", ids, func(id int64, t texts) error {
		r := row{id: id, run: t.text("run_id"), stamp: parseStamp(t.text("timestamp")), bytes: int64(len(t.text("event")))}
		r.at = readEntry([]byte(t.text("event"))).trueTime(r.stamp)
		return visit(r, json.RawMessage(encode(archived{File: d.file, Row: t, Tags: tags[id]})))
	})
}

// Export implements retention.Exporter.
func (a *applier) Export(ctx context.Context, batch retention.Batch, to retention.Segment) (retention.Batch, error) {
	return a.eachLog(ctx, batch, func(log *database, ps parts) (items []retention.Item, err error) {
		owners := map[int64]*part{}
		for i, p := range ps {
			for _, id := range p.IDs {
				owners[id] = &ps[i]
			}
		}
		var added []row
		changed := false
		err = log.eachArchived(ctx, ps.ids(), func(r row, data json.RawMessage) error {
			owner := owners[r.id]
			if !owner.owns(r) || r.stamp.IsZero() {
				changed = true
				return nil
			}
			added = append(added, r)
			return to.Add(retention.Record{
				Item: owner.item.ID, ID: recordID(log.file, r), Name: retention.ID(r.name()), Time: r.at, Seq: uint64(max(r.id, 0)), Data: data,
			})
		})
		if err == nil && changed {
			err = startOver(ctx, a.run)
		}
		for _, p := range ps {
			if rows := p.pick(added); len(rows) > 0 {
				items = append(items, itemOf(p.File, rows))
			}
		}
		return items, err
	})
}

// recordID has the time in it because SQLite gives the id of a deleted row to a new one.
func recordID(file string, r row) retention.ID {
	return retention.ID(strings.TrimPrefix(fmt.Sprintf("%s/%d@%d", file, r.id, r.stamp.UnixMicro()), "/"))
}
