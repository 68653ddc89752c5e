package mongodb

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/draft"
)

// partsLike matches the words of a collection whose documents are of no use without their parent.
var partsLike = regexp.MustCompile(`(attachment|reaction|part|step|turn|feedback|comment|reply|replie)s?$`)

// These match the words of a field's name.
var (
	// activeLike and newLike are a document's own times. One in an embedded user or order is not, so few may come before them.
	activeLike = regexp.MustCompile(ownPart + `(last_?(activity|active|message|event|seen|used|access|accessed|update|updated|modified)|updated?|modified|date_(updated|modified))` + timeWord + `$`)
	newLike    = regexp.MustCompile(ownPart + `((created?|creation|inserted|sent|received|logged|occurred|recorded|emitted|event|log|started)` + timeWord +
		`|date_created|time_?stamp|date_?time|time|date|ts|at|when)(_(utc|ms|ns))?$`)
)

const (
	ownPart  = `^((event_data|data|meta|metadata|headers?|timestamps|audit)_)?`
	timeWord = `(_?(at|on|time|date|ts|timestamp))?`
)

func (c *sampled) dataset() draft.Dataset {
	return draft.Dataset{Name: string(c.Name), Fields: storekit.Map(c.fields(), func(field fieldPath) string { return string(field) })}
}

func (c *sampled) isNamed(like *regexp.Regexp) bool { return like.MatchString(draft.Words(c.Name)) }

// whyLasting says what a collection holds, if that does not lose its use with age.
func (c *sampled) whyLasting() string {
	switch {
	case c.bucket != nil:
		return "it has GridFS files, which other documents may refer to"
	case !c.Options.EncryptedFields.IsZero():
		return "it has encrypted fields, whose indexes only the application can keep up"
	}
	return c.dataset().WhyLasting()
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
	return slices.ContainsFunc(c.references, func(r seenReference) bool { return r.to.holdsConversations() })
}

func (c *sampled) holdsEvents() bool { return draft.Dataset{Name: string(c.Name)}.HoldsEvents() }

func (c *sampled) holdsConversations() bool {
	return draft.Dataset{Name: string(c.Name)}.HoldsConversations()
}

// mayHaveRule goes by the collection's name alone.
func (c *sampled) mayHaveRule() bool { return c.holdsEvents() || c.holdsConversations() }

// whyNoRule says why the collection gets no rule of its own, if there is a reason.
func (c *sampled) whyNoRule() string {
	for _, r := range c.references {
		if r.isOfChild() && r.to.whyNotAsParent() == "" {
			return "its documents go with theirs in " + string(r.to.Name)
		}
	}
	why := c.whyNotAsParent()
	for _, r := range c.references {
		if why == "" && r.to.holdsConversations() {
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
		if timeLike.MatchString(draft.Words(path)) {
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
		i := slices.IndexFunc(c.times, func(f timeField) bool { return like.MatchString(draft.Words(f.Field)) })
		if i >= 0 {
			return c.times[i], true
		}
	}
	return timeField{}, false
}
