package ducklake

import (
	"context"
	"errors"
	"fmt"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
	"github.com/keeptil/keeptil/internal/store/ducklake/scalar"
	"github.com/keeptil/keeptil/internal/storekit"
)

// textSearch looks for people's values in all of a lake's text.
type textSearch struct {
	*Lake
	people retention.People
	found  func(retention.Mention)
	unread unreadFiles
}

// findText implements retention.Features' FindText.
func (l *Lake) findText(ctx context.Context, run retention.Run, people retention.People, found func(retention.Mention)) (retention.Method, error) {
	method := retention.Method{
		How:         "read the texts of every table's files and inlined rows, in all history, the queued and orphaned files, the statistics and the commit messages",
		NotObserved: []string{"columns of numbers and times", "the definitions of views and macros, comments and tags", "the catalog's free pages"},
	}
	inv, err := l.listStorage(ctx, run)
	if err != nil {
		return method, err
	}
	tables, err := catalog.Get(ctx, l.catalog, catalog.Tx.Tables)
	if err != nil {
		return method, err
	}
	s := &textSearch{Lake: l, people: people, found: found}
	for _, table := range lastNames(tables) {
		if err := s.searchTable(ctx, table); err != nil {
			return method, fmt.Errorf("table %s: %w", table.FullName(), err)
		}
	}
	return method, errors.Join(s.searchLoose(ctx, inv), s.searchCommits(ctx), s.unread.err())
}

func (s *textSearch) note(place string, texts ...string) {
	for _, text := range texts {
		if s.people.MentionedIn(text) {
			s.found(retention.Mention{Place: place, Items: 1})
			return
		}
	}
}

func placeOfColumn(column, of string) string { return "column " + column + " of " + of }

func (s *textSearch) searchTable(ctx context.Context, table catalog.Table) error {
	place := placeOfRows(table.FullName())
	s.note("the names of tables", table.FullName())
	var layout catalog.Layout
	var files []catalog.FileState
	err := s.catalog.Read(ctx, func(tx catalog.Tx) (err error) {
		layout, err = tx.Layout(ctx, table)
		if err != nil {
			return err
		}
		ids, err := tx.FileIDs(ctx, table.ID, -1)
		if err != nil {
			return err
		}
		files, err = tx.FileStates(ctx, table, ids)
		return errors.Join(err, s.searchCatalog(ctx, tx, layout))
	})
	reader := purge.NewTable(layout, s.storage)
	for i := 0; err == nil && i < len(files); i++ {
		s.note("the paths of the files of "+place, unescape(files[i].Path.Text))
		unread := s.searchFile(ctx, reader.Source(files[i]), place)
		if unread != nil && (files[i].End == catalog.Current || !errors.Is(noteMissing(unread), errNoDataFile)) {
			s.addUnread(files[i].Path.Text, unread)
		}
		err = ctx.Err()
	}
	return err
}

func (s *textSearch) addUnread(path string, err error) {
	s.unread.add(unreadError(s.people, path, err))
}

func (s *textSearch) searchFile(ctx context.Context, source *purge.Source, of string) error {
	defer source.Close()
	return source.SearchText(ctx, func(text []byte) bool { return s.people.MentionedIn(string(text)) }, func(column string, rows int64) {
		s.found(retention.Mention{Place: placeOfColumn(column, of), Items: rows})
	})
}

func (s *textSearch) searchCatalog(ctx context.Context, tx catalog.Tx, layout catalog.Layout) error {
	place := placeOfRows(layout.Table.FullName())
	lives := layout.Columns.Lives()
	hasText := func(c catalog.Column) bool {
		return scalar.ClassOf(c.Type) == scalar.Text || c.Type == "uuid" || c.IsNested()
	}
	for _, inlined := range layout.Inlined {
		columns := storekit.Filter(inlined.Columns.TopLevel(), hasText)
		err := tx.EachInlinedRow(ctx, inlined, columns, func(row catalog.InlinedRow) error {
			for i, column := range columns {
				s.note(placeOfColumn(lives[column.ID].Name, place), row.Values[i].String)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	bounds, err := tx.TableBounds(ctx, layout.Table.ID)
	for id, texts := range bounds {
		if hasText(lives[id]) {
			s.note("the statistics of "+placeOfColumn(lives[id].Name, place), texts...)
		}
	}
	return err
}

func (s *textSearch) searchLoose(ctx context.Context, inv *inventory) error {
	const place = "the queued, orphaned and deleted files"
	files, err := inv.listLoose(ctx)
	reader := purge.NewTable(catalog.Layout{}, s.storage).ByNames()
	for _, f := range files.inOrder() {
		s.note("the paths of "+place, unescape(f.place.Key))
		var versions []*blob.Version
		if f.hasRows() {
			versions = f.contents()
		}
		for _, version := range versions {
			unread := s.searchFile(ctx, reader.Loose(f.place, version), place)
			if unread != nil && !hasNothingToRead(unread) {
				s.addUnread(f.place.String(), unread)
			}
		}
	}
	return errors.Join(err, ctx.Err())
}

func (s *textSearch) searchCommits(ctx context.Context) error {
	return s.catalog.Read(ctx, func(tx catalog.Tx) error {
		return tx.EachCommit(ctx, wholeHistory, func(c catalog.Commit) {
			var texts []string
			for _, text := range []*string{c.Author, c.Message, c.ExtraInfo} {
				if text != nil {
					texts = append(texts, *text)
				}
			}
			s.note("the authors and messages of snapshots", texts...)
		})
	})
}
