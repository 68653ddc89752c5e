package jetstream

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// A rate is too rough to forecast from until there is one of these.
const (
	rateMessages = 100
	rateSeconds  = 60
)

// reckoning builds one rule's lifetime. Streams that no rule covers have the zero rule.
type reckoning struct {
	retention.Lifetime
	q    retention.Question
	rule *rule
}

func (r *reckoning) key(name string) string {
	if r.rule.path == "" {
		return "streams"
	}
	return r.rule.path + "." + name
}

// wait is a term that a key of the rule sets, if there is a rule.
func (r *reckoning) wait(what, name string, length time.Duration) retention.Term {
	if r.rule.path == "" || name == "" {
		return r.q.Wait(what, "", retention.Span(length))
	}
	return r.q.Wait(what, r.key(name), retention.Span(length))
}

func (r *reckoning) assume(format string, args ...any) {
	r.Assumptions = append(r.Assumptions, fmt.Sprintf(format, args...))
}

func (r *reckoning) longest(terms ...retention.Term) {
	r.Longest = append(r.Longest, retention.ChainOf(terms...))
}

func (r *reckoning) shortest(terms ...retention.Term) {
	r.Shortest = append(r.Shortest, retention.ChainOf(terms...))
}

// reckon starts with the chains that are the same for every stream. It reports whether the streams' limits matter.
func reckon(q retention.Question, of *rule) (*reckoning, bool) {
	r := &reckoning{q: q, rule: of}
	var inArchive []retention.Term
	if of.archived() {
		inArchive = []retention.Term{q.InArchive(of.Archive.To), q.NextRun("deletes its segment")}
	}
	if q.From == retention.FromDeleted {
		r.longest(append(inArchive, r.wait("in the stream, which drops it at once", "", 0))...)
		r.shortest(r.wait("a deleted message cannot be read, and may not have been archived", "", 0))
		return r, false
	}
	if of.archived() {
		r.longest(append([]retention.Term{q.NextRun("archives it")}, inArchive...)...)
		r.assume("no message is archived later than by the first run after it arrives")
	}
	if of.want.MaxAge > 0 {
		r.longest(q.NextRun("sets the limits of a new stream"))
		r.expires("max_age", of.want.MaxAge)
	}
	r.assume("nobody purges a stream, or changes its limits between runs")
	return r, true
}

func (r *reckoning) expires(what string, age time.Duration) {
	r.longest(r.wait(what, "max_age", age), r.wait("until the server expires it", "", expiryLag))
}

// drops adds a way out of a stream. A message is archived as it arrives, so an archive's keep stands in for a shorter stay.
func (r *reckoning) drops(chain retention.Chain, allArchived bool) {
	stay := chain.Terms[0].Length
	if allArchived {
		kept := r.q.InArchive(r.rule.Archive.To)
		switch {
		case kept.Open == "" && longest(kept.Length) <= stay.Fixed:
		case r.q.Interval == 0:
			chain.Terms = append(chain.Terms, r.q.NextRun("archives it"))
		case stay.Fixed > r.q.Interval:
			if chain = retention.ChainOf(kept); r.Unattended == nil || stay.Fixed < r.Unattended.Fixed {
				r.Unattended = &stay
			}
		}
	}
	r.Shortest = append(r.Shortest, chain)
}

// byPolicy adds what the rule alone says of a stream.
func (r *reckoning) byPolicy() {
	want := r.rule.want
	if want.MaxAge == 0 {
		open := r.q.Unknown("the streams keep their own max_age, which is not in the policy", r.key("max_age"))
		r.longest(open)
		r.shortest(open)
		return
	}
	r.drops(retention.ChainOf(r.wait("max_age", "max_age", want.MaxAge)), r.rule.archived() && r.rule.Archive.Subjects.include(">"))
	stay := want.MaxAge
	if r.Unattended != nil {
		stay = r.q.Interval
	}
	if want.MaxMessages > 0 {
		r.assume("a stream takes at most %s messages a second, or max_messages drops them within %s", figure(float64(want.MaxMessages)/stay.Seconds()), retention.Span(stay))
	}
	r.assume("no other limit on size drops a message within %s", retention.Span(stay))
	r.assume("no stream is sealed or a queue, and no message has a Nats-TTL")
}

// lines gives each of the rule's names the lifetime.
func (r *reckoning) lines() (lives []retention.Lifetime) {
	for _, r.Rule = range r.rule.lines() {
		lives = append(lives, r.Lifetime)
	}
	return lives
}

func (r *rule) lines() []string {
	switch {
	case r.path == "":
		return []string{""}
	case r.archived():
		return []string{r.Name, r.limitsName(), r.archiveName()}
	}
	return []string{r.Name, r.limitsName()}
}

// Lifetimes implements retention.Forecaster.
func (c *Config) Lifetimes(q retention.Question) (lives []retention.Lifetime) {
	coversAll := false
	for _, of := range c.Streams {
		r, limited := reckon(q, of)
		if limited {
			r.byPolicy()
		}
		if slices.ContainsFunc(of.Match, func(g retention.Glob) bool { return g.String() == "*" }) {
			coversAll = true
			r.assume("there is no key-value store, object store or MQTT stream, which * leaves out")
		}
		lives = append(lives, r.lines()...)
	}
	if coversAll {
		return lives
	}
	r, limited := reckon(q, &rule{})
	if limited {
		r.longest(q.Endless("streams that no rule covers can keep their messages for ever", "streams"))
		r.shortest(q.Unknown("streams that no rule covers have limits that are not in the policy", "streams"))
	}
	return append(lives, r.lines()...)
}

