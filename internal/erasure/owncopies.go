package erasure

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"net/url"
	"slices"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// ownCopies are the item lists and plans that mention somebody. A list is signed whole, so it can only go whole.
// That loses the names of its other items, and none of their data.
type ownCopies struct {
	lists []int64
	plans []string
	// counts and inUse are by request. inUse is set where a batch that is under way, or not settled, still needs its list.
	counts map[string]int64
	inUse  map[string]bool
}

func peopleOf(e *session.Env, requests []state.Request) retention.People {
	return retention.NewPeople(e.Policy.Erasure.IgnoreCase, storekit.Map(requests, state.Request.Person)...)
}

func findOwnCopies(ctx context.Context, e *session.Env, requests []state.Request) (*ownCopies, error) {
	copies := &ownCopies{counts: map[string]int64{}, inUse: map[string]bool{}}
	if len(requests) == 0 {
		return copies, nil
	}
	people := peopleOf(e, requests)
	var plans []string
	err := e.State.Read(ctx, func(tx state.Tx) (err error) {
		plans, err = tx.Plans(ctx)
		if err != nil {
			return err
		}
		return copies.findLists(ctx, tx, people)
	})
	if err != nil {
		return nil, err
	}
	for _, id := range plans {
		var plan bytes.Buffer
		err := e.State.ReadPlan(ctx, id, &plan)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if copies.count(mentionedInPlan(people, plan.Bytes())) {
			copies.plans = append(copies.plans, id)
		}
	}
	return copies, nil
}

func (c *ownCopies) findLists(ctx context.Context, tx state.Tx, people retention.People) error {
	open, err := tx.AllOpenIntents(ctx)
	if err != nil {
		return err
	}
	var listed []audit.Record
	err = audit.EachListed(ctx, tx, retention.StillCurrent, func(r audit.Record) error {
		listed = append(listed, r)
		return nil
	})
	if err != nil {
		return err
	}
	for _, r := range listed {
		batch, err := audit.Items(ctx, tx, r)
		if err != nil {
			return err
		}
		mentioned := map[string]bool{}
		noteMentions(mentioned, people, batch)
		if slices.Contains(open, r.Seq) {
			for name := range mentioned {
				c.inUse[name] = true
			}
		} else if c.count(mentioned) {
			c.lists = append(c.lists, r.Seq)
		}
	}
	return nil
}

// count reports whether anybody is mentioned.
func (c *ownCopies) count(mentioned map[string]bool) bool {
	for name := range mentioned {
		c.counts[name]++
	}
	return len(mentioned) > 0
}

// mentionedInPlan reads each line as a batch. A plan that erases is everybody's, since the keys of their rows need have no identifier in them.
func mentionedInPlan(people retention.People, plan []byte) map[string]bool {
	mentioned := map[string]bool{}
	for line := range bytes.Lines(plan) {
		batch, err := retention.DecodeBatch(line)
		if err != nil || batch.Rule == "" {
			noteText(mentioned, people, string(line))
			continue
		}
		noteMentions(mentioned, people, batch)
		if retention.IsLineOf(batch.Rule, retention.ErasureRule) && len(batch.Items) > 0 {
			for _, person := range people.All() {
				mentioned[person.ID] = true
			}
		}
	}
	return mentioned
}

func noteMentions(mentioned map[string]bool, people retention.People, batch retention.Batch) {
	noteText(mentioned, people, batch.Scope)
	noteText(mentioned, people, string(batch.Data))
	for _, value := range batch.Watermarks {
		noteText(mentioned, people, value)
	}
	for _, item := range batch.Items {
		for _, text := range []string{string(item.ID), item.Reason, string(item.Data)} {
			noteText(mentioned, people, text)
		}
	}
}

func noteText(mentioned map[string]bool, people retention.People, text string) {
	// A folder's name can have a value in an escaped form, as in email=a%40example.com.
	plain, err := url.PathUnescape(text)
	if err == nil && plain != text {
		text += " " + plain
	}
	for _, one := range people.Mentioned(text) {
		mentioned[one.Person] = true
	}
}

func (c *ownCopies) drop(ctx context.Context, tx state.Tx) error {
	for _, seq := range c.lists {
		if err := tx.DropItemList(ctx, seq); err != nil {
			return err
		}
	}
	for _, id := range c.plans {
		if err := tx.DropPlan(ctx, id); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// forgetInMemos lets each kind take some persons out of what it remembers.
func forgetInMemos(ctx context.Context, e *session.Env, requests []state.Request) error {
	if len(requests) == 0 {
		return nil
	}
	persons := storekit.Map(requests, state.Request.Person)
	for _, store := range e.Policy.Stores {
		if store.Personal == nil || store.Personal.Forget == nil {
			continue
		}
		memos := e.State.Memos(searchOf(&requests[0], store.Name).Identity)
		if err := store.Personal.Forget(ctx, memos, e.PeopleIn(store.Name, persons)); err != nil {
			return err
		}
	}
	return forgetServed(ctx, e, e.PeopleIn("", persons))
}
