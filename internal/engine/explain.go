package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// Story is all that is known of one item.
type Story struct {
	Store string       `json:"store"`
	Item  retention.ID `json:"item"`
	// Digest stands for the item in evidence, in webhooks and in the audit log. A state that was never used gives none.
	Digest string `json:"digest,omitempty"`
	retention.Explanation
	// History is what keeptil did to it, oldest first. It reaches back no further than ListsSince, where item lists have expired.
	History    []Event   `json:"history"`
	ListsSince time.Time `json:"history_since,omitzero"`
	Archived   []Copy    `json:"archived"`
}

// Event is an action that was seen to be done.
type Event struct {
	Time   time.Time        `json:"time"`
	Run    string           `json:"run"`
	Actor  string           `json:"actor"`
	Rule   string           `json:"rule"`
	Action retention.Action `json:"action"`
	Items  int64            `json:"items"`
	// Record is the outcome in the audit log.
	Record int64             `json:"record"`
	Facts  map[string]string `json:"facts,omitempty"`
}

// Copy is a segment that has the item.
type Copy struct {
	Archive string `json:"archive"`
	Segment string `json:"segment"`
	Records int64  `json:"records"`
	// Until is when the segment is past its keep; zero if never.
	Until time.Time `json:"until,omitzero"`
}

// maxTraced bounds the records of one item that are kept for a Tracer.
const maxTraced = 10_000

// Explain says why an item is still in a store, or when and why it went. It changes no store.
// The item can be given by its digest.
func (e *Engine) Explain(ctx context.Context, config policy.Store, name string) (*Story, error) {
	story := &Story{Store: config.Name, Item: retention.ID(name), History: []Event{}, Archived: []Copy{}}
	salt, err := e.saltIfUsed(ctx)
	if err != nil {
		return nil, err
	}
	var notes StoreReport
	hasLimits := false
	err = e.withSession(ctx, config, false, &notes, func(s *session) (err error) {
		explainer, ok := retention.As[retention.Explainer](s.store)
		if !ok {
			return fmt.Errorf("a %s store cannot explain its items", config.Kind)
		}
		s.forget()
		hasLimits = s.hasLimits()
		if err := s.identifyItem(ctx, story, salt); err != nil {
			return err
		}
		story.Explanation, err = explainer.Explain(ctx, s.run, string(story.Item))
		if err != nil && string(story.Item) != name {
			return fmt.Errorf("%s stands for %s: %w", name, story.Item, err)
		} else if err != nil {
			return err
		}
		err = s.checkMarkers(ctx)
		if foreign, ok := errors.AsType[foreignHoldError](err); ok && story.Standing != retention.Gone {
			story.KeptBy, story.Earliest = append(story.KeptBy, retention.Keeper{Kind: "hold", Name: foreign.Name + " (of another state)"}), time.Time{}
		} else if err != nil && !ok {
			return err
		}
		records, err := s.traceCopies(ctx, story)
		if tracer, ok := retention.As[retention.Tracer](s.store); ok && len(records) > 0 {
			named := story.In
			story.In = func(stage string, batch retention.Batch) retention.Batch {
				if found := named(stage, batch); len(found.Items) > 0 {
					return found
				}
				return tracer.Trace(batch, records)
			}
		}
		return errors.Join(err, s.traceHistory(ctx, story))
	})
	if notes.conclude(); err == nil && notes.Error != "" {
		err = errors.New(notes.Error)
	}
	if err == nil && hasLimits && !story.Earliest.IsZero() {
		err = e.explainLimits(ctx, config, story)
	}
	rules := []string{}
	for _, rule := range story.Rules {
		rules = append(rules, ruleName(config.Name, rule))
	}
	story.Rules, story.KeptBy = rules, append([]retention.Keeper{}, story.KeptBy...)
	return story, err
}

