package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/overlap"
	"github.com/keeptil/keeptil/internal/retention"
)

// connections is how many operations run at once. The server gives each only one core.
const connections = 3

// inShares works on a list in one operation's worth at a time, and returns the results in order. One share's failure stops no other.
func inShares[T, R any](list []T, work func(share []T) (R, error)) ([]R, error) {
	shares := slices.Collect(slices.Chunk(list, documentsAtOnce))
	results := make([]R, len(shares))
	failures := make([]error, len(shares))
	_ = overlap.Each(len(shares), connections, func(i int) error { // all the errors count, since any may be a delete that got no answer
		results[i], failures[i] = work(shares[i])
		return nil
	})
	return results, errors.Join(slices.CompactFunc(failures, sameText)...)
}

func sameText(a, b error) bool { return fmt.Sprint(a) == fmt.Sprint(b) }

// recheck is reread in shares.
func (rd *reader) recheck(ctx context.Context, batch retention.Batch) (units []*unit, _ retention.Batch, _ error) {
	type found struct {
		units []*unit
		batch retention.Batch
	}
	shares, err := inShares(batch.Items, func(share []retention.Item) (f found, err error) {
		f.units, f.batch, err = rd.reread(ctx, batch.With(share), nil)
		return f, err
	})
	units = slices.Concat(mapped(shares, func(f found) []*unit { return f.units })...)
	items := slices.Concat(mapped(shares, func(f found) []retention.Item { return f.batch.Items })...)
	return units, batch.With(items), err
}