// Lifetimes implements retention.Witness.
func (s *store) Lifetimes(ctx context.Context, run retention.Run, q retention.Question) ([]retention.Lifetime, error) {
	streams, err := s.streams(ctx, func(string, *rule) bool { return true })
	if err != nil {
		return nil, err
	}
	lives := []retention.Lifetime{}
	for _, of := range append(slices.Clone(s.Streams), nil) {
		own := slices.DeleteFunc(slices.Clone(streams), func(c covered) bool { return c.rule != of })
		if of == nil && len(own) == 0 {
			continue
		}
		r, limited := reckon(q, of.orZero())
		if limited && len(own) == 0 {
			r.byPolicy()
			r.assume("the rule covers no stream now")
		}
		for i := 0; limited && i < len(own); i++ {
			if own[i].isRestored() {
				r.longest(r.wait("restored messages have the age of their originals, which is observed", "", 0))
				continue
			}
			rate, err := sampleRate(ctx, run, own[i].stream)
			if err != nil {
				return nil, err
			}
			c := covered{own[i].stream, r.rule}
			r.longestIn(c)
			r.longestUnderMinimum(run, c)
			r.shortestIn(c, rate)
		}
		lives = append(lives, r.lines()...)
	}
	return lives, nil
}

// orZero gives a stream that no rule covers one that leaves its limits as they are.
func (r *rule) orZero() *rule {
	if r == nil {
		return &rule{}
	}
	return r
}

// stuck says why no run will give the stream its rule's limits. A hold only puts that off.
func (c covered) stuck() string { return c.obstacle(retention.Run{}, retention.Item{}).Reason }

// reachable are the limits that the stream has after a run.
func (c covered) reachable() limits {
	switch {
	case c.Sealed:
		return limits{}
	case c.stuck() != "":
		return c.limits()
	}
	return c.want()
}

func (r *reckoning) longestIn(c covered) {
	switch age, stuck := c.reachable().MaxAge, c.stuck(); {
	case age == 0 && stuck != "":
		r.longest(r.q.Endless(fmt.Sprintf("stream %s has no max_age, and %s", c.Name, stuck), r.key("match")))
	case age == 0:
		r.longest(r.q.Endless(fmt.Sprintf("stream %s has no max_age, so its last messages stay when no more arrive", c.Name), r.key("max_age")))
	case age != r.rule.want.MaxAge:
		r.expires("the max_age of stream "+c.Name, age)
	}
	if len(c.Sources) > 0 {
		r.assume("in stream %s, a message's age counts from when it was taken from its source", c.Name)
	}
}

// longestUnderMinimum adds the wait of a stream whose rule's max_age is withheld.
func (r *reckoning) longestUnderMinimum(run retention.Run, c covered) {
	broken, found := c.brokenBy(run, c.rule.want.MaxAge)
	switch {
	case c.rule.want.MaxAge == 0 || !found:
	case broken.From == retention.FromDeleted || c.DenyPurge:
		r.longest(r.q.Endless(fmt.Sprintf("%s keeps max_age off stream %s", broken.Reason(), c.Name), r.key("max_age")))
	case c.allArchived():
		r.longest(r.wait("max_age", "max_age", c.rule.want.MaxAge), r.q.NextRun("purges it"))
	default:
		r.longest(r.q.Wait(broken.Reason(), "", broken.Length), r.q.NextRun("purges it"))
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

func (r *reckoning) shortestIn(c covered, rate rate) {
	switch {
	case c.Sealed:
		return
	case c.isQueue():
		r.shortest(r.wait(fmt.Sprintf("stream %s is %s, which drops a message once it is consumed", c.Name, c.queueKind()), "", 0))
		return
	case c.MaxPerSubject > 0 && !c.RefusesPerSubject:
		r.shortest(r.q.Unknown(fmt.Sprintf("stream %s keeps only the last %d messages of each subject, whatever their age", c.Name, c.MaxPerSubject), ""))
	}
	if c.AllowTTL || c.AllowRollup {
		r.assume("no publisher to stream %s sends Nats-TTL or Nats-Rollup", c.Name)
	}
	// A limit that the policy raises binds until a run has done so.
	own, want := c.limits(), c.want()
	w := c.given(c.lowered()).window(rate)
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
	if age := want.MaxAge; raised["max_age"] {
		r.drops(term("max_age", "the max_age of stream "+c.Name, own.MaxAge), c.allArchived())
	} else if age > 0 {
		r.drops(term("max_age", "the max_age of stream "+c.Name, age), c.allArchived())
	}
	switch {
	case w.capacity == 0:
	case w.rejects:
		r.assume("stream %s refuses new messages when it is full, and their publishers keep those", c.Name)
	case !w.full && w.Messages < rateMessages && w.Observed < rateSeconds:
		r.assume("stream %s, which has too few messages to tell its rate, will not outgrow its limits", c.Name)
	case w.Binds != "" && w.Binds != "max_age":
		what := fmt.Sprintf("%s of stream %s, at %s messages a second", w.Binds, c.Name, figure(w.Rate))
		if needs := map[string]int64{"max_messages": w.NeedsMessages, "max_bytes": w.NeedsBytes}[w.Binds]; needs > 0 {
			what += fmt.Sprintf(" (%s would take %s)", roughly(w.MaxAge), typed(needs))
		}
		chain := term(w.Binds, what, seconds(w.Window).Round(time.Second))
		chain.NotYet, chain.Begins = !w.full, w.BindsAt
		r.drops(chain, c.allArchived())
	}
}
