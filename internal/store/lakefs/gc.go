package lakefs

import (
	"context"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/spill"
	"github.com/keeptil/keeptil/internal/storekit/sweep"
)

// gcStage names the stage and its one rule.
const gcStage = "gc"

// gc is the stage that deletes files from storage.
type gc struct{ *store }

func (s gc) Info() retention.StageInfo {
	info := retention.StageInfo{Name: gcStage}
	rule := s.config.GC
	if rule != nil {
		info.Rules = []retention.Rule{{Name: gcStage, Action: retention.Delete, Summary: rule.summary(), Limits: rule.Limits}}
	}
	return info
}

func (s gc) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	return s.scanMarks(ctx, run, func(m *mark) error {
		files, err := s.newListing(m.repository, m.namespace)
		defer files.close()
		if err == nil {
			err = m.buildFor(ctx, files)
		}
		if err != nil {
			return err
		}
		m.advise(ctx, files.nested)
		return m.selectFiles(ctx, files, m.watermarks(), emit)
	})
}

// scanMarks gives work an empty mark for each repository that gc covers.
func (s *store) scanMarks(ctx context.Context, run retention.Run, work func(*mark) error) error {
	return s.scanEach(run, gcStage, func(r *repository) error {
		if !s.config.GC.covers(r.Name) {
			return nil
		}
		m, err := s.newMark(ctx, run, r)
		if err != nil {
			return err
		}
		defer m.close()
		return work(m)
	})
}

func (s *store) newMark(ctx context.Context, run retention.Run, r *repository) (*mark, error) {
	if r.periods.negative() {
		return nil, repositoryErrorf("its GC rules have a negative number of days (%s)", describeRules(r.periods.own))
	}
	ns, err := s.config.Storage.open(ctx, r.Namespace)
	if err != nil {
		return nil, err
	}
	return s.markIn(run, r, ns), nil
}

func (s *store) markIn(run retention.Run, r *repository, ns *namespace) *mark {
	minimums := r.minimums(run)
	return &mark{
		repository: r, namespace: ns, run: run, holds: r.holdsAmong(run.Holds), minimums: minimums, reasons: reasonsOf(minimums), references: s.references,
		claims: spill.Set{Combine: combineClaims}, pins: map[string]pin{}, listed: map[string]bool{}, read: map[string]reach{},
	}
}

// selectFiles emits the listed files that the mark does not keep, and then the watermarks.
func (m *mark) selectFiles(ctx context.Context, files *listing, watermarks map[string]string, emit retention.Emit) error {
	at := m.location("")
	at.Namespace, at.DumpFile = m.Namespace, m.namespace.dumpFile
	batcher := storekit.Batcher{
		Batch: retention.Batch{Rule: gcStage, Scope: m.Name, Data: storekit.Encode(at), Facts: map[string]string{"repository": m.Name}},
		Size:  batchSize, Emit: emit,
	}
	batcher.Batch = m.namespace.versioning(ctx).Mark(batcher.Batch)
	forecast, claims := newForecast(m), m.claims.Cursor()
	err := files.each(func(record spill.Record) error {
		value, _, err := claims.Get(record.Key)
		if err != nil {
			return err
		}
		batcher.Batch.Covered++
		c, file := unpack(value), listedFile(record)
		item, selected := m.decide(file, c)
		forecast.count(file, c, item, selected)
		if !selected {
			return nil
		}
		return batcher.Add(item)
	})
	if err != nil {
		return err
	}
	forecast.report()
	return batcher.FlushWith(watermarks)
}

// decide returns the item for a file, and whether it is unused, past its grace, and waits for no search.
func (m *mark) decide(file blob.Object, c claim) (item retention.Item, selected bool) {
	if c.is(live) {
		return item, false
	}
	item = sweep.Item(retention.ID(file.Key), file)
	var byName retention.Hold
	var neighbour string
	var named, doubt bool
	if m.holds.Len() > 0 && !c.is(committed) {
		byName, named = m.holds.Covering(fileNames(m.Name, file.Key, item.Time)...)
		neighbour, doubt = m.holds.mayCover(item.Time)
	}
	switch {
	case c.hold > surelyHeld:
		item = item.Hold(m.holds.All()[c.hold-surelyHeld-1].Name)
	case named:
		item = item.Hold(byName.Name)
	case c.hold > 0:
		item = item.Block(perhapsHeld(m.holds.All()[c.hold-1].Name))
	case c.is(referenced):
		item = item.Block("repository " + strings.Join(m.referrers, " or ") + " has it by its full address")
	case c.minimum > 0:
		item = item.Block(m.reasons[c.minimum-1])
	case foreignName([]byte(file.Key)):
		item = item.Block("lakeFS did not name this file, so it may be an import's or someone else's")
	case item.Time.IsZero():
		item = item.Block(sweep.Undated.Name)
	case doubt:
		item = item.Block("it was never committed, so it cannot be told from what hold " + neighbour + " covers")
	case !c.is(committed) && m.periods.policy.graceIsShort() && m.run.Now.Sub(file.Modified) < linkWindow:
		item = item.Block("it may be an upload in progress, which lakeFS gives 24 hours")
	}
	return item, !file.Modified.After(m.periods.policy.grace().Before(m.run.Now)) && !m.waits(file, c)
}

// Look asks the storage, since lakeFS goes on listing an object whose file is gone.
func (s gc) Look(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	_, at, err := s.locate(batch)
	if err != nil {
		return batch, err
	}
	ns, err := s.config.Storage.open(ctx, at.Namespace)
	if err != nil {
		return batch, err
	}
	defer ns.close()
	left, err := ns.files().Look(ctx, batch)
	if err != nil {
		return batch, err
	}
	ns.dumpFile = at.DumpFile
	return left, ns.requireDumpFile(ctx) // or an unmounted disk would pass for an empty one
}
