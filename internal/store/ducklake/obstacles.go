package ducklake

import (
	"context"
	"errors"
	"slices"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/store/ducklake/parquetfile"
	"github.com/keeptil/keeptil/internal/store/ducklake/purge"
	"github.com/keeptil/keeptil/internal/storekit"
)

// footersAtOnce hides the wait for a bucket's answers.
const footersAtOnce = 16

// obstacleTo says why a file cannot be rewritten, as far as its footer tells.
func (l *Lake) obstacleTo(ctx context.Context, files *purge.Table, f catalog.FileState) error {
	if _, err := l.storage.locate(f.Path); err != nil {
		return err
	}
	l.readFooters(ctx, files, f)
	return l.footerFaults[f.ID]
}

// readFooters lets obstacleTo answer for many files at once. A file never changes, so each footer is read only once.
func (l *Lake) readFooters(ctx context.Context, files *purge.Table, states ...catalog.FileState) {
	states = storekit.Filter(states, func(f catalog.FileState) bool {
		_, isKnown := l.footerFaults[f.ID]
		return !isKnown
	})
	results := make([]error, len(states))
	_ = overlap.Each(len(states), footersAtOnce, func(i int) error { // each result is its own error
		results[i] = files.CheckFooter(ctx, states[i])
		return nil
	})
	if l.footerFaults == nil {
		l.footerFaults = map[int64]error{}
	}
	for i, err := range results {
		if !errors.Is(err, parquetfile.ErrUnsupported) && !errors.Is(err, parquetfile.ErrNoKey) {
			err = nil // any other fault is a failure, which the run reports
		}
		l.footerFaults[states[i].ID] = err
	}
}

// toRewrite are the files that have some remains of a sort, and rows that stay.
func (t *erasableTable) toRewrite(isOfSort func(remains) bool) (states []catalog.FileState) {
	for _, f := range t.files {
		if slices.ContainsFunc(f.all(), isOfSort) && !t.goesWhole(f) {
			states = append(states, f.FileState)
		}
	}
	return states
}
