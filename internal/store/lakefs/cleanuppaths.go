package lakefs

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/keeptil/keeptil/internal/store/lakefs/api"
	"github.com/keeptil/keeptil/internal/store/lakefs/history"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/spill"
)

func plannedValue(version uint64) spill.Value { return spill.Value{int64(version)} }
func isSpared(v spill.Value) bool             { return v[1] != 0 }
func spareWins(a, b spill.Value) spill.Value  { return spill.Value{a[0], a[1] | b[1]} }

// eachRemaining visits, in order, the planned paths that are not spared.
func (c *cleanup) eachRemaining(visit func(path string, planned spill.Value) error) error {
	return storekit.Each(c.planned.All(), func(record spill.Record) error {
		if isSpared(record.Value) {
			return nil
		}
		return visit(string(record.Key), record.Value)
	})
}

// spareDiffering spares the remaining paths that a ref does not have as planned, and shows them to visit first.
func (c *cleanup) spareDiffering(ctx context.Context, ref string, visit func(now api.Object) error) (left, spared int, err error) {
	var differing spill.Set
	defer differing.Close()
	cursor := c.repository.Cursor(ref)
	err = c.eachRemaining(func(path string, planned spill.Value) error {
		o, err := cursor.At(ctx, path)
		if err != nil || plannedValue(version(o)) == planned {
			left++
			return err
		}
		spared++
		return errors.Join(visit(o), differing.Add([]byte(path), spill.Value{planned[0], 1}))
	})
	failed := storekit.Each(differing.All(), func(record spill.Record) error { return c.planned.Add(record.Key, record.Value) })
	return left, spared, cmp.Or(failed, err)
}

// spareChanged spares what has been rewritten or removed on the target, whether or not that is committed.
func (c *cleanup) spareChanged(ctx context.Context) (left, spared int, err error) {
	return c.spareDiffering(ctx, c.target, func(api.Object) error { return nil })
}

// build commits the remaining deletions on top of head.
func (c *cleanup) build(ctx context.Context, head string) error {
	if err := c.work.startAt(ctx, head); err != nil {
		return err
	}
	deletes := storekit.Chunker[string]{MaxItems: api.MaxPage, Emit: func(paths []string) error { return c.repository.DeleteObjects(ctx, c.work.name, paths) }}
	err := c.eachRemaining(func(path string, _ spill.Value) error { return deletes.Add(path, 0) })
	err = deletes.Finish(err)
	if err == nil {
		err = c.work.seal(ctx)
	}
	if err != nil {
		return err
	}
	return c.requireOnlyPlanned(ctx, head, c.work.commit)
}

// requireOnlyPlanned checks that one commit differs from another by planned removals alone.
func (c *cleanup) requireOnlyPlanned(ctx context.Context, from, to string) error {
	cursor := c.planned.Cursor()
	return storekit.Each(c.repository.Diff(ctx, from, to), func(change api.Change) error {
		value, planned, err := cursor.Get([]byte(change.Path))
		if err != nil {
			return err
		}
		if change.Type != api.Removed || !planned || isSpared(value) {
			return fmt.Errorf("commit %s has a change that was not planned: %q is %s", to, change.Path, change.Type)
		}
		return nil
	})
}

// putBack looks at what the merge removed, and copies back any object that was rewritten in the last moment.
func (c *cleanup) putBack(ctx context.Context) error {
	merge, err := c.repository.GetCommit(ctx, c.merged)
	if err != nil {
		return err
	}
	before := merge.Mainline()
	if before == c.work.base {
		return nil // nothing was committed meanwhile
	}
	if err := c.requireOnlyPlanned(ctx, before, c.merged); err != nil {
		return err
	}
	lost := 0
	_, _, err = c.spareDiffering(ctx, before, func(o api.Object) error {
		if o.Path == "" { // someone else removed it
			return nil
		}
		lost++
		if lost == 1 {
			if err := c.work.startAt(ctx, c.merged); err != nil {
				return err
			}
		}
		return c.repository.CopyObject(ctx, before, c.work.name, o.Path)
	})
	if lost == 0 {
		return err
	}
	if err == nil {
		err = c.work.seal(ctx)
	}
	if err == nil {
		_, err = c.repository.Merge(ctx, c.work.commit, c.target, api.NewCommit{
			Message: "keeptil: put back objects that were rewritten during a cleanup", Squash: true,
			Metadata: map[string]string{history.RoleKey: "put-back", history.RuleKey: c.rule, history.RunKey: c.work.run},
		})
	}
	race := fmt.Sprintf("%d objects on %s@%s were rewritten with the same content while the cleanup was merged, and it removed them", lost, c.repository.Name, c.target)
	if err != nil {
		return fmt.Errorf("%s; they are in commit %s, and could not be put back: %w", race, before, err)
	}
	return fmt.Errorf("%s; a second commit has put them back", race)
}
