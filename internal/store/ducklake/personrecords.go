package ducklake

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/nested"
	"github.com/keeptil/keeptil/internal/store/ducklake/parquetfile"
	"github.com/keeptil/keeptil/internal/storekit"
)

// An archived row has the names that its table and its columns had then, and is read without the catalog.
// So where the policy's names are not all that there have been, a search teaches each person the others, as an identifier of the lake's own.
const namesIdentifier = retention.OwnIdentifier + "names"

// recordNames says how to read the archived rows of one table.
type recordNames struct {
	UUID string `json:"uuid"`
	// Tables are those of the entries that name it, and Fields has each path that their fields have had.
	Tables []string              `json:"tables"`
	Fields map[string][][]string `json:"fields"`
	// Nested are the columns that an inlined row has as DuckDB's text.
	Nested []string `json:"nested,omitempty"`
}

// recordNames leaves out the tables whose records the policy's names are enough for.
func (ts personalTables) recordNames(tables catalog.Tables) (all []recordNames) {
	histories := tables.Histories()
	for _, t := range ts {
		names := recordNames{UUID: t.Layout.Table.UUID, Fields: map[string][][]string{}}
		names.Tables = storekit.Map(t.entries, func(e PersonalEntry) string { return e.Table })
		isNeeded := len(histories[t.id()]) > 1
		for field, columns := range t.fields {
			for _, column := range columns {
				for _, path := range t.Columns.Paths(column.ID) {
					names.Fields[field] = append(names.Fields[field], path)
					if t.Columns.Outermost(column).IsNested() {
						names.Nested = append(names.Nested, strings.ToLower(path[0]))
					}
					isNeeded = isNeeded || !strings.EqualFold(path[0], field)
				}
			}
		}
		slices.Sort(names.Nested)
		if isNeeded || len(names.Nested) > 0 {
			all = append(all, names)
		}
	}
	return all
}

// recordReader tells whose an archived row is.
type recordReader struct {
	entries []PersonalEntry
	// taught has the []recordNames of each value of namesIdentifier that it has seen.
	taught sync.Map
}

// readTaught goes by the names that searches have taught the people.
func (r *recordReader) readTaught(people retention.People, record retention.Record) (retention.RecordHit, error) {
	var all []recordNames
	for _, text := range people.Values(namesIdentifier) {
		cached, _ := r.taught.Load(text)
		names, isCached := cached.([]recordNames)
		if !isCached {
			if err := json.Unmarshal([]byte(text), &names); err != nil {
				return retention.RecordHit{}, fmt.Errorf("the former names of the lake's columns: %w", err)
			}
			r.taught.Store(text, names)
		}
		all = append(all, names...)
	}
	return r.read(people, record, all)
}

// archivedRow is a record's Data.
type archivedRow struct {
	Row map[string]json.RawMessage `json:"row"`
}

func (r *recordReader) read(people retention.People, record retention.Record, all []recordNames) (hit retention.RecordHit, err error) {
	uuid, _, _ := strings.Cut(string(record.ID), "/")
	reading := recordReading{names: storekit.Filter(all, func(n recordNames) bool { return n.UUID == uuid })}
	var cleared []string
	deletes := false
	for _, entry := range r.entries {
		hasName := func(n recordNames) bool { return slices.Contains(n.Tables, entry.Table) }
		if !strings.EqualFold(string(record.Name), tablePrefix+entry.Table) && !slices.ContainsFunc(reading.names, hasName) {
			continue
		}
		if reading.Row == nil {
			if err := json.Unmarshal(record.Data, &reading.archivedRow); err != nil {
				return hit, err
			}
		}
		found := entry.Read(people, reading.values)
		if len(found.By) == 0 {
			continue
		}
		hit.By = append(hit.By, found.By...)
		hit.Learnt = append(hit.Learnt, found.Learnt...)
		deletes = deletes || len(entry.Clear) == 0
		for _, field := range entry.Clear {
			for _, path := range reading.paths(field) {
				cleared = append(cleared, path[0])
			}
		}
	}
	if reading.err != nil || deletes || len(hit.By) == 0 {
		return hit, reading.err
	}
	hit.Cleared, hit.IsClear, err = withNulls(record.Data, cleared)
	return hit, err
}

// recordReading reads the fields of one record.
type recordReading struct {
	archivedRow
	names []recordNames
	err   error
}

func (r *recordReading) paths(field string) (paths [][]string) {
	for _, names := range r.names {
		paths = append(paths, names.Fields[field]...)
	}
	if len(paths) == 0 {
		return [][]string{strings.Split(field, ".")}
	}
	return paths
}

func (r *recordReading) values(field string) (texts []string) {
	for _, path := range r.paths(field) {
		for name, text := range r.Row {
			if strings.EqualFold(name, path[0]) {
				texts = append(texts, r.parse(name, text).At(path[1:])...)
			}
		}
	}
	return texts
}

func (r *recordReading) parse(column string, text json.RawMessage) (value nested.Value) {
	err := value.UnmarshalJSON(text)
	isNested := func(n recordNames) bool { return slices.Contains(n.Nested, strings.ToLower(column)) }
	if value.Text != nil && slices.ContainsFunc(r.names, isNested) {
		value, err = nested.Parse(*value.Text)
	}
	if err != nil {
		r.err = fmt.Errorf("column %q: %w", column, err)
	}
	return value
}

// withNulls keeps the order of a record's columns, and the spelling of the others.
func withNulls(data json.RawMessage, columns []string) (_ json.RawMessage, wasClear bool, err error) {
	var record struct {
		RowID json.RawMessage `json:"row_id"`
		Row   json.RawMessage `json:"row"`
	}
	if err := json.Unmarshal(data, &record); err != nil {
		return nil, false, err
	}
	decoder := json.NewDecoder(bytes.NewReader(record.Row))
	if _, err := decoder.Token(); err != nil {
		return nil, false, err
	}
	var members [][]byte
	wasClear = true
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return nil, false, err
		}
		name := fmt.Sprint(key)
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return nil, false, err
		}
		if slices.ContainsFunc(columns, func(column string) bool { return strings.EqualFold(column, name) }) {
			wasClear = wasClear && string(value) == "null"
			value = json.RawMessage("null")
		}
		members = append(members, fmt.Appendf(parquetfile.AppendString(nil, name), ":%s", value))
	}
	return fmt.Appendf(nil, `{"row_id":%s,"row":{%s}}`, record.RowID, bytes.Join(members, []byte{','})), wasClear, nil
}
