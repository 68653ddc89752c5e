package mongodb

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// init guesses a rule only for a collection whose name says that it holds events, and only by a field whose name says
// that it is their age. Most other data is in use however old it is, and nothing in a sample tells which.

var (
	wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	nonLetter = regexp.MustCompile(`[^a-z]+`)
)

// words spells any name as lower-case words with underscores between them. It leaves out digits and single letters, as in logs_v2.
func words[T ~string](name T) string {
	all := nonLetter.Split(strings.ToLower(wordStart.ReplaceAllString(string(name), "${1}_${2}")), -1)
	return strings.Join(slices.DeleteFunc(all, func(word string) bool { return len(word) < 2 }), "_")
}

// These match the words of a collection's name. Its last word says what it holds, and Mongoose runs the words together.
var (
	eventsLike = regexp.MustCompile(`(log|event|message|notification|metric|trace|span|click|page_?view|visit|impression|heartbeat|` +
		`error|attempt|login|reading|measurement|audit|audit_?trail|log_entry|log_entrie|activity|activitie|telemetry|history)s?$`)
	notEventsLike     = regexp.MustCompile(`(^|_)(blog|catalog|backlog)s?$|calendar|scheduled|planned|upcoming|canned|saved|pinned`)
	conversationsLike = regexp.MustCompile(`(thread|conversation|chat|session)s?$`)
	partsLike         = regexp.MustCompile(`(attachment|reaction|part|step|turn|feedback|comment|reply|replie)s?$`)

	accountsLike = regexp.MustCompile(`(user|account|customer|member|profile|client|contact|employee|patient|subscriber|admin|person|people)s?$`)
	sharedLike   = regexp.MustCompile(`(organi[sz]ation|org|tenant|company|companie|team|workspace|project|group|role|permission|` +
		`setting|config|configuration|preference|flag|template|product|plan|category|categorie|counter|sequence)s?$`)
	booksLike      = regexp.MustCompile(`(invoice|order|payment|transaction|ledger|receipt|refund|contract|consent|subscription)s?(_?(history|log|event)s?)?$`)
	migrationsLike = regexp.MustCompile(`migrat|change_?(log|lock)|schema_?(version|history)|flyway|mongock|mongobee`)
	queuesLike     = regexp.MustCompile(`(job|task|lock)s?$|queue|outbox|pending|agenda|hangfire|quartz|^celery`)
	keysLike       = regexp.MustCompile(`vault|^enxcol|(key|secret|credential|certificate)s?$`)
)

// These match the words of a field's name.
var (
	passwordLike  = regexp.MustCompile(`^(hashed_|encrypted_)?(password|passwd|pwd)(_hash|_digest)?$`)
	aggregateLike = regexp.MustCompile(`^(aggregate_(id|identifier|type)|persistence_id|stream_(revision|version))$`)
	queuedLike    = regexp.MustCompile(`^(next_run_at|locked_(at|by|until)|run_at)$`)
	// activeLike and newLike are a document's own times. One in an embedded user or order is not, so few may come before them.
	activeLike = regexp.MustCompile(ownPart + `(last_?(activity|active|message|event|seen|used|access|accessed|update|updated|modified)|updated?|modified|date_(updated|modified))` + timeWord + `$`)
	newLike    = regexp.MustCompile(ownPart + `((created?|creation|inserted|sent|received|logged|occurred|recorded|emitted|event|log|started)` + timeWord +
		`|date_created|time_?stamp|date_?time|time|date|ts|at|when)(_(utc|ms|ns))?$`)
)

const (
	ownPart  = `^((event_data|data|meta|metadata|headers?|timestamps|audit)_)?`
	timeWord = `(_?(at|on|time|date|ts|timestamp))?`
)

func (c *sampled) hasField(like *regexp.Regexp) bool {
	return slices.ContainsFunc(c.fields(), func(field fieldPath) bool { return like.MatchString(words(field)) })
}

func (c *sampled) isNamed(like *regexp.Regexp) bool { return like.MatchString(words(c.Name)) }

// whyLasting says what a collection holds, if that does not lose its use with age.
func (c *sampled) whyLasting() string {
	switch {
	case c.bucket != nil:
		return "it has GridFS files, which other documents may refer to"
	case c.isNamed(keysLike), slices.Contains(c.fields(), "keyMaterial"), !c.Options.EncryptedFields.IsZero():
		return "it has keys or their state, without which other data cannot be used"
	case c.isNamed(migrationsLike):
		return "it records migrations, which would run again"
	case c.isNamed(queuesLike), c.hasField(queuedLike):
		return "it may have work that is still to be done"
	case c.isNamed(accountsLike), c.hasField(passwordLike):
		return "it has accounts, which stay in use however old they are"
	case c.isNamed(sharedLike):
		return "its documents stay in use however old they are"
	case c.isNamed(booksLike):
		return "the law may say how long its records must be kept"
	case c.hasField(aggregateLike):
		return "it is an event store, whose state is rebuilt from all of its events"
	}
	return ""
}

