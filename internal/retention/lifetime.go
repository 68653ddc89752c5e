package retention

import (
	"fmt"
	"time"
)

// Start is the event that starts an obligation's clock.
type Start string

// The events that can start the clock.
const (
	FromCreated      Start = "created"
	FromLastActivity Start = "last_activity"
	// FromDeleted is the moment at which the data stopped being current: it was deleted, overwritten or expired.
	FromDeleted Start = "deleted"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Start) UnmarshalText(text []byte) error {
	return OneOf(s, text, FromCreated, FromLastActivity, FromDeleted)
}

// Term is one wait in the life of some data.
type Term struct {
	// What names the wait, such as "the GC grace". For an open term it says why the wait has no end, or is not known.
	// Write an item's name with %q, here and in assumptions and methods: evidence digests what is in quotes.
	What   string   `json:"what"`
	Length Duration `json:"length"`
	// Setting is the policy key that sets it, or would, such as stores.lake.gc.grace. It is empty where there is none.
	Setting string   `json:"setting,omitempty"`
	Open    Openness `json:"open,omitempty"`
}

// Openness says why a term has no length.
type Openness string

// The ways in which a term can be open.
const (
	Endless Openness = "endless"
	Unknown Openness = "unknown"
)

// Chain is one way from an obligation's start to the end of the data. Its terms add up.
type Chain struct {
	Terms []Term `json:"terms"`
	// NotYet marks a way that no data has taken so far, such as a capacity limit that is not yet reached.
	// Begins is when some will, where that can be told.
	NotYet bool      `json:"not_yet,omitempty"`
	Begins time.Time `json:"begins,omitzero"`
}

// ChainOf makes a chain.
func ChainOf(terms ...Term) Chain { return Chain{Terms: terms} }

// ChainsOf makes a chain of each term.
func ChainsOf(terms ...Term) (chains []Chain) {
	for _, term := range terms {
		chains = append(chains, ChainOf(term))
	}
	return chains
}

// ByLength orders terms from the shortest to the longest.
func ByLength(a, b Term) int { return a.Length.After(time.Time{}).Compare(b.Length.After(time.Time{})) }

// Lifetime says how long the data under one rule can stay, and how soon it can go.
type Lifetime struct {
	// Rule is one of RuleNames. It is empty for data in the store that no rule covers, which counts when an obligation covers the whole store.
	Rule string `json:"rule"`
	// Longest are the ways to the last copy's bytes being gone; the worst counts. There is at least one.
	Longest []Chain `json:"longest"`
	// Shortest are the ways to the data being out of reach; the soonest counts. With none, nothing takes it away.
	Shortest []Chain `json:"shortest"`
	// TakenBy are the rules whose action puts this data out of reach, unless they archive it, and whose
	// items have the time at which it was made. The audit log then shows if any went too early.
	TakenBy []string `json:"taken_by,omitempty"`
	// ListedBy are the lines of a plan, besides the rule's own, whose item lists can name this data.
	// A gone_within on the rule then also bounds how long the audit log keeps those lists.
	ListedBy []string `json:"-"`
	// Unattended is set where only keeptil's runs keep data from going sooner: it is how long they can stop before some does.
	Unattended *Duration `json:"unattended,omitempty"`
	// Assumptions are what the chains take for granted, such as "no tag pins the data".
	Assumptions []string `json:"assumptions,omitempty"`
}

// AddLongest adds a way to the last copy's bytes being gone.
func (l *Lifetime) AddLongest(terms ...Term) { l.Longest = append(l.Longest, ChainOf(terms...)) }

// AddShortest adds a way to the data being out of reach.
func (l *Lifetime) AddShortest(terms ...Term) { l.Shortest = append(l.Shortest, ChainOf(terms...)) }

// Assume adds something that the chains take for granted.
func (l *Lifetime) Assume(format string, args ...any) {
	l.Assumptions = append(l.Assumptions, fmt.Sprintf(format, args...))
}

// Question is what a kind needs to know to give its lifetimes. Its methods make terms; their key is a path under the store.
type Question struct {
	Store string
	From  Start
	// Interval is the longest time between two scheduled runs; zero when there is no schedule. Schedule is the key that sets it.
	Interval time.Duration
	Schedule string
	// Keep has each archive's keep; nil for one that keeps for ever.
	Keep map[string]*Duration
}

func (q Question) setting(key string) string {
	if key == "" {
		return ""
	}
	return "stores." + q.Store + "." + key
}

// Wait is a wait of a known length.
func (q Question) Wait(what, key string, length Duration) Term {
	return Term{What: what, Setting: q.setting(key), Length: length}
}

// AtOnce is a step that takes no time.
func (q Question) AtOnce(why string) Term { return Term{What: why} }

// Endless is a wait that nothing ends.
func (q Question) Endless(why, key string) Term {
	return Term{What: why, Setting: q.setting(key), Open: Endless}
}

// Unknown is a wait whose length cannot be told from here.
func (q Question) Unknown(why, key string) Term {
	return Term{What: why, Setting: q.setting(key), Open: Unknown}
}

// NextRun is the wait for the run that does something, such as "deletes it".
func (q Question) NextRun(does string) Term {
	if q.Interval == 0 {
		return Term{What: "with no schedule, nothing says when a run " + does, Setting: q.Schedule, Open: Unknown}
	}
	return Term{What: "until a run " + does, Setting: q.Schedule, Length: Span(q.Interval)}
}

// InArchive is an archive's keep. A chain among the Longest takes UntilSegmentIsGone instead.
func (q Question) InArchive(name string) Term {
	term := Term{What: "archive " + name + " has no keep, so it holds the data for ever", Setting: "archives." + name + ".keep", Open: Endless}
	keep := q.Keep[name]
	if keep != nil {
		term.What = "in archive " + name
		term.Length = *keep
		term.Open = ""
	}
	return term
}

// UntilSegmentIsGone is an archive's keep, and the wait for the run that ends it. It is nothing for a rule with no archive.
func (q Question) UntilSegmentIsGone(archive string) []Term {
	if archive == "" {
		return nil
	}
	return []Term{q.InArchive(archive), q.NextRun("deletes its segment")}
}
