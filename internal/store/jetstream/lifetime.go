package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// lifetimeBuilder builds one rule's lifetime. Streams that no rule covers have the zero rule.
type lifetimeBuilder struct {
	retention.Lifetime
	q    retention.Question
	rule *rule
}

func (r *lifetimeBuilder) key(name string) string {
	if r.rule.path == "" {
		return "streams"
	}
	return r.rule.path + "." + name
}

// wait is a term that a key of the rule sets, if there is a rule.
func (r *lifetimeBuilder) wait(what, name string, length time.Duration) retention.Term {
	if r.rule.path == "" || name == "" {
		return r.q.Wait(what, "", retention.Span(length))
	}
	return r.q.Wait(what, r.key(name), retention.Span(length))
}

// startLifetime starts with the chains that are the same for every stream. It reports whether the streams' limits matter.
func startLifetime(q retention.Question, of *rule) (*lifetimeBuilder, bool) {
	r := &lifetimeBuilder{q: q, rule: of}
	var inArchive []retention.Term
	if of.archived() {
		inArchive = q.UntilSegmentIsGone(of.Archive.To)
	}
	if q.From == retention.FromDeleted {
		r.AddLongest(append(inArchive, r.q.AtOnce("in the stream, which drops it at once"))...)
		r.AddShortest(r.q.AtOnce("a deleted message cannot be read, and may not have been archived"))
		return r, false
	}
	if of.archived() {
		r.AddLongest(append([]retention.Term{q.NextRun("archives it")}, inArchive...)...)
		r.Assume("no message is archived later than by the first run after it arrives")
	}
	if !of.archived() && of.setsLimits() {
		r.TakenBy = []string{of.Name}
	}
	if of.want.MaxAge > 0 {
		r.AddLongest(q.NextRun("sets the limits of a new stream"))
		r.expires("max_age", of.want.MaxAge)
	}
	r.Assume("nobody purges or deletes a stream, or changes its limits between runs")
	return r, true
}

func (r *lifetimeBuilder) expires(what string, age time.Duration) {
	r.AddLongest(r.wait(what, "max_age", age), r.wait("until the server expires it", "", expiryLag))
}

// drops adds a way for a message to leave its stream. A message is archived as it arrives, so the archive's keep replaces a shorter stay.
func (r *lifetimeBuilder) drops(chain retention.Chain, allArchived bool) {
	stay := chain.Terms[0].Length
	if allArchived {
		kept := r.q.InArchive(r.rule.Archive.To)
		switch {
		case kept.Open == "" && storekit.Longest(kept.Length) <= stay.Fixed:
		case r.q.Interval == 0:
			chain.Terms = append(chain.Terms, r.q.NextRun("archives it"))
		case stay.Fixed > r.q.Interval:
			chain = retention.ChainOf(kept)
			if r.Unattended == nil || stay.Fixed < r.Unattended.Fixed {
				r.Unattended = &stay
			}
		}
	}
	r.Shortest = append(r.Shortest, chain)
}

// byPolicy adds what the rule alone says of a stream.
func (r *lifetimeBuilder) byPolicy() {
	want := r.rule.want
	if want.MaxAge == 0 {
		open := r.q.Unknown("the streams keep their own max_age, which is not in the policy", r.key("max_age"))
		r.AddLongest(open)
		r.AddShortest(open)
		return
	}
	r.drops(retention.ChainOf(r.wait("max_age", "max_age", want.MaxAge)), r.rule.archived() && r.rule.Archive.Subjects.include(">"))
	stay := want.MaxAge
	if r.Unattended != nil {
		stay = r.q.Interval
	}
	if want.MaxMessages > 0 {
		r.Assume("a stream takes at most %s messages a second, or max_messages drops them within %s", storekit.RoughRate(float64(want.MaxMessages)/stay.Seconds()), retention.Span(stay))
	}
	r.Assume("no other limit on size drops a message within %s", retention.Span(stay))
	r.Assume("no stream is sealed or a queue, and no message has a Nats-TTL")
}

