// Package legalhold places and releases legal holds. Package session enforces them.
package legalhold

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Report is the result of placing or releasing a hold.
type Report struct {
	Holds []Status `json:"holds"`
	// Matched is what a new hold matches now, by any of its patterns. It is nil when the store could not be asked.
	Matched *retention.Tally `json:"matched,omitempty"`
	// Archived counts the records that it keeps in the archives, and Copied its copies there. They are nil when those could not be read.
	Archived *int64 `json:"archived,omitempty"`
	Copied   *int64 `json:"copied,omitempty"`
	// InFlight is what batches that began before a new hold have acted on since.
	InFlight []InFlight      `json:"in_flight,omitempty"`
	Notes    retention.Notes `json:"notes,omitempty"`
}

// maxHoldName keeps a name short enough for every store's marker.
const maxHoldName = 200

// CheckName says what is wrong with the name of a new hold.
func CheckName(name string) error {
	name = strings.TrimSpace(name)
	if name == "" || len(name) > maxHoldName || !utf8.ValidString(name) {
		return retention.Usagef("a hold's name is 1 to %d bytes of UTF-8", maxHoldName)
	}
	return nil
}

// ParseMatch reads a pattern as a person typed or pasted it.
func ParseMatch(text string) (retention.Pattern, error) {
	return retention.ParsePattern(strings.TrimSpace(text))
}

// placing is one call of Add.
type placing struct {
	*session.Env
	config policy.Store
	// onlyExtends is set where a run adds to a hold, which someone may have released meanwhile.
	onlyExtends bool
	// rows are the hold's parts, one for each pattern that the store has not refused.
	rows []state.Hold
	// since is the size of the audit log when the hold was recorded, and inFlight are the intents that were open then.
	since    int64
	inFlight []audit.Record
	// counts are what is known so far of what the rows match.
	counts counts
	notes  retention.Notes
	// existing says that the name was in use.
	existing retention.Notes
	// contacted is set once the store is open, and refusal if it cannot keep one of the parts.
	contacted bool
	refusal   error
}

// Add places a hold with one or more parts, which differ only in their patterns. It returns a report whenever some part is in force, even with an error.
//
// The hold is recorded before the store is contacted, since a run may be deleting meanwhile and the store may be slow,
// locked or down. Resolving it, marking the store and counting come afterwards. If they fail, the next run does them.
func Add(ctx context.Context, e *session.Env, config policy.Store, parts ...retention.Hold) (*Report, error) {
	if err := e.OpenLog(ctx); err != nil {
		return nil, err
	}
	p := &placing{Env: e, config: config}
	if err := p.record(ctx, parts); err != nil {
		return nil, err
	}
	name := p.rows[0].Name
	err := p.tellStore(ctx)
	if !p.contacted {
		err = p.awaitRun(ctx, err)
	}
	if len(p.rows) == 0 {
		return nil, p.refusal
	}
	report := &Report{Holds: p.counts.statuses(p.rows), Matched: p.counts.matched}
	if p.counts.archived != nil {
		report.Archived = &p.counts.archived.Any.Records
		report.Copied = &p.counts.archived.Any.Copies
	}
	err = errors.Join(err, p.reportInFlight(context.WithoutCancel(ctx), report))
	report.Notes = slices.Concat(p.notes, p.existing)
	err = cmp.Or(err, p.notes.Err())
	if err != nil {
		// The cause is only text here: a variable that is not set must not make this look like a refusal.
		err = fmt.Errorf("hold %s is recorded and binds keeptil from now on, but in store %s: %s", name, config.Name, err.Error())
	}
	if p.refusal != nil {
		err = errors.Join(err, fmt.Errorf("the other patterns are in force, but one was refused: %w", p.refusal))
	}
	return report, err
}

// tellStore resolves the hold, waits for the batches in flight, and marks the store.
func (p *placing) tellStore(ctx context.Context) error {
	return p.WithSession(ctx, p.config, session.ReadWrite, &p.notes, func(s *session.Session) error {
		p.contacted = true
		// A duplicate on the store that was at this address before does not bind this one, which needs a hold of its own.
		if slices.ContainsFunc(p.rows, func(h state.Hold) bool { return h.Unresolved == nil && h.Identity != s.Identity }) {
			if err := p.record(ctx, session.HoldsOf(p.rows).All()); err != nil {
				return err
			}
		}
		s.Run.ID = p.rows[0].ID
		if err := p.checkParts(ctx, s); err != nil || len(p.rows) == 0 {
			return err
		}
		matches, err := s.Resolve(ctx, session.HoldsOf(p.rows))
		if err != nil {
			return err
		}
		p.counts.take(s, matches)
		bound, err := s.BindAll(context.WithoutCancel(ctx), matches.ByHold)
		if err != nil {
			return err
		}
		p.refresh(bound)
		holds := session.HoldsOf(p.rows)

		// The store is told last, so that no batch in flight undoes it, and whether or not they finish.
		p.inFlight = slices.DeleteFunc(p.inFlight, func(r audit.Record) bool { return !p.concerns(r) })
		err = awaitIntents(ctx, s, p.inFlight)
		err = errors.Join(err, s.EnforceAgain(context.WithoutCancel(ctx), holds))
		if err != nil {
			return err
		}
		if len(p.inFlight) > 0 {
			matches, err = s.Count(ctx, holds)
			if err != nil {
				return err
			}
			p.counts.take(s, matches)
		}
		p.counts.countArchived(ctx, s, holds)
		p.warnOfEmpty(s.Run)
		return nil
	})
}

