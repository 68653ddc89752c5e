package inspect

import (
	"context"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
)

// saltIfUsed returns no salt for a state that was never used, which may be a scratch one that nobody will see again.
func saltIfUsed(ctx context.Context, e *session.Env) (salt audit.Salt, err error) {
	var begun bool
	err = e.State.Read(ctx, func(tx state.Tx) error {
		begun, err = tx.Begun(ctx)
		if err == nil {
			salt, err = tx.Salt(ctx)
		}
		return err
	})
	if err != nil || salt != nil || !begun {
		return salt, err
	}
	err = e.State.Write(ctx, func(tx state.Tx) error {
		salt, err = audit.OpenSalt(ctx, tx)
		return err
	})
	return salt, err
}

// digestSearch looks for the name that a digest stands for. No table of them is kept, since it would be one more copy of the names.
type digestSearch struct {
	inspection
	salt   audit.Salt
	digest string
	// name is empty until it is found.
	name string
}

func (d *digestSearch) try(name string) {
	if d.name == "" && d.salt.Digest(name) == d.digest {
		d.name = name
	}
}

// nameOf tries the names that keeptil can still know, the cheapest first. It returns nothing if none has the digest.
func (in inspection) nameOf(ctx context.Context, salt audit.Salt, digest string) (string, error) {
	d := &digestSearch{inspection: in, salt: salt, digest: digest}
	for _, search := range []func(context.Context) error{d.inHolds, d.inItemLists, d.inStore, d.inArchives} {
		if err := search(ctx); err != nil || d.name != "" {
			return d.name, err
		}
	}
	return "", nil
}

func (d *digestSearch) inHolds(ctx context.Context) error {
	holds, err := d.Holds(ctx)
	if err != nil {
		return err
	}
	for _, hold := range holds {
		if d.salt.Pattern(hold.Match) != d.digest {
			continue
		}
		if !hold.Match.IsLiteral() {
			return retention.Usagef("%s stands for %s, the pattern of hold %s; name one of its items", d.digest, hold.Match, hold.Name)
		}
		d.name = hold.Match.Prefix()
	}
	return nil
}

func (d *digestSearch) inItemLists(ctx context.Context) error {
	return d.State.Read(ctx, func(tx state.Tx) error {
		return audit.EachListed(ctx, tx, retention.StillCurrent, func(r audit.Record) error {
			if d.name != "" || r.Identity != d.Identity || r.Type != audit.Intent {
				return nil
			}
			batch, err := audit.Items(ctx, tx, r)
			for _, item := range batch.Items {
				d.try(string(item.ID))
				d.try(batch.Scope + "/" + string(item.ID))
			}
			return err
		})
	})
}

// inStore tries the items that prove would name today.
func (d *digestSearch) inStore(ctx context.Context) error {
	subjects := obligation.SubjectsIn(d.Policy, d.Config)
	if len(subjects) == 0 {
		return nil
	}
	err := d.observe(ctx, subjects)
	var examples []obligation.Example
	for _, subject := range subjects {
		for _, seen := range subject.Observations {
			examples = append(examples, seen.Examples()...)
		}
	}
	for _, s := range examples {
		d.try(s.Item)
	}
	for _, s := range examples {
		if d.name == "" && s.Keeper.IsReference() && d.salt.Digest(s.Keeper.Name) == d.digest {
			return retention.Usagef("%s stands for %s, which is no item; it keeps %s", d.digest, s.Pin, s.Item)
		}
	}
	return err
}

func (d *digestSearch) inArchives(ctx context.Context) error {
	segments, err := d.segments()
	if err != nil {
		return err
	}
	for i := 0; err == nil && d.name == "" && i < len(segments); i++ {
		_, err = segments[i:i+1].Each(ctx, func(_ archive.Listed, record retention.Record) {
			d.try(string(record.Name))
			d.try(string(record.Parent))
		})
	}
	return err
}
