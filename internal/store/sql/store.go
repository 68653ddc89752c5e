package sql

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

// store is an open database.
type store struct {
	*Config
	db      *sqlrows.DB
	catalog *sqlrows.Catalog
	rules   []*rule
	entries map[*sqlrows.Relation][]*personalEntry
	// read has the fields that the rules and the entries need of a table's rows.
	read map[*sqlrows.Relation][]*sqlrows.Field
	// links are those of all the rules. A hold on a row reaches all the rows that they tie to it.
	links []*sqlrows.ForeignKey
	// misfit says which rules and entries do not fit the database. One rule can keep another's rows, so then none decides anything.
	misfit error
}

func (c *Config) Open(ctx context.Context, access retention.Access) (retention.Store, error) {
	s, err := c.open(ctx, access.Write)
	if err != nil {
		return nil, err
	}
	for _, peer := range access.Peers {
		if other, isSet := peer.Config.(*Config); isSet && other != c && other.Location() == c.Location() {
			s.addLinksOf(other)
		}
	}
	return s, nil
}

// addLinksOf is for another store on the same database. The two share their holds, so both must know whose children a row is.
func (s *store) addLinksOf(other *Config) {
	for _, keys := range other.Tables {
		tables, err := s.find(append([]sqlrows.TableName{keys.Table}, keys.Children...))
		if err != nil {
			continue // that store fails for it
		}
		links, _ := sqlrows.Links(tables[0], tables[1:]) // and for this
		s.links = storekit.Union(s.links, storekit.Filter(links, (*sqlrows.ForeignKey).HasKeys)...)
	}
}

func (c *Config) open(ctx context.Context, write bool) (s *store, err error) {
	s = &store{Config: c, entries: map[*sqlrows.Relation][]*personalEntry{}, read: map[*sqlrows.Relation][]*sqlrows.Field{}}
	if c.URL.File != "" {
		s.db, err = sqlrows.OpenFile(ctx, c.URL.File, sqlrows.FileOptions{Write: write, LockTimeout: c.LockTimeout.Fixed, Owner: "the application"})
	} else {
		s.db, err = sqlrows.OpenServer(ctx, c.URL.URL, c.LockTimeout.Fixed)
	}
	if err != nil {
		return nil, err
	}
	s.catalog, err = s.db.ReadCatalog(ctx)
	if err != nil {
		return nil, errors.Join(err, s.db.Close())
	}
	for _, keys := range c.Tables {
		r, err := s.bind(ctx, keys)
		if err != nil {
			s.misfit = errors.Join(s.misfit, fmt.Errorf("rule %s: %w", keys.Name, err))
			continue
		}
		r.slot = s.addFields(r.table, r.time.Field, sqlrows.Test(r.selects))
		s.rules = append(s.rules, r)
		s.links = storekit.Union(s.links, storekit.Filter(r.links, (*sqlrows.ForeignKey).HasKeys)...)
	}
	for i, keys := range c.Personal {
		if err := s.bindPersonal(keys); err != nil {
			s.misfit = errors.Join(s.misfit, fmt.Errorf("personal.%d: %w", i, err))
		}
	}
	return s, nil
}

func (s *store) Close() error { return s.db.Close() }

func (s *store) Describe(ctx context.Context) (d retention.Description, err error) {
	d.Resolved = map[string]string{}
	for _, r := range s.rules { // the connection's search path can choose the table
		d.Resolved[r.Name+".table"] = r.table.String()
	}
	if s.URL.File != "" {
		d.Identity, err = filepath.EvalSymlinks(s.URL.File)
		return d, err
	}
	d.Identity, err = s.db.Identity(ctx)
	if err == nil {
		d.Now, err = s.db.Now(ctx)
	}
	return d, err
}

func (s *store) Stages() []retention.Stage { return []retention.Stage{erasure{s}, stage{s}} }

func (s *store) Features() retention.Features {
	return retention.Features{
		CheckHold: s.checkHold, Pins: s.pins, Enforce: s.enforce, Lift: s.db.Unmark, Markers: s.db.Markers, NameRecords: s.nameRecords,
		CopiesHeld: true, Bypass: "the application, a trigger or a cascade",
		Diagnose:    func(context.Context, retention.Run) error { return s.misfit },
		StoredNames: s.storedNames, Lifetimes: s.lifetimes, Trace: s.trace, Restore: s.restore, Find: s.findPeople, FindText: s.findText,
	}
}

// stage has all the rules, in the policy's order.
type stage struct{ *store }

func (s stage) Info() retention.StageInfo {
	info := retention.StageInfo{Name: "rows", Names: storekit.NamedByID}
	for _, r := range s.rules {
		info.Rules = append(info.Rules, r.lines()...)
	}
	return info
}
