package jetstream

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/draft"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

const draftedStreams = 200

func discover(ctx context.Context, address string, _ config.Environment) ([]config.Draft, error) {
	c := &Config{}
	// Without a scheme, an address may be of any kind.
	isNATS := strings.Contains(address, "://") && c.URL.UnmarshalText([]byte(address)) == nil && slices.Contains(schemes, c.URL.Scheme())
	if !isNATS {
		return nil, nil
	}
	if err := c.URL.check(); err != nil {
		return nil, retention.Usagef("the address %w", err)
	}
	s, err := c.open()
	if err != nil {
		return nil, err
	}
	defer s.Close()
	if _, err := s.identity(ctx); err != nil { // it says at once if JetStream is off
		return nil, err
	}
	all := 0
	streams, err := s.streams(ctx, func(string, *rule) bool {
		all++
		return all <= draftedStreams
	})
	if err != nil {
		return nil, err
	}
	w := draft.New("events", c.URL.URL, "NATS_URL")
	var guesses []string
	for _, found := range streams {
		guesses = append(guesses, found.guessPersonal()...)
		found.draft(w)
	}
	if all == 0 {
		w.Comment("There is no stream yet.")
	} else if all > draftedStreams {
		w.Comment("%d more streams were not read.", all-draftedStreams)
	}
	done := w.Finish("streams")
	done.Text += personal.DraftMatches(guesses)
	return []config.Draft{done}, nil
}

// guessPersonal takes a wildcard that follows a word such as "users" for the place of an id. A > may stand for the id alone, or for more.
func (s *stream) guessPersonal() (patterns []string) {
	for _, subject := range s.Subjects {
		for _, tail := range []string{"*", "*.*"} {
			guess := personal.GuessMatch(strings.Replace(subject, ">", tail, 1))
			if guess != "" && !s.isRestored() {
				patterns = append(patterns, retention.EscapeGlob(s.Name)+"/"+strings.ReplaceAll(guess, retention.EscapeGlob("*"), "*"))
			}
		}
	}
	return patterns
}

// lastingWord is in the names of streams whose old messages are still needed: waiting work, or the state of something.
var lastingWord = regexp.MustCompile(`(?i)(^|[^a-z])(queues?|jobs?|tasks?|outbox|dlq|dead|config|settings|state|snapshots?|ledger|audit|event_?store)($|[^a-z])`)

// againstGuess says why an old message of a stream may still be needed. It is empty where nothing suggests that.
func (s *stream) againstGuess() string {
	isOfBucket := func(subject string) bool {
		return strings.HasPrefix(subject, "$KV.") || strings.HasPrefix(subject, "$O.")
	}
	switch {
	case s.Mirror != nil:
		return "it mirrors " + s.Mirror.Name + ", perhaps as its backup"
	case len(s.Sources) > 0:
		return "it copies from " + s.Sources[0].Name + ", perhaps to keep those messages for longer"
	case s.MaxPerSubject > 0 || s.AllowRollup || s.AllowCounter || slices.ContainsFunc(s.Subjects, isOfBucket):
		return "its last message on a subject may be a live value"
	case s.AllowSchedules:
		return "a limit would remove its schedules"
	case s.DenyDelete || s.DenyPurge || s.Discard == "new":
		return "it was set up to lose no message"
	case lastingWord.MatchString(s.Name):
		return "its name suggests waiting work, or a record that must last"
	}
	return ""
}

func (s *stream) draft(w *draft.Writer) {
	about, l := s.Name+": "+s.contents(), s.limits()
	keys := []string{"match: " + config.Quote(retention.EscapeGlob(s.Name))}
	switch {
	case isBucket(s.Name):
		w.Comment("%s; a key-value or object store, where a limit would remove live values", about)
	case isServerOwned(s.Name):
		w.Comment("%s; the server's own, where a limit would remove MQTT sessions and retained values", about)
	case s.isRestored():
		w.Comment("%s; restored from an archive, so no rule applies to it", about)
	case s.isQueue():
		w.Comment("%s; %s, where a limit would drop what is not yet consumed", about, s.queueKind())
	case s.Sealed:
		w.Comment("%s; sealed, so its limits cannot change", about)
	case l == limits{} && s.againstGuess() != "":
		w.Comment("%s; it has no limits, and gets no rule since %s", about, s.againstGuess())
	case l == limits{}:
		w.Comment("%s; it has no limits", about)
		w.Guess(s.Name, keys[0]+", max_age: 30d")
	default:
		if l.MaxAge > 0 {
			keys = append(keys, fmt.Sprint("max_age: ", retention.Span(l.MaxAge)))
		}
		if l.MaxMessages > 0 {
			keys = append(keys, "max_messages: "+storekit.PolicyNumber(l.MaxMessages))
		}
		if l.MaxBytes > 0 {
			keys = append(keys, "max_bytes: "+storekit.PolicyNumber(l.MaxBytes))
		}
		w.Comment("%s; these are the limits that it has", about)
		w.Rule(s.Name, strings.Join(keys, ", "))
	}
}
