package session

import (
	"context"
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// MemoRepairRequest says how far a repair of the memos may go.
type MemoRepairRequest struct {
	// Kinds are all that the program has, since a store that has left the policy keeps its memos.
	Kinds []config.Kind
	// Drop is the operator's word that the memos which cannot be rebuilt may go.
	Drop bool
	// Baselines is the sort of the memos in BaselinesTable. The engine fills it in.
	Baselines retention.MemoSort
}

// DamagedMemo is one that could not be read.
type DamagedMemo struct {
	Scope
	Key retention.ID `json:"key"`
	// Lost is empty for a memo that is rebuilt.
	Lost string `json:"lost,omitempty"`
	retention.Risks
}

// MemoRepairReport lists the damaged memos that there were, and all the doubts that there are now.
type MemoRepairReport struct {
	Rebuilt []DamagedMemo `json:"rebuilt"`
	Dropped []DamagedMemo `json:"dropped"`
	Left    []DamagedMemo `json:"left"`
	Doubts  []Doubt       `json:"doubts"`
}

// memoRepair is one transaction, so that no memo goes without its record and its doubt.
type memoRepair struct {
	*Env
	tx      state.Tx
	request MemoRepairRequest
	report  MemoRepairReport
	// names has the policy's stores by their last identities.
	names map[string]string
}

// RepairDamagedMemos reads every memo that can fail a store, and contacts no store.
func (e *Env) RepairDamagedMemos(ctx context.Context, request MemoRepairRequest) (*MemoRepairReport, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	r := &memoRepair{Env: e, request: request, names: map[string]string{}}
	for _, store := range storekit.Filter(e.Policy.Stores, isSet) {
		identity, err := e.LastIdentity(ctx, store)
		if err != nil {
			return nil, err
		}
		if identity != "" {
			r.names[identity] = store.Name
		}
	}
	err := e.State.Write(ctx, func(tx state.Tx) error {
		r.tx = tx
		return r.all(ctx)
	})
	if err != nil {
		return nil, err
	}
	return &r.report, nil
}

func isSet(store policy.Store) bool { return len(store.Unset) == 0 }

func (r *memoRepair) all(ctx context.Context) error {
	doubts, err := loadDoubts(ctx, r.tx)
	if err != nil {
		return err
	}
	r.report = MemoRepairReport{Rebuilt: []DamagedMemo{}, Dropped: []DamagedMemo{}, Left: []DamagedMemo{}, Doubts: doubts}
	tables, err := r.tx.MemoIdentities(ctx)
	if err != nil {
		return err
	}
	for _, table := range tables {
		sorts, scope := r.sortsUnder(table, r.request)
		scope.Store = r.names[scope.Identity]
		for _, sort := range sorts {
			if err := r.oneSort(ctx, table, scope, sort); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *memoRepair) oneSort(ctx context.Context, table string, scope Scope, sort retention.MemoSort) error {
	memos, err := r.tx.LoadMemos(ctx, table, sort.Prefix)
	for _, key := range slices.Sorted(maps.Keys(memos)) {
		if err == nil && !sort.IsReadable(memos[key]) {
			err = r.oneMemo(ctx, table, DamagedMemo{Scope: scope, Key: retention.ID(key)}, sort)
		}
	}
	return err
}

func (r *memoRepair) oneMemo(ctx context.Context, table string, memo DamagedMemo, sort retention.MemoSort) error {
	var text string
	if sort.Rebuild != nil {
		text = sort.Rebuild(string(memo.Key))
	}
	// The rest of a key can name an item, which the log must not.
	record := audit.Record{Type: audit.Repair, Store: memo.Store, Identity: memo.Identity, Facts: map[string]string{"memos": table, "prefix": sort.Prefix}}
	if text != "" && sort.IsReadable(text) || text == "" && sort.Lost == "" {
		record.Reason = "a damaged memo is rebuilt"
		r.report.Rebuilt = append(r.report.Rebuilt, memo)
		return r.replace(ctx, table, memo, text, record)
	}
	memo.Lost = sort.Lost
	memo.Risks = sort.Risks
	if text != "" { // its key is damaged too, and so nothing is known of it
		memo.Lost = "what it told of"
		memo.Risks = retention.Risks{Deletion: true, Erasure: true}
	}
	if !r.request.Drop {
		r.report.Left = append(r.report.Left, memo)
		return nil
	}
	doubt := r.doubtFor(memo)
	if err := r.tx.SaveMemo(ctx, doubtMemos, doubt.ID, string(storekit.Encode(doubt))); err != nil {
		return err
	}
	record.Reason = "a damaged memo was dropped, which knew " + memo.Lost
	record.Facts["doubt"] = doubt.ID
	r.report.Dropped = append(r.report.Dropped, memo)
	return r.replace(ctx, table, memo, "", record)
}

// doubtFor lets the memos of one sort and scope share a doubt.
func (r *memoRepair) doubtFor(memo DamagedMemo) Doubt {
	for _, d := range r.report.Doubts {
		if d.Scope == memo.Scope && d.Lost == memo.Lost && d.Risks == memo.Risks {
			return d
		}
	}
	doubt := Doubt{ID: r.NewID(), Scope: memo.Scope, Lost: memo.Lost, Risks: memo.Risks}
	r.report.Doubts = append(r.report.Doubts, doubt)
	return doubt
}

func (r *memoRepair) replace(ctx context.Context, table string, memo DamagedMemo, text string, record audit.Record) error {
	if _, err := r.Append(ctx, r.tx, record, nil); err != nil {
		return err
	}
	return r.tx.SaveMemo(ctx, table, string(memo.Key), text)
}
