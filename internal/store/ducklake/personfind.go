package ducklake

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit"
)

// maxUnreadNamed bounds the files that one error names.
const maxUnreadNamed = 3

// unreadFiles gathers the files that could not be searched. They do not stop the search of the others.
type unreadFiles struct {
	named []error
	count int
}

func (u *unreadFiles) add(err error) {
	u.count++
	if len(u.named) < maxUnreadNamed {
		u.named = append(u.named, err)
	}
}

func (u *unreadFiles) err() error {
	if u.count > len(u.named) {
		return errors.Join(append(u.named, fmt.Errorf("nor can %d more files", u.count-len(u.named)))...)
	}
	return errors.Join(u.named...)
}

// findPeople implements retention.Features' Find. It lists storage, reads the tables and then the queue, which is the order in which a file passes through them.
func (l *Lake) findPeople(ctx context.Context, run retention.Run, search retention.Search, found func(retention.Hit) error) (retention.Searched, error) {
	searched, err := l.searched(ctx)
	if err := errors.Join(err, l.catalog.CheckFormat()); err != nil {
		return searched, err
	}
	inv, err := l.listStorage(ctx, run)
	if err != nil {
		return searched, err
	}
	s, err := l.newPersonSearch(ctx, run, search)
	if err != nil {
		return searched, err
	}
	searched.NotObserved = append(searched.NotObserved, s.tables.unsearchable()...)
	var unread unreadFiles
	for _, table := range s.tables {
		_, err := s.searchTable(ctx, table.id(), nil, tableVisitor{
			row:        func(row personRow) error { return found(row.Hit) },
			statistics: found,
			unread:     func(f catalog.FileState, err error) { unread.add(unreadError(s.people.People, f.Path.Text, err)) },
		})
		if err != nil {
			return searched, fmt.Errorf("table %s: %w", table.name(), err)
		}
	}
	if err := s.findLoose(ctx, inv, found, &unread); err != nil {
		return searched, err
	}
	return searched, errors.Join(s.findInCatalog(ctx, found), s.unfit, unread.err(), l.checkFormerDataPaths(ctx, run))
}

func (s *personSearch) findLoose(ctx context.Context, inv *inventory, found func(retention.Hit) error, unread *unreadFiles) error {
	loose, err := s.newLooseSearch(ctx, inv)
	if err != nil {
		return err
	}
	files, err := inv.listLoose(ctx)
	if err != nil {
		return err
	}
	err = loose.search(ctx, files.inOrder(), func(result looseResult) error {
		if result.unread != nil {
			unread.add(unreadError(s.people.People, result.file.place.String(), result.unread))
		}
		for _, hit := range result.hits {
			if err := found(hit); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return loose.searchFolders(ctx, func(_ blob.Tree, hit retention.Hit) error { return found(hit) })
}

// findInCatalog reports what is everybody's: the former names that their archived rows can have, and free pages, of which nothing tells whose they are.
func (s *personSearch) findInCatalog(ctx context.Context, found func(retention.Hit) error) error {
	if s.withData {
		return nil
	}
	var everybody retention.Whose
	for _, person := range s.people.All() {
		everybody.By = append(everybody.By, retention.PersonValue{Person: person.ID})
	}
	names := s.tables.recordNames(s.history.tables)
	if len(names) > 0 {
		hit := retention.Hit{Finding: retention.Finding{Standing: retention.Gone}, Whose: everybody, Place: placeFreePages}
		hit.Learnt = []retention.Who{{Identifier: namesIdentifier, Value: string(storekit.Encode(names))}}
		if err := found(hit); err != nil {
			return err
		}
	}
	record, err := catalog.Get(ctx, s.lake.catalog, catalog.Tx.ScrubRecord)
	if err != nil || record.Erasures == record.Scrubbed {
		return err
	}
	return found(retention.Hit{Finding: retention.Finding{Standing: retention.Unreferenced}, Whose: everybody, Place: placeFreePages})
}

// checkFormerDataPaths fails while the lake has files that no search reaches.
func (l *Lake) checkFormerDataPaths(ctx context.Context, run retention.Run) error {
	former, _, err := l.lookAtFormerDataPaths(ctx, run)
	if err == nil && len(former) > 0 {
		err = fmt.Errorf("the former data path %s may still have the lake's files, and is not searched; empty it, or run `keeptil store retire`", former[0].Names.Own().Text)
	}
	return err
}

func (l *Lake) searched(ctx context.Context) (searched retention.Searched, err error) {
	for _, entry := range l.config.Personal {
		searched.Places = append(searched.Places, placeOfRows(entry.Table), placeOfHistory(entry.Table), placeOfFiles(entry.Table), placeOfTraces(entry.Table))
	}
	searched.Places = append(searched.Places, placeFreePages)
	searched.Stays = []string{"Snapshots stay, with their times, authors and messages, and so do the definitions of views."}
	encrypted, _ := l.options.Global("encrypted")
	if encrypted == "true" {
		searched.Stays = append(searched.Stays, "An encrypted file that had left the catalog stays until the lake's rules delete it. Its key is gone.")
	}
	searched.NotObserved = []string{
		"backups and replicas", "disk blocks that the file system has freed", "the files of tables that the catalog and keeptil have forgotten",
	}
	if !l.storage.root.IsLocal() {
		searched.NotObserved = append(searched.NotObserved, "empty partition folders, in a bucket that has real folders")
	}
	if l.catalog.Address.File != "" {
		return searched, nil
	}
	record, err := catalog.Get(ctx, l.catalog, catalog.Tx.ScrubRecord)
	searched.NotObserved = slices.Concat(searched.NotObserved, unscrubbedTables(record), []string{"the catalog server's logs and its planner's statistics"})
	return searched, err
}

// unsearchable names the earlier tables that lack a column by which the policy finds people.
func (ts personalTables) unsearchable() (phrases []string) {
	for _, t := range ts {
		for _, entry := range t.entries {
			for _, field := range entry.Find {
				if len(t.fields[field]) == 0 {
					phrases = append(phrases, fmt.Sprintf("an earlier table %s, by the column %s, which it never had", entry.Table, field))
				}
			}
		}
	}
	slices.Sort(phrases)
	return slices.Compact(phrases)
}
