package faults

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// link is somewhere that the test sees keeptil at work.
type link string

const (
	storeLink    link = "store"    // a proxy before the store's server
	stateLink    link = "state"    // a proxy before a PostgreSQL state
	temporalLink link = "temporal" // a proxy before Temporal
	fileLink     link = "files"    // the changes to the files of the store, the archive and the state
)

var allLinks = []link{storeLink, stateLink, temporalLink, fileLink}

// moment is a run's nth piece of traffic on a link, or the nth of those that change something.
type moment struct {
	n       int64
	changes bool
}

func (m moment) String() string {
	if m.changes {
		return fmt.Sprint("change-", m.n)
	}
	return fmt.Sprint("piece-", m.n)
}

func parseMoment(t *testing.T, text string) moment {
	sort, number, _ := strings.Cut(text, "-")
	n, err := strconv.ParseInt(number, 10, 64)
	must(t, err)
	return moment{n: n, changes: sort == "change"}
}

// length is how many moments of each sort a run has on a link.
type length struct{ pieces, changes int64 }

// lengths learns how long runs are, so that a moment is nearly always reached and no trial is spent on measuring.
//
// The first fault in a shape of run strikes at its first change. The run that recovers from that does nearly all of the work.
type lengths struct {
	sync.Mutex
	known map[shape]length
}

// shape is what the length of a run depends on.
type shape struct {
	target *target
	traits traits
	link   link
}

func (r recipe) shapeOn(l link) shape {
	s := shape{r.target, r.traits &^ holding, l}
	if l != fileLink {
		s.traits &^= postgresState
	}
	return s
}

// estimate goes by a shorter run if the shape is new. That is one with fewer traits, or the shortest of any target on a link that they all use alike.
func (l *lengths) estimate(s shape) length {
	l.Lock()
	defer l.Unlock()
	if seen, isKnown := l.known[s]; isKnown {
		return seen
	}
	var plainer, shortest length
	for other, seen := range l.known {
		if other.link != s.link || other.traits.has(postgresState) != s.traits.has(postgresState) {
			continue
		}
		if other.target == s.target && other.traits&^s.traits == 0 && seen.pieces > plainer.pieces {
			plainer = seen
		}
		if (s.link == stateLink || s.link == temporalLink) && (shortest.pieces == 0 || seen.pieces < shortest.pieces) {
			shortest = seen
		}
	}
	return cmp.Or(plainer, shortest)
}

// choose turns a lot between 0 and 1 into a moment.
func (l *lengths) choose(r recipe, lot float64) moment {
	of := l.estimate(r.shapeOn(r.link))
	if of.pieces == 0 {
		return moment{n: 1, changes: true}
	}
	// Few pieces of traffic change anything, so those get half of the faults.
	half, share := math.Modf(2 * lot)
	at := moment{changes: half == 0 && of.changes > 0 || r.fault == late}
	all := of.changes
	if !at.changes {
		all = of.pieces
		share = math.Sqrt(share) // later moments are likelier, since a run begins with reading
	}
	if r.fault.needsMoreWork {
		share *= 0.7
	}
	at.n = 1 + int64(share*float64(all))
	return at
}

// atLeast learns from a run that did a part of the work.
func (l *lengths) atLeast(s shape, seen length) {
	l.update(s, func(was length) length { return length{max(was.pieces, seen.pieces), max(was.changes, seen.changes)} })
}

// exactly learns from a run that did all of it.
func (l *lengths) exactly(s shape, seen length) {
	l.update(s, func(length) length { return seen })
}

func (l *lengths) update(s shape, next func(length) length) {
	l.Lock()
	defer l.Unlock()
	if l.known == nil {
		l.known = map[shape]length{}
	}
	l.known[s] = next(l.known[s])
}
