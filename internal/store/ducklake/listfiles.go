package ducklake

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// ListedFile is a data file with its delete file.
type ListedFile struct {
	Schema           string  `json:"schema_name"`
	Table            string  `json:"table_name"`
	Path             string  `json:"data_file"`
	Bytes            int64   `json:"data_file_size_bytes"`
	FooterSize       *int64  `json:"data_file_footer_size"`
	DeletePath       *string `json:"delete_file"`
	DeleteBytes      *int64  `json:"delete_file_size_bytes"`
	DeleteFooterSize *int64  `json:"delete_file_footer_size"`
}

// Moment picks a snapshot: by Version, else the last one by Time, else the newest.
type Moment struct {
	Version *int64
	Time    time.Time
}

func (m Moment) pick(snapshots []catalog.Snapshot) (int64, error) {
	for _, s := range slices.Backward(snapshots) {
		if m.Version != nil && s.ID == *m.Version || m.Version == nil && (m.Time.IsZero() || !s.Time.After(m.Time)) {
			return s.ID, nil
		}
	}
	if m.Version != nil {
		return 0, retention.Usagef("there is no snapshot %d", *m.Version)
	}
	return 0, retention.Usagef("the lake has no snapshot from %s or before", retention.FormatTime(m.Time))
}

// ListFiles lists the files of one table in a snapshot, or of all.
func (l *Lake) ListFiles(ctx context.Context, schema, table string, at Moment) (listed []ListedFile, err error) {
	err = l.catalog.Read(ctx, func(tx catalog.Tx) error {
		snapshots, err := tx.Snapshots(ctx)
		if err != nil {
			return err
		}
		snapshot, err := at.pick(snapshots)
		if err != nil {
			return err
		}
		tables, err := tx.Tables(ctx)
		tables = tables.At(snapshot)
		if err == nil && table != "" {
			var found catalog.Table
			found, err = findTable(tables, schema, table)
			tables = catalog.Tables{found}
		}
		for _, t := range tables {
			if err == nil && (schema == "" || strings.EqualFold(t.Schema, schema)) {
				var files []ListedFile
				files, err = l.listTable(ctx, tx, t, snapshot)
				listed = append(listed, files...)
			}
		}
		return err
	})
	return listed, err
}

func (l *Lake) listTable(ctx context.Context, tx catalog.Tx, table catalog.Table, snapshot int64) (listed []ListedFile, err error) {
	address := func(f catalog.File) string {
		place, err := l.storage.locate(f.Path)
		if err != nil {
			return blob.WithoutCredentials(f.Path.Text)
		}
		return l.Shorten(place.String())
	}
	row := map[int64]int{}
	for _, kind := range catalog.FileKinds {
		files, err := tx.FilesAt(ctx, table, kind, snapshot)
		if err != nil {
			return nil, err
		}
		for _, f := range files {
			i, known := row[f.DataFileID]
			if kind == catalog.DataFile {
				row[f.ID] = len(listed)
				listed = append(listed, ListedFile{Schema: table.Schema, Table: table.Name, Path: address(f), Bytes: f.Size, FooterSize: f.FooterSize})
			} else if known {
				listed[i].DeletePath, listed[i].DeleteBytes, listed[i].DeleteFooterSize = new(address(f)), &f.Size, f.FooterSize
			}
		}
	}
	return listed, nil
}

// Shorten spells an address as DuckDB would: from the working directory, where the lake's data path is relative and that leads to it.
func (l *Lake) Shorten(address string) string {
	if dir, err := os.Getwd(); err == nil && l.storage.guessed {
		return strings.TrimPrefix(address, l.storage.Canonical(l.storage.root.At(dir+"/")).Key)
	}
	return address
}
