package draft

import (
	"regexp"
	"slices"
	"strings"
)

// A rule is guessed only where the name of a table, collection or folder says that its data loses its use with age.
// Most other data is in use however old it is, and nothing in a sample tells which.

var (
	wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	nonLetter = regexp.MustCompile(`[^a-z]+`)
)

// Words spells any name as lower-case words with underscores between them. It leaves out digits and single letters, as in logs_v2.
func Words[T ~string](name T) string {
	all := nonLetter.Split(strings.ToLower(wordStart.ReplaceAllString(string(name), "${1}_${2}")), -1)
	return strings.Join(slices.DeleteFunc(all, func(word string) bool { return len(word) < 2 }), "_")
}

// These match the Words of a name. Its last word says what it holds, and some libraries run the words together.
var (
	events = regexp.MustCompile(`(log|event|message|notification|metric|trace|span|click|page_?view|visit|impression|heartbeat|` +
		`error|attempt|login|reading|measurement|audit|audit_?trail|log_entry|log_entrie|activity|activitie|telemetry|history)s?$`)
	notEvents     = regexp.MustCompile(`(^|_)(blog|catalog|backlog)s?$|calendar|scheduled|planned|upcoming|canned|saved|pinned`)
	conversations = regexp.MustCompile(`(thread|conversation|chat|session)s?$`)

	accounts = regexp.MustCompile(`(user|account|customer|member|profile|client|contact|employee|patient|subscriber|admin|staff|person|people|identity|identitie)s?$`)
	shared   = regexp.MustCompile(`(organi[sz]ation|org|tenant|company|companie|team|workspace|project|group|role|permission|` +
		`setting|config|configuration|preference|flag|template|product|plan|category|categorie|counter|sequence)s?$`)
	books      = regexp.MustCompile(`(invoice|order|payment|transaction|ledger|receipt|refund|contract|consent|subscription)s?(_?(history|log|event)s?)?$`)
	migrations = regexp.MustCompile(`migrat|change_?(log|lock)|schema_?(version|history)|flyway|mongock|mongobee`)
	queues     = regexp.MustCompile(`(job|task|lock)s?$|queue|outbox|pending|agenda|hangfire|quartz|^celery`)
	keys       = regexp.MustCompile(`vault|^enxcol|(key|secret|credential|certificate)s?$`)
)

// These match the Words of a field's name.
var (
	passwordField  = regexp.MustCompile(`^(hashed_|encrypted_)?(password|passwd|pwd)(_?hash|_?digest)?$`)
	aggregateField = regexp.MustCompile(`^(aggregate_(id|identifier|type)|persistence_id|stream_(revision|version))$`)
	queuedField    = regexp.MustCompile(`^(next_run_at|locked_(at|by|until)|run_at)$`)
	keyField       = regexp.MustCompile(`^key_material$`)
)

// Dataset is a table, a collection or a folder, as far as a guess goes by it.
type Dataset struct {
	Name   string
	Fields []string
}

func (d Dataset) isNamed(like *regexp.Regexp) bool { return like.MatchString(Words(d.Name)) }

func (d Dataset) hasField(like *regexp.Regexp) bool {
	return slices.ContainsFunc(d.Fields, func(field string) bool { return like.MatchString(Words(field)) })
}

// HoldsEvents reports whether it seems to record what has happened.
func (d Dataset) HoldsEvents() bool { return d.isNamed(events) && !d.isNamed(notEvents) }

// HoldsConversations reports whether it seems to have threads or sessions, which end once nobody adds to them.
func (d Dataset) HoldsConversations() bool { return d.isNamed(conversations) }

// HoldsAccounts reports whether it seems to have one record for each person.
func (d Dataset) HoldsAccounts() bool { return d.isNamed(accounts) || d.hasField(passwordField) }

// WhyLasting says what it holds, if that does not lose its use with age.
func (d Dataset) WhyLasting() string {
	switch {
	case d.isNamed(keys), d.hasField(keyField):
		return "it has keys or their state, without which other data cannot be used"
	case d.isNamed(migrations):
		return "it records migrations, which would run again"
	case d.isNamed(queues), d.hasField(queuedField):
		return "it may have work that is still to be done"
	case d.HoldsAccounts():
		return "it has accounts, which stay in use however old they are"
	case d.isNamed(shared):
		return "its records stay in use however old they are"
	case d.isNamed(books):
		return "the law may say how long its records must be kept"
	case d.hasField(aggregateField):
		return "it is an event store, whose state is rebuilt from all of its events"
	}
	return ""
}
