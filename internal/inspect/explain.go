package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// Story is all that is known of one item.
type Story struct {
	Store string       `json:"store"`
	Item  retention.ID `json:"item"`
	// Digest stands for the item in evidence, in webhooks and in the audit log. A state that was never used gives none.
	Digest string `json:"digest,omitempty"`
	Explanation
	// History is what keeptil did to it, oldest first. It reaches back no further than ListsSince, where item lists have expired.
	History    []Event   `json:"history"`
	ListsSince time.Time `json:"history_since,omitzero"`
	Archived   []Copy    `json:"archived"`
}

// Explain says why an item is still in a store, or when and why it went. It changes no store.
// The item can be given by its digest.
func Explain(ctx context.Context, e *engine.Engine, store policy.Store, name string) (*Story, error) {
	if name == "" {
		return nil, retention.Usagef("the item's name is empty")
	}
	salt, err := saltIfUsed(ctx, &e.Env)
	if err != nil {
		return nil, err
	}
	story := &Story{Store: store.Name, Item: retention.ID(name), History: []Event{}, Archived: []Copy{}}
	var report engine.StoreReport
	hasLimits := false
	err = e.WithStore(ctx, store, session.ReadOnly, &report, func(s *engine.StoreRun) error {
		hasLimits = s.HasLimits()
		return newInspection(ctx, s.Session).tell(ctx, story, salt)
	})
	err = cmp.Or(err, report.Notes.Err())
	if err == nil && hasLimits && !story.Earliest.IsZero() {
		err = explainLimits(ctx, e, store, story)
	}
	for i, rule := range story.Rules {
		story.Rules[i] = retention.RuleName(store.Name, rule)
	}
	return story, err
}

func (in inspection) tell(ctx context.Context, story *Story, salt audit.Salt) error {
	given := string(story.Item)
	if err := in.identifyItem(ctx, story, salt); err != nil {
		return err
	}
	name := string(story.Item)
	fold := NewFold(name, in.Run.Now)
	_, err := in.Inspect(ctx, retention.Query{Name: name}, fold.Add)
	if err != nil && name != given {
		return fmt.Errorf("%s stands for %s: %w", given, name, err)
	}
	if err != nil {
		return err
	}
	story.Explanation = fold.Explanation()

	err = in.CheckMarkers(ctx)
	foreign, isForeign := errors.AsType[session.ForeignHoldError](err)
	if err != nil && !isForeign {
		return err
	}
	if isForeign && story.Standing != retention.Gone {
		story.keepForGood(retention.Keeper{Kind: retention.ByHold, Name: foreign.Name + " (of another state)"})
	}

	records, err := in.traceCopies(ctx, story)
	if err != nil {
		return err
	}
	selects, err := Selector(ctx, in.Session, name, records)
	if err != nil {
		return err
	}
	return in.traceHistory(ctx, story, selects)
}

// explainLimits plans the store, since an item cannot go while a limit stops every run.
func explainLimits(ctx context.Context, e *engine.Engine, store policy.Store, story *Story) error {
	plan, err := e.DryPlan(ctx, store, e.Clock().UTC())
	if err != nil {
		return err
	}
	for _, limit := range plan.Stores[0].Report.OverLimit {
		story.keepForGood(retention.Keeper{Kind: retention.ByLimit, Name: limit})
	}
	return plan.Close()
}

// identifyItem gives the story both the item's name and its digest, whichever of them it was asked by.
func (in inspection) identifyItem(ctx context.Context, story *Story, salt audit.Salt) error {
	given := string(story.Item)
	if audit.IsDigest(given) {
		name, err := in.nameOf(ctx, salt, given)
		if err != nil {
			return err
		}
		if name == "" {
			return retention.Usagef("no name that this state knows in store %s has that digest; to test a name, explain it and compare the digests", in.Config.Name)
		}
		story.Item = retention.ID(name)
	}
	if salt != nil {
		story.Digest = salt.Digest(string(story.Item))
	}
	return nil
}
