package mongodb

import (
	"context"
	"errors"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// inHalves works on a long list over two connections at once, since the server gives each only one core. A short list is all in half 0.
func inHalves[T any](list []T, work func(i int, half []T) error) error {
	middle := len(list) / 2
	if middle < documentsPerBatch/4 {
		return work(0, list)
	}
	second := make(chan error)
	go func() { second <- work(1, list[middle:]) }()
	return errors.Join(work(0, list[:middle]), <-second)
}

// recheck is reread in halves, for documents that are judged each by itself.
func (j *judge) recheck(ctx context.Context, batch retention.Batch) ([]*unit, retention.Batch, error) {
	if len(j.rule.links()) > 0 {
		return j.reread(ctx, batch, nil)
	}
	var units [2][]*unit
	var checked [2]retention.Batch
	err := inHalves(batch.Items, func(i int, half []retention.Item) (err error) {
		units[i], checked[i], err = j.reread(ctx, batch.With(half), nil)
		return err
	})
	return slices.Concat(units[0], units[1]), batch.With(slices.Concat(checked[0].Items, checked[1].Items)), err
}