// whyKept says why its documents should not go at the guessed age, whether alone or with a parent.
func (c *sampled) whyKept() string {
	age, hasAge := c.age()
	live := slices.IndexFunc(c.expiries, func(e expiry) bool { return !e.isIdle() && !e.partial })
	switch {
	case c.whyLasting() != "":
		return c.whyLasting()
	case c.Options.Capped:
		return "it is capped, and drops its oldest documents by itself"
	case len(c.documents) == 0:
		return "it is empty"
	case !hasAge:
		return "no field tells the age of its documents"
	case live >= 0 && !c.isConversationPart():
		return c.expiries[live].what + " deletes its documents already"
	}
	for _, f := range c.times {
		outlives := func(document bson.Raw) bool {
			return f.in(document).After(age.in(document).AddDate(guessedYears, 0, 0))
		}
		if slices.ContainsFunc(c.documents, outlives) {
			return fmt.Sprintf("a document's %s can be more than %d years after its %s", f.Field, guessedYears, age.Field)
		}
	}
	return ""
}

// isConversationPart reports whether its documents refer to those of a collection such as threads.
func (c *sampled) isConversationPart() bool {
	return slices.ContainsFunc(c.references, func(r seenReference) bool { return r.to.isNamed(conversationsLike) })
}

func (c *sampled) holdsEvents() bool { return c.isNamed(eventsLike) && !c.isNamed(notEventsLike) }

// mayHaveRule goes by the collection's name alone.
func (c *sampled) mayHaveRule() bool { return c.holdsEvents() || c.isNamed(conversationsLike) }

// whyNoRule says why the collection gets no rule of its own, if there is a reason.
func (c *sampled) whyNoRule() string {
	for _, r := range c.references {
		if r.isOfChild() && r.to.whyNotAsParent() == "" {
			return "its documents go with theirs in " + string(r.to.Name)
		}
	}
	why := c.whyNotAsParent()
	for _, r := range c.references {
		if why == "" && r.to.isNamed(conversationsLike) {
			why = "a rule on it alone would cut into the conversations of " + string(r.to.Name)
		}
	}
	return why
}

// whyNotAsParent says why the collection's documents cannot go together with all that refers to them.
func (c *sampled) whyNotAsParent() string {
	if !c.mayHaveRule() {
		return cmp.Or(c.whyLasting(), "nothing shows that it holds events")
	}
	why := cmp.Or(c.whyKept(), c.whyStranding())
	for _, r := range c.referrers {
		if why == "" {
			why = r.whyNotAChild()
		}
	}
	return why
}

// whyStranding names what only the collection's documents lead to: GridFS files, or the parts that they list.
func (c *sampled) whyStranding() string {
	for _, r := range c.references {
		leadsBack := slices.ContainsFunc(c.referrers, func(back seenReference) bool { return back.from == r.to })
		isPart := r.inArray && !leadsBack && (r.to.holdsEvents() || r.to.isNamed(partsLike))
		if r.to.bucket != nil || isPart {
			return fmt.Sprintf("it would strand what %s of %s refers to in %s", r.Key, c.Name, r.to.Name)
		}
	}
	return ""
}

// isOfChild goes by the names of the two collections.
func (r seenReference) isOfChild() bool {
	return !r.inArray && (r.from.holdsEvents() || r.from.isNamed(partsLike))
}

// whyNotAChild says why the referring documents cannot go with those that they refer to.
func (r seenReference) whyNotAChild() string {
	child := r.from
	hasOtherParent := slices.ContainsFunc(child.references, func(other seenReference) bool { return other != r && other.to.mayHaveRule() })
	switch {
	case !r.isOfChild(), hasOtherParent, child.whyKept() != "":
		return fmt.Sprintf("it would strand the documents of %s, which refer to it by %s", child.Name, r.Key)
	case len(child.referrers) > 0:
		return fmt.Sprintf("it would strand the documents of %s, which refer to its %s", child.referrers[0].from.Name, child.Name)
	}
	return child.whyStranding()
}

// timeLike keeps a number or a text that merely has the form of a time from passing for one.
var timeLike = regexp.MustCompile(`time|date|created|updated|modified|(^|_)(at|ts|on|when)$`)

// timeFields lists the fields, at the top or one level down, that have a time in every document.
func timeFields(documents []bson.Raw) (fields []timeField) {
	if len(documents) == 0 {
		return nil
	}
	for _, path := range pathsIn(documents[0], "") {
		formats := []timeFormat{asDate, asTimestamp, asDateOrTimestamp}
		if timeLike.MatchString(words(path)) {
			formats = append(formats, asSeconds, asMillis, asMicros, asNanos, asISO)
		}
		for _, format := range formats {
			f := timeField{Field: path, As: format}
			if !slices.ContainsFunc(documents, func(document bson.Raw) bool { return f.in(document).IsZero() }) {
				fields = append(fields, f)
				break
			}
		}
	}
	return fields
}

// age returns the field that a rule should go by. The last activity comes first, since a rule on it deletes least.
func (c *sampled) age() (timeField, bool) {
	for _, like := range []*regexp.Regexp{activeLike, newLike} {
		i := slices.IndexFunc(c.times, func(f timeField) bool { return like.MatchString(words(f.Field)) })
		if i >= 0 {
			return c.times[i], true
		}
	}
	return timeField{}, false
}
