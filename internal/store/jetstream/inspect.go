package jetstream

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

const neverExpires = "Nats-TTL: never"

// inspection is one call of Inspect.
type inspection struct {
	*store
	run    retention.Run
	query  retention.Query
	found  func(retention.Finding)
	method retention.Method
	// named and subject are the two parts of the query's Name.
	named, subject string
	// restoredInto are the streams that can have restored messages, including any whose config someone has replaced since.
	restoredInto []string
}

// Inspect reports each message as one finding.
func (s *store) Inspect(ctx context.Context, run retention.Run, query retention.Query, found func(retention.Finding)) (retention.Method, error) {
	in := inspection{store: s, run: run, query: query, found: found, method: retention.Method{
		How:         "read every restored message, and each stream's messages from the oldest, up to the first that is past neither the window nor max_age",
		NotObserved: []string{"bytes that stay in the server's block files", "replicas that are behind", "backups", "copies in other streams, accounts or domains"},
	}}
	in.named, in.subject, _ = strings.Cut(query.Name, "/")
	if query.Name != "" && !isMessageName(in.named, in.subject) {
		return in.method, retention.Usagef("%q is not STREAM/SUBJECT with no wildcard, such as ORDERS/orders.eu.created", query.Name)
	}
	err := in.readStreams(ctx)
	return in.method, err
}

func isMessageName(stream, subject string) bool {
	return isLiteralSubject(subject) && stream != "" && !strings.ContainsAny(stream, ".*>") && !strings.ContainsAny(stream+subject, " \t\r\n")
}

func (in *inspection) readStreams(ctx context.Context) error {
	places, err := restored.Places(ctx, in.run)
	if err != nil {
		return err
	}
	in.restoredInto = append(places, in.restoredStreams...)
	// Any stream's metadata may say that it is a restored one, so evidence reads the config of all.
	streams, err := in.streams(ctx, func(name string, r *rule) bool {
		return in.query.Deadline != nil || in.asksFor(name, r) || slices.Contains(in.restoredInto, name)
	})
	if err != nil {
		return err
	}
	findings := 0
	count := func(f retention.Finding) {
		if in.query.Selects(f) {
			findings++
			in.found(f)
		}
	}
	for _, c := range streams {
		if c.isRestored() || slices.Contains(in.restoredInto, c.Name) {
			err = in.readRestored(ctx, c.asRestored(), count)
		}
		if err == nil && !c.isRestored() && in.asksFor(c.Name, c.rule) {
			err = in.readMessages(ctx, covered{c.stream, c.rule.orZero()}, count)
		}
		if err != nil {
			return err
		}
	}
	if in.query.Name != "" && findings == 0 {
		in.found(in.gone(streams))
	}
	return nil
}

// asksFor reports whether the query can select any of a stream's own messages.
func (in *inspection) asksFor(stream string, r *rule) bool {
	q := in.query
	switch {
	case q.Name != "":
		return stream == in.named
	case q.ForHolds():
		return holdsOn(q.Holds, stream).Len() > 0
	case q.Deadline != nil:
		// A stream lists no message that was deleted.
		return q.Deadline.From != retention.FromDeleted && slices.Contains(r.orZero().lines(), q.Deadline.Rule)
	}
	return true
}

func (in *inspection) gone(streams []covered) retention.Finding {
	detail := "there is no stream " + in.named
	for _, c := range streams {
		if c.Name == in.named {
			detail = fmt.Sprintf("stream %s has %s; a message that the server drops by itself is in no run", c.Name, c.limits())
		}
	}
	names := retention.Names{{Text: in.query.Name}}
	return retention.Finding{Names: names, Rules: in.ruleFor(in.named).orZero().lines(), Standing: retention.Gone, Details: []string{detail}}
}

func (in *inspection) readRestored(ctx context.Context, r restoredStream, found func(retention.Finding)) error {
	return in.eachHeaderOn(ctx, r.stream, in.subject, func(m message) error {
		from, isCopy := originOf(m)
		if !isCopy && !r.isRestored() {
			return nil
		}
		f := r.copyOf(m).Finding(in.run.Now)
		f.Rules, f.Bytes = []string{"", restoredRule}, new(r.size(m))
		if isCopy {
			f.Rules = append(in.ruleFor(from.stream).orZero().lines(), restoredRule)
		}
		found(f)
		return nil
	})
}