// lines gives each of the rule's names the lifetime.
func (r *lifetimeBuilder) lines() (lives []retention.Lifetime) {
	for _, line := range r.rule.lines() {
		r.Rule = line
		lives = append(lives, r.Lifetime)
	}
	return lives
}

// Lifetimes implements retention.Config.
func (c *Config) Lifetimes(q retention.Question) (lives []retention.Lifetime) {
	coversAll := false
	for _, of := range c.Streams {
		r, limited := startLifetime(q, of)
		if limited {
			r.byPolicy()
		}
		if storekit.MatchesAll(of.Match...) {
			coversAll = true
			r.Assume("there is no key-value store, object store or MQTT stream, which * leaves out")
		}
		lives = append(lives, r.lines()...)
	}
	if coversAll {
		return lives
	}
	r, limited := startLifetime(q, &rule{})
	if limited {
		r.AddLongest(q.Endless("streams that no rule covers can keep their messages for ever", "streams"))
		r.AddShortest(q.Unknown("streams that no rule covers have limits that are not in the policy", "streams"))
	}
	return append(lives, r.lines()...)
}

// Lifetimes adds what the server tells of each stream, and what plans remember of it.
func (s *store) Lifetimes(ctx context.Context, run retention.Run, q retention.Question) (lives []retention.Lifetime, err error) {
	streams, err := s.streams(ctx, func(string, *rule) bool { return true })
	if err != nil {
		return nil, err
	}
	deleted, err := s.lossesOfDeleted(ctx, run, streams)
	if err != nil {
		return nil, err
	}
	// What no rule covers has a lifetime even with no such stream, since the archives can have segments of a rule that is gone.
	for _, of := range append(slices.Clone(s.Streams), nil) {
		r, limited := startLifetime(q, of.orZero())
		own := storekit.Filter(streams, func(c covered) bool { return limited && c.rule == of && !c.isRestored() })
		if of == nil {
			r.AddLongest(r.q.AtOnce("restored messages and archives have the age of their originals, which is observed"))
		} else if limited && len(own) == 0 {
			r.byPolicy()
			r.Assume("the rule covers no stream now")
		}
		for _, c := range own {
			if err := s.addStream(ctx, run, r, covered{c.stream, r.rule}); err != nil {
				return nil, err
			}
		}
		for _, name := range slices.Sorted(maps.Keys(deleted)) {
			if s.ruleFor(name) == of {
				r.lost(run, name, deleted[name], run.Now)
			}
		}
		lives = append(lives, r.lines()...)
	}
	return lives, nil
}

func (s *store) addStream(ctx context.Context, run retention.Run, r *lifetimeBuilder, c covered) error {
	h, gaps, err := s.currentHistory(ctx, run, c)
	if err != nil {
		return err
	}
	measured, err := s.judge(ctx, c.stream, h.rate(c.stream))
	for _, gap := range gaps {
		h.Lost = h.Lost.And(storekit.Loss{After: gap.From})
	}
	r.longestIn(c)
	r.longestUnderMinimum(run, c)
	r.shortestIn(c, measured)
	r.lost(run, c.Name, h.Lost, c.Now)
	return err
}

func (r *lifetimeBuilder) lost(run retention.Run, stream string, lost storekit.Loss, now time.Time) {
	r.Shortest = append(r.Shortest, lost.Chains(r.q, minimumsOn(run, stream), fmt.Sprintf("stream %q has lost messages", stream), now)...)
}

// longestIn adds how long a stream can keep a message, where that is not its rule's max_age.
func (r *lifetimeBuilder) longestIn(c covered) {
	age, stuck := c.want().MaxAge, c.stuck()
	if stuck != "" {
		age = c.MaxAge
	}
	switch {
	case age == 0 && stuck != "":
		r.AddLongest(r.q.Endless(fmt.Sprintf("stream %q has no max_age, and %s", c.Name, stuck), r.key("match")))
	case age == 0:
		r.AddLongest(r.q.Endless(fmt.Sprintf("stream %q has no max_age, so its last messages stay when no more arrive", c.Name), r.key("max_age")))
	case age != r.rule.want.MaxAge:
		r.expires(fmt.Sprintf("the max_age of stream %q", c.Name), age)
	}
	if len(c.Sources) > 0 {
		r.Assume("in stream %q, a message's age counts from when it was taken from its source", c.Name)
	}
}

