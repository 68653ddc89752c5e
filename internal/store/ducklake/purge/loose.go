package purge

import (
	"context"
	"database/sql"
	"slices"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// byNames is the id of the name mapping that ByNames makes.
const byNames = 0

// ByNames is the table for files that the catalog does not describe. Tables can share a folder, so a field id
// says nothing there. A field is taken for the column that has had its name.
func (t *Table) ByNames() *Table {
	mapping := []catalog.NameMapping{{ID: -2, Parent: -2}} // a mapping must not be empty
	for _, c := range slices.Backward(t.Columns) {
		entry := catalog.NameMapping{ID: c.ID, Parent: c.Parent, Name: c.Name, Column: c.ID}
		if !slices.Contains(mapping, entry) {
			mapping = append(mapping, entry)
		}
	}
	return NewTable(catalog.Layout{Table: t.Table, Columns: t.Columns, Mappings: map[int64][]catalog.NameMapping{byNames: mapping}}, t.storage)
}

// Loose opens a file of a table that ByNames made. With a version, it reads that and not the current file.
func (t *Table) Loose(place blob.Place, version *blob.Version) *Source {
	s := t.Source(catalog.FileState{
		Readable:   catalog.Readable{Path: catalog.Path{Text: place.String()}, Format: "parquet", Rows: UnknownRows},
		RowIDStart: sql.NullInt64{Valid: true},
		MappingID:  sql.NullInt64{Int64: byNames, Valid: true},
	})
	if version != nil {
		s.fetch = func(ctx context.Context, f catalog.Readable) (content, error) {
			return t.fetchVersion(ctx, f, *version)
		}
	}
	return s
}

func (t *Table) fetchVersion(ctx context.Context, f catalog.Readable, version blob.Version) (content, error) {
	_, bucket, err := t.locate(ctx, f.Path)
	if err != nil {
		return content{}, err
	}
	stored, err := bucket.ReadVersion(ctx, version)
	if err != nil {
		return content{}, err
	}
	file, err := download(stored)
	return content{ReaderAt: file, Closer: file, size: version.Size}, err
}

// DataPath reads, from a delete file, the address of its data file. It is empty if the file has none.
func (s *Source) DataPath(ctx context.Context) (path string, err error) {
	if err := s.Open(ctx); err != nil || s.Rows == 0 || len(s.file.Fields) == 0 || !s.file.Fields[0].IsScalar() {
		return "", err
	}
	err = s.file.RowCursor(s.file.Fields[0]).At(0, func(raw []byte) { path = string(raw) })
	return path, err
}