// explainLimits plans the store, since an item cannot go while a limit stops every run.
func (e *Engine) explainLimits(ctx context.Context, config policy.Store, story *Story) error {
	plan, err := e.dryPlan(ctx, config, e.Clock().UTC())
	if err != nil {
		return err
	}
	for _, limit := range plan.Stores[0].Report.OverLimit {
		story.KeptBy = append(story.KeptBy, retention.Keeper{Kind: "limit", Name: limit})
		story.Earliest = time.Time{}
	}
	return plan.Close()
}

// identifyItem gives the story both the item's name and its digest, whichever of them it was asked by.
func (s *session) identifyItem(ctx context.Context, story *Story, salt audit.Salt) error {
	given := string(story.Item)
	if audit.IsDigest(given) {
		name, err := s.nameOf(ctx, salt, given)
		if err != nil {
			return err
		}
		if name == "" {
			return retention.Usagef("no name that this state knows in store %s has that digest; to test a name, explain it and compare the digests", s.config.Name)
		}
		story.Item = retention.ID(name)
	}
	if salt != nil {
		story.Digest = salt.Digest(string(story.Item))
	}
	return nil
}

func (s *session) traceHistory(ctx context.Context, story *Story) error {
	return s.State.Read(ctx, func(tx state.Tx) error {
		// The lists are read afterwards, since not every database can be asked in the middle of an answer.
		var listed, outcomes []audit.Record
		intents := map[int64]audit.Record{}
		err := audit.Each(ctx, tx, func(r audit.Record) error {
			switch {
			case r.Identity != s.identity || r.Stage == expiryStage:
			case r.Type == audit.Intent:
				intents[r.Seq] = r
			case r.Type == audit.Outcome && r.Intent != nil:
				list := intents[*r.Intent]
				if delete(intents, *r.Intent); r.Digest != "" { // only some were done
					list = r
				}
				if r.Done.Items > 0 {
					listed, outcomes = append(listed, list), append(outcomes, r)
				}
			}
			return nil
		})
		for i := 0; err == nil && story.In != nil && i < len(outcomes); i++ {
			var batch retention.Batch
			r := outcomes[i]
			if batch, err = audit.Items(ctx, tx, listed[i]); errors.Is(err, audit.ErrItemsExpired) {
				story.ListsSince, err = r.Time, nil
			} else if found := story.In(r.Stage, batch).Tally().Items; found > 0 {
				story.History = append(story.History, Event{r.Time, r.Run, r.Actor, r.Rule, r.Action, found, r.Seq, r.Facts})
			}
		}
		return err
	})
}

func (s *session) traceCopies(ctx context.Context, story *Story) (records []retention.Record, err error) {
	segments, err := s.segments(ctx)
	if err != nil {
		return nil, err
	}
	name, err := retention.ParseGlob(retention.EscapeGlob(string(story.Item)))
	if err != nil {
		return nil, retention.UsageError{Err: err}
	}
	unread := 0
	for _, segment := range slices.DeleteFunc(segments, func(l archive.Listed) bool { return l.Manifest == nil && l.Damage == nil }) {
		var found int64
		err := segment.Each(ctx, name, func(record retention.Record) {
			if found, record.Data = found+1, nil; len(records) < maxTraced {
				records = append(records, record)
			}
		})
		if _, damaged := errors.AsType[archive.DamageError](err); damaged || errors.Is(err, archive.ErrNoKey) {
			unread++
		} else if err != nil {
			return nil, err
		} else if found > 0 {
			held := Copy{Archive: segment.Archive.Name, Segment: segment.Manifest.File(), Records: found}
			if keep := segment.Archive.Keep; keep != nil {
				held.Until = keep.After(segment.ArchivedAt)
			}
			story.Archived = append(story.Archived, held)
		}
	}
	if unread > 0 {
		story.Details = append(story.Details, fmt.Sprintf("%d archive segments are damaged, or encrypted to a key that is not here, and may have it", unread))
	}
	return records, nil
}