// refresh puts rows in the place of those with their ids.
func (p *placing) refresh(rows []state.Hold) {
	byID := map[string]state.Hold{}
	for _, h := range rows {
		byID[h.ID] = h
	}
	for i, h := range p.rows {
		if fresh, found := byID[h.ID]; found {
			p.rows[i] = fresh
		}
	}
}

func (p *placing) warnOfEmpty(run retention.Run) {
	var empty []string
	for _, status := range p.counts.statuses(p.rows) {
		if status.MatchesNothing {
			empty = append(empty, status.Match.String())
		}
	}
	name := p.rows[0].Name
	if len(empty) == len(p.rows) {
		run.Warnf("matched_nothing", "Hold %s matches nothing now, and will keep only what matches later. Check its patterns and times.", name)
	} else if len(empty) > 0 {
		run.Warnf("matched_nothing", "In hold %s, nothing matches %s now, so that part will keep only what matches later. Check its spelling.", name, storekit.FirstFew(empty))
	}
}

// checkParts ends each new part that its store refuses. Left in force, it would stop all deletion there and keep nothing that it names.
func (p *placing) checkParts(ctx context.Context, s *session.Session) error {
	var accepted, refused []state.Hold
	var refusal error
	for _, h := range p.rows {
		err := s.CheckHold(ctx, h.Hold)
		if _, usage := errors.AsType[retention.UsageError](err); usage && h.Unresolved != nil {
			refused = append(refused, h)
			refusal = errors.Join(refusal, err)
			continue
		}
		if err != nil {
			return err
		}
		accepted = append(accepted, h)
	}
	if len(refused) == 0 {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	err := p.State.Write(ctx, func(tx state.Tx) error {
		_, err := releaseAll(ctx, p.Env, tx, refused, "the store cannot keep this hold as it was given")
		return err
	})
	if err != nil {
		return errors.Join(refusal, err)
	}
	p.rows = accepted
	p.refusal = refusal
	return s.LoadHolds(ctx)
}

// awaitRun is for a store that would not open. A run may have its file locked. That run
// resolves the hold before its next batch, or else it ends and the store can be opened.
func (p *placing) awaitRun(ctx context.Context, unopened error) (err error) {
	leases, err := p.NewLeases(ctx, p.rows[0].ID)
	if err != nil {
		return errors.Join(unopened, err)
	}
	defer func() { err = errors.Join(err, leases.Close(ctx)) }()
	deadline := time.After(p.Margins.HoldWait)
	for waited := false; ; waited = true {
		err := leases.Acquire(ctx, session.LocationLease(p.config))
		if err == nil && waited {
			return p.tellStore(ctx)
		}
		if _, running := errors.AsType[state.LeaseError](err); !running {
			return errors.Join(notToldError(unopened), err)
		}
		resolved, err := p.findResolution(ctx)
		if resolved || err != nil {
			return err
		}
		if !pauseUntil(ctx, p.Env, deadline) {
			return notToldError(unopened)
		}
	}
}

func notToldError(cause error) error {
	return fmt.Errorf("the store could not be told, so its own expiry goes on until a run reaches it: %w", cause)
}

// findResolution takes over the counts of a run that has resolved all the parts.
func (p *placing) findResolution(ctx context.Context) (found bool, err error) {
	matches := map[string]session.Match{}
	err = p.State.Read(ctx, func(tx state.Tx) error {
		records, err := p.recordsSince(ctx, tx)
		for _, r := range records {
			if r.Type == audit.Resolution && r.Items != nil {
				matches[r.Facts[audit.HoldFact]] = session.Match{Tally: *r.Items}
			}
		}
		return err
	})
	if err != nil {
		return false, err
	}
	rows, err := p.Holds(ctx)
	p.refresh(rows)
	if err != nil || slices.ContainsFunc(p.rows, func(h state.Hold) bool { return h.Unresolved != nil }) {
		return false, err
	}
	p.counts.byHold = matches
	// Several patterns may match the same items, so their counts do not add up.
	if match, counted := matches[p.rows[0].ID]; counted && len(p.rows) == 1 {
		p.counts.matched = &match.Tally
	}
	return true, nil
}
