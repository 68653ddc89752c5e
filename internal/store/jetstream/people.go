package jetstream

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

const (
	placeCopies   = "mirrors, and streams that source them"
	placeRestored = "restored messages"
	purgedBytes   = "a bucket that denies the overwriting delete, as KV buckets do by default, has its keys purged with all their history, " +
		"and their bytes stay in the server's block files until it compacts or removes those"
	namedStreams = "a stream that is named after the person is emptied and not deleted, and what keeptil has recorded of the stream keeps that name"
)

func placeOf(entry personal.Match) string { return "messages " + entry.Match.String() }

// namesStreams reports whether an entry has a placeholder in the stream's name.
func namesStreams(entry personal.Match) bool {
	stream, _, _ := strings.Cut(entry.Match.String(), "/")
	return strings.Contains(stream, "{")
}

func anyStream(string, *rule) bool { return true }

// finder tells whose messages are, and what keeps them. A search, a plan, its check and the archiving all go by it.
type finder struct {
	*store
	run    retention.Run
	people retention.People
	all    []covered
	routes lineage
	// restoredInto are the streams that can have restored messages.
	restoredInto []string
}

// newFinder reads the config of every stream, since any may be a copy of another.
func (s *store) newFinder(ctx context.Context, run retention.Run, people retention.People) (*finder, error) {
	all, err := s.streams(ctx, anyStream)
	if err != nil {
		return nil, err
	}
	places, err := restored.Places(ctx, run)
	f := &finder{store: s, run: run, people: people, all: all, routes: lineageOf(all), restoredInto: places}
	for _, c := range all {
		if c.isRestored() {
			f.restoredInto = append(f.restoredInto, c.Name)
		}
	}
	return f, err
}

// isNamed reports whether an entry may match a stream's own messages.
func (c *Config) isNamed(stream string) bool {
	return slices.ContainsFunc(c.Personal, func(entry personal.Match) bool { return entry.Match.Reach().MayMatchUnder(stream + "/") })
}

func (f *finder) hasRestored(stream string) bool {
	return slices.ContainsFunc(f.routes.ancestry(stream), func(name string) bool { return slices.Contains(f.restoredInto, name) })
}

// reached lists the streams that can have someone's messages.
func (f *finder) reached() []covered {
	return storekit.Filter(f.all, func(c covered) bool {
		return slices.ContainsFunc(f.routes.ancestry(c.Name), f.isNamed) || f.hasRestored(c.Name)
	})
}

// checkStreamsExist fails for an entry that spells out a stream of which nothing is known. One that runs have seen may still be in an archive.
func (f *finder) checkStreamsExist(ctx context.Context) error {
	for _, entry := range f.Personal {
		name, _, isSpelledOut := strings.Cut(entry.Match.Reach().Prefix(), "/")
		leadsBack := func(c covered) bool { return slices.Contains(f.routes.ancestry(c.Name), name) }
		if !isSpelledOut || slices.ContainsFunc(f.all, leadsBack) {
			continue
		}
		samples, err := f.run.Memos.Load(ctx, historyMemo+name+"/")
		if err != nil {
			return err
		}
		if len(samples) == 0 {
			return fmt.Errorf("`personal` names the stream %s, which does not exist", name)
		}
	}
	return nil
}

// hit has no By for a message that is nobody's.
func (f *finder) hit(s *stream, m message) retention.Hit {
	sourcedFrom := m.header.Get(sourceHeader)
	names := f.routes.names(s.Name, m.subject, sourcedFrom)
	times := retention.Times{Created: m.time, LastActivity: m.time, Deleted: f.run.Now}
	obliged := s.Name
	from, isCopy := originOf(m)
	isRestored := isCopy && f.hasRestored(s.Name)
	if isRestored {
		names = append(names, f.routes.names(from.stream, m.subject, sourcedFrom)...)
		times = retention.Times{Created: from.published, LastActivity: from.published, Deleted: from.archived}
		obliged = from.stream
	}
	entry, whose := f.whose(f.people, names)
	if len(whose.By) == 0 {
		return retention.Hit{}
	}
	hit := retention.Hit{Whose: whose, Place: placeOf(entry), Finding: retention.Finding{
		Names: s.names(m), Standing: retention.Live, Current: !isRestored, Times: times, Bytes: new(s.size(m)),
		Keepers: minimumsOn(f.run, obliged).Keepers(times, f.run.Now),
	}}
	for _, name := range names[1:] {
		hit.Names = append(hit.Names, heldAs(name, times.Created))
	}
	_, own := f.whose(f.people, names[:1])
	switch {
	case isRestored:
		hit.Place = placeRestored
		hit.Names = append(hit.Names, heldAs(names[0], times.Created))
	case len(own.By) == 0:
		hit.Place = placeCopies
	}
	return hit
}

// isKept reports whether a hold or an obligation keeps a hit.
func (f *finder) isKept(hit retention.Hit) bool {
	isObligation := func(keeper retention.Keeper) bool { return keeper.Kind == retention.ByObligation }
	return f.run.Holds.Cover(hit.Names...) || slices.ContainsFunc(hit.Keepers, isObligation)
}