func (in *inspection) readMessages(ctx context.Context, c covered, found func(retention.Finding)) error {
	e, err := in.effectOn(ctx, in.run, c)
	if err != nil {
		return err
	}
	deadline := in.query.Deadline
	if deadline != nil && c.AllowTTL {
		in.method.NotObserved = append(in.method.NotObserved, fmt.Sprintf("%s on the messages of stream %q that are within max_age", neverExpires, c.Name))
	}
	needsDetails := in.query.Name != ""
	finding := e.findings(in.run)
	pass := reading{client: in.client, stream: c.stream, after: c.before(), upTo: c.State.LastSeq, subject: in.subject, headersOnly: true}
	pass.visit = func(m message) error {
		if in.query.ForHolds() && !in.query.Holds.Cover(c.names(m)...) {
			return nil
		}
		f := finding(m)
		if needsDetails {
			f.Details = e.details(in.run, m)
			needsDetails = false
		}
		found(f)
		if deadline == nil || m.time.Before(deadline.Cutoff) {
			return nil
		}
		// Messages are in the order of their times, so the rest are younger still. Only one that outlives max_age can differ.
		if in.run.Holds.Cover(f.Names...) || c.AllowTTL && c.isPastMaxAge(m, in.run.Now) {
			return nil
		}
		return retention.ErrEnough
	}
	return pass.readVersions(ctx, in.run.Holds.With(in.query.Holds))
}

// findings returns the function that tells all that is known of a message in its own stream.
func (e effect) findings(run retention.Run) func(message) retention.Finding {
	var rules []string
	if e.rule.path != "" {
		rules = e.rule.lines()
	}
	obstacles := e.obstacle.keepers()
	window, serverMaxAge := e.whole.want().MaxAge, e.afterRun().want().MaxAge
	if len(obstacles) > 0 {
		serverMaxAge = e.withLimits(e.raise).want().MaxAge
	}
	return func(m message) retention.Finding {
		f := retention.Finding{
			Names: e.names(m), Rules: rules, Standing: retention.Live, Current: true, Keepers: slices.Clone(obstacles),
			Times: retention.Times{Created: m.time, LastActivity: m.time}, Bytes: new(e.size(m)),
		}
		if serverMaxAge > 0 && !e.outlivesMaxAge(m) {
			f.Expires = m.time.Add(serverMaxAge)
		}
		if e.goes.takes(e.stream, m) {
			f.Standing = retention.Expired
			if len(obstacles) == 0 {
				f.Expires = run.Now // a hold does not stop it, since the hold keeps the copy in the archive
			}
			return f
		}
		f.Keepers = append(f.Keepers, e.keepersOf(m, run.Now)...)
		switch {
		case e.asked.takes(e.stream, m):
			f.Standing = retention.Expired
			if len(f.Keepers) == 0 { // the stream has discard: new, or a purge ends at an earlier message
				f.Keepers = append(f.Keepers, e.keeper(e.reason()))
			}
		case len(rules) == 0:
		case window > 0:
			storekit.KeepForWindow(&f, run, "max_age", retention.Span(window), m.time)
		default:
			f.Keepers = append(f.Keepers, retention.Keeper{Kind: retention.ByRule, Name: "a stream with no max_age"})
		}
		return f
	}
}

// keepersOf lists what keeps one message beyond its rule's limits.
func (e effect) keepersOf(m message, now time.Time) []retention.Keeper {
	keepers := e.minimumKeepers(m, now)
	switch {
	case e.outlivesMaxAge(m):
		return append(keepers, retention.Doubt(neverExpires))
	case e.isPastMaxAge(m, e.Now.Add(-expiryLag)):
		return append(keepers, e.keeper(reasonLate))
	case e.withheld.MaxAge != 0 && e.byPurge.MaxAge == 0 && e.whole.lowered().MaxAge != 0:
		return append(keepers, e.keeper("it denies purges, and gets no max_age because of "+e.reason()))
	}
	return keepers
}

// details are what explain adds about the oldest message on a subject.
func (e effect) details(run retention.Run, m message) []string {
	details := []string{fmt.Sprintf("the oldest message on the subject has sequence %d", m.seq)}
	for _, hold := range run.Holds.Keepers(e.names(m)) {
		details = append(details, "hold "+hold.Name+" keeps the copy in the archive; the limits that the stream has still apply to the message")
	}
	// This is only a forecast, so it is no part of the finding's times.
	w := e.afterRun().window(e.rate)
	room := w.capacity - float64(e.State.LastSeq-min(m.seq, e.State.LastSeq))
	if !e.Sealed && !w.rejects && room > 0 && w.Rate > 0 && w.Binds != "max_age" {
		details = append(details, fmt.Sprintf("newer messages may push it out at about %s: the stream has room for %s, and takes %s a second",
			retention.FormatTime(e.Now.Add(seconds(room/w.Rate))), storekit.PolicyNumber(int64(w.capacity)), storekit.RoughRate(w.Rate)))
	}
	return details
}
