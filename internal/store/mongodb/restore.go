package mongodb

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// restorable is a record with its document.
type restorable struct {
	retention.Record
	payload
}

// Restore inserts the documents that are absent. request.Into is another database on the same server.
func (s *store) Restore(ctx context.Context, run retention.Run, records []retention.Record, request retention.Restoration) (retention.Restored, error) {
	target, err := s.restoreTarget(ctx, request.Into)
	if err != nil {
		return retention.Restored{}, err
	}
	all, err := readRecords(records)
	if err != nil {
		return retention.Restored{}, err
	}
	inserter := inserter{db: target}
	all, err = inserter.withoutExpiring(ctx, all, request.Until)
	if err != nil {
		return retention.Restored{}, err
	}
	if target.Name() == s.db.Name() {
		err = rememberWithoutUUIDs(ctx, all, request)
	} else {
		err = s.listCopies(ctx, run, target, all, request.Until)
	}
	if err != nil {
		return retention.Restored{}, err
	}
	err = inserter.chunker(ctx).All(storekit.Map(all, func(r restorable) payload { return r.payload }), payload.size)
	if err := inserter.refusal(); err != nil {
		run.Failf("not_restored", "%v", err)
	}
	return inserter.Restored, err
}

// rememberWithoutUUIDs has the records as Export will give them. A restore may create a collection anew, and
// with its new UUID the documents would pass for edited, and be archived again with a fresh keep.
func rememberWithoutUUIDs(ctx context.Context, all []restorable, request retention.Restoration) (err error) {
	records := make([]retention.Record, len(all))
	for i, r := range all {
		records[i] = r.Record
		records[i].Data, err = recordData(r.collection, "", r.document)
		if err != nil {
			return err
		}
	}
	return request.Remember(ctx, records)
}

func (s *store) restoreTarget(ctx context.Context, into string) (database, error) {
	if into == "" || into == s.db.Name() {
		return s.db, nil
	}
	if err := new(databaseName).UnmarshalText([]byte(into)); err != nil {
		return database{}, retention.Usagef("--into: %w", err)
	}
	target := s.db.sibling(databaseName(into))
	managed, err := target.isStore(ctx)
	if err == nil && managed {
		err = retention.Usagef("--into: database %s is a store of keeptil's, whose rules would take the copies for their own; name another", into)
	}
	return target, err
}

func readRecords(records []retention.Record) ([]restorable, error) {
	all := make([]restorable, len(records))
	for i, record := range records {
		var a archived
		jsonErr := json.Unmarshal(record.Data, &a)
		document, err := a.document()
		if err := cmp.Or(jsonErr, err); err != nil {
			return nil, fmt.Errorf("read the record of %s: %w", record.Name, err)
		}
		all[i] = restorable{Record: record, payload: payload{a.Collection, document}}
	}
	return all, nil
}

// withoutExpiring refuses the documents that the server would delete before until, or delete others to make room for.
func (n *inserter) withoutExpiring(ctx context.Context, all []restorable, until time.Time) ([]restorable, error) {
	catalog, err := n.db.catalog(ctx)
	if err != nil {
		return nil, err
	}
	expiriesOf, err := n.db.allExpiries(ctx, catalog)
	if err != nil {
		return nil, err
	}
	var kept []restorable
	for _, r := range all {
		expiries := expiriesOf[r.collection]
		i := slices.IndexFunc(expiries, func(e expiry) bool { return e.mayTake(r.document, until) })
		if i < 0 {
			kept = append(kept, r)
			continue
		}
		why := expiries[i].what + " does not let stay; restore it to a new database with --into"
		if err := n.refuse(ctx, r.collection, r.document, why); err != nil {
			return nil, err
		}
	}
	return kept, nil
}