// erasesByPurge is true for a bucket that denies deletes. That cannot be undone, and a purge is how its own clients remove history.
func (s *stream) erasesByPurge() bool {
	return isBucket(s.Name) && s.DenyDelete && !s.DenyPurge && !s.Sealed
}

// refusal says why the server would not erase a message. It is empty if it would.
func (s *stream) refusal(m message) string {
	// A purge takes a filter in JSON, which must match this subject and no other.
	isPlain := isLiteralSubject(m.subject) && !strings.ContainsRune(m.subject, utf8.RuneError)
	switch {
	case s.Sealed:
		return "it is sealed"
	case s.erasesByPurge() && !isPlain:
		return "it has deny_delete, and a purge cannot name the subject"
	case s.DenyDelete && !s.erasesByPurge():
		return "it has deny_delete"
	}
	return ""
}

const reasonEarlierStays = "it has deny_delete, and a purge would take an earlier version that must stay"

// eachHit visits the people's messages in a pass, with what the server would refuse among their keepers.
func (f *finder) eachHit(ctx context.Context, pass reading, visit func(message, retention.Hit) error) error {
	s := pass.stream
	// staying has the subjects on which a purge cannot pass some message.
	staying := map[string]bool{}
	pass.visit = func(m message) error {
		hit := f.hit(s, m)
		if len(hit.By) == 0 {
			return nil
		}
		reason := s.refusal(m)
		if staying[m.subject] {
			reason = reasonEarlierStays
		}
		if s.erasesByPurge() && f.isKept(hit) {
			staying[m.subject] = true
		}
		if reason != "" {
			hit.Keepers = append(hit.Keepers, f.obstacle(s, reason))
		}
		return visit(m, hit)
	}
	return pass.readVersions(ctx, f.run.Holds)
}

// obstacle goes into a receipt, and a stream may be named after its person.
func (f *finder) obstacle(s *stream, reason string) retention.Keeper {
	return retention.Doubt(streamReason(f.people.Redact(s.Name), reason))
}

func (c *client) allOf(s *stream) reading {
	return reading{client: c, stream: s, after: s.before(), upTo: s.State.LastSeq, headersOnly: true}
}

// Find implements retention.Features. It reads the headers of each stream that can have someone's messages, once.
func (s *store) Find(ctx context.Context, run retention.Run, search retention.Search, found func(retention.Hit) error) (retention.Searched, error) {
	searched := retention.Searched{
		Places: append(storekit.Map(s.Personal, placeOf), placeCopies, placeRestored),
		NotObserved: []string{
			"replicas that are behind, and a cluster's Raft logs", "backups", "copies in other accounts or domains", "copies that were republished",
			"the bytes of messages that were removed earlier, in the server's block files", "the server's indexes of subjects", "consumers' names and filters",
		},
	}
	if slices.ContainsFunc(s.Personal, namesStreams) {
		searched.Stays = []string{namedStreams}
	}
	f, err := s.newFinder(ctx, run, search.People)
	if err != nil {
		return searched, err
	}
	for _, c := range f.reached() {
		if c.erasesByPurge() {
			searched.Stays = storekit.Union(searched.Stays, purgedBytes)
		}
		if slices.ContainsFunc(f.routes[c.Name], route.losesSubjects) {
			lost := fmt.Sprintf("the copies in stream %q whose first subject cannot be told from their new one", f.people.Redact(c.Name))
			searched.NotObserved = append(searched.NotObserved, lost)
		}
		if err := f.search(ctx, c, search.WithData, found); err != nil {
			return searched, err
		}
	}
	return searched, f.checkStreamsExist(ctx)
}

// exported is a message as its person gets it.
type exported struct {
	Sequence uint64          `json:"sequence"`
	Time     time.Time       `json:"time"`
	Message  json.RawMessage `json:"message"`
}

func (f *finder) search(ctx context.Context, c covered, withData bool, found func(retention.Hit) error) error {
	pass := f.allOf(c.stream)
	pass.headersOnly = !withData
	err := f.eachHit(ctx, pass, func(m message, hit retention.Hit) error {
		if withData {
			hit.Data = storekit.Encode(exported{Sequence: m.seq, Time: m.time, Message: c.record(m).Data})
		}
		return found(hit)
	})
	if err != nil || len(f.routes[c.Name]) == 0 {
		return err
	}
	return f.teachRoutes(ctx, c, found)
}

// teachRoutes tells everybody's request how an archived stream gets its copies; see routesIdentifier.
func (f *finder) teachRoutes(ctx context.Context, c covered, found func(retention.Hit) error) error {
	cursors, err := f.run.Memos.Load(ctx, cursorMemo+c.Name+"/")
	if err != nil || len(cursors) == 0 && !c.rule.archived() {
		return err
	}
	hit := retention.Hit{Finding: retention.Finding{Standing: retention.Gone}, Place: placeCopies}
	hit.Learnt = []retention.Who{f.routes.taught(c.Name)}
	for _, person := range f.people.All() {
		if len(person.Values) > 0 {
			hit.By = append(hit.By, retention.PersonValue{Person: person.ID, Who: f.people.Fold(person.Values[0])})
		}
	}
	return found(hit)
}