// longestUnderMinimum adds the wait of a stream whose rule's max_age is withheld.
func (r *lifetimeBuilder) longestUnderMinimum(run retention.Run, c covered) {
	broken, found := c.minimumBrokenBy(run, c.rule.want.MaxAge)
	switch {
	case c.rule.want.MaxAge == 0 || !found:
	case broken.From == retention.FromDeleted || c.DenyPurge:
		r.AddLongest(r.q.Endless(fmt.Sprintf("%s keeps max_age off stream %q", broken.Reason(), c.Name), r.key("max_age")))
	case c.allArchived():
		r.AddLongest(r.wait("max_age", "max_age", c.rule.want.MaxAge), r.q.NextRun("purges it"))
	default:
		r.AddLongest(r.q.Wait(broken.Reason(), "", broken.Length), r.q.NextRun("purges it"))
	}
}

// allArchived reports whether the archive takes whatever the stream can have.
func (c covered) allArchived() bool {
	subjects := c.Subjects
	if c.Transform != nil || c.Mirror != nil || len(c.Sources) > 0 {
		subjects = []string{">"}
	}
	return c.rule.archived() && c.rule.Archive.Subjects.include(subjects...)
}

// shortestIn adds how soon each of a stream's limits can drop a message.
func (r *lifetimeBuilder) shortestIn(c covered, rate rate) {
	switch {
	case c.Sealed:
		return
	case c.isQueue():
		r.AddShortest(r.q.AtOnce(fmt.Sprintf("stream %q is %s, which drops a message once it is consumed", c.Name, c.queueKind())))
		return
	case c.MaxPerSubject > 0 && !c.RefusesPerSubject:
		r.AddShortest(r.q.Unknown(fmt.Sprintf("stream %q keeps only the last %d messages of each subject, whatever their age", c.Name, c.MaxPerSubject), ""))
	}
	if c.AllowTTL || c.AllowRollup {
		r.Assume("no publisher to stream %q sends Nats-TTL or Nats-Rollup", c.Name)
	}
	// A limit that the policy raises binds until a run has done so.
	own, want := c.limits(), c.want()
	w := c.withLimits(c.lowered()).window(rate)
	raised := map[string]bool{
		"max_age":      own.MaxAge > 0 && own.MaxAge < want.MaxAge,
		"max_messages": own.MaxMessages > 0 && own.MaxMessages < want.MaxMessages,
		"max_bytes":    own.MaxBytes > 0 && own.MaxBytes < want.MaxBytes,
	}
	term := func(limit, what string, length time.Duration) retention.Chain {
		if raised[limit] {
			return retention.ChainOf(r.wait(what+", until a run raises that limit", "", length))
		}
		return retention.ChainOf(r.wait(what, limit, length))
	}
	age := cmp.Or(c.lowered().MaxAge, own.MaxAge)
	if age > 0 {
		r.drops(term("max_age", fmt.Sprintf("the max_age of stream %q", c.Name), age), c.allArchived())
	}
	switch {
	case w.capacity == 0:
	case w.rejects:
		r.Assume("stream %q refuses new messages when it is full, and their publishers keep those", c.Name)
	case !w.full && !c.hasRate():
		r.Assume("stream %q, which has too few messages to tell its rate, will not outgrow its limits", c.Name)
	case w.isCutShort():
		what := fmt.Sprintf("%s of stream %q, at %s messages a second", w.Binds, c.Name, storekit.RoughRate(w.Rate))
		if !w.isSteady {
			what = fmt.Sprintf("%s of stream %q, if messages keep coming as in the last %s", w.Binds, c.Name, formatSeconds(w.RateOver))
		}
		if w.needs() > 0 {
			what += fmt.Sprintf(" (%s would take %s)", formatSeconds(w.MaxAge), storekit.PolicyNumber(w.needs()))
		}
		chain := term(w.Binds, what, seconds(w.Window).Round(time.Second))
		chain.NotYet, chain.Begins = !w.full, w.BindsAt
		r.drops(chain, c.allArchived())
	}
}
