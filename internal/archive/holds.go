package archive

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// CheckHolds marks a segment's item as held if a hold covers any of its records, and as blocked if that cannot be told.
func (l Listed) CheckHolds(ctx context.Context, item retention.Item, holds retention.Holds) (retention.Item, error) {
	a := l.Archive
	m := l.Manifest
	relevant := holds.Where(func(hold retention.Hold) bool { return m == nil || m.mayHave(hold.From, hold.To) })
	if relevant.Len() == 0 || l.File == "" {
		return item, nil
	}
	errHeld := errors.New("held")
	visit := func(record retention.Record) error {
		hold, held := relevant.Covering(record.Names()...)
		if !held {
			return nil
		}
		item = item.Hold(hold.Name)
		return errHeld
	}
	var err error
	if m != nil {
		err = a.Read(ctx, *m, visit)
	} else {
		err = a.readUnfinished(ctx, l.Entry, visit)
	}
	_, damaged := errors.AsType[DamageError](err)
	switch {
	case errors.Is(err, errHeld):
		return item, nil
	case errors.Is(err, ErrNoKey):
		return item.Block("it is encrypted and there is no key, so hold " + relevant.All()[0].Name + " may cover it"), nil
	case damaged:
		return item.Block("it cannot be read, so hold " + relevant.All()[0].Name + " may cover it"), nil
	}
	return item, err
}

func (a *Archive) readUnfinished(ctx context.Context, entry Entry, visit func(retention.Record) error) error {
	file, err := a.Bucket.Read(ctx, a.key(entry.File))
	if err != nil {
		return a.failed(err)
	}
	defer file.Close()
	return a.decode(entry.Segment, strings.HasSuffix(entry.File, encryptedEnding), file, visit)
}

func matches(pattern retention.Glob, record retention.Record) bool {
	return slices.ContainsFunc(record.Names(), func(name retention.Name) bool { return pattern.Match(name.Text) })
}

// Each reads a finished segment, and visits its records.
func (l Listed) Each(ctx context.Context, visit func(retention.Record)) error {
	if l.Damage != nil {
		return *l.Damage
	}
	return l.Archive.Read(ctx, *l.Manifest, func(record retention.Record) error {
		visit(record)
		return nil
	})
}
