package redis

import (
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// What init can tell of a key from its name and its type.

// jobSystems know the keys of job queues by the names that their sources give them, after any prefix of the user's.
// An expiry on one loses jobs, or the way to their queue.
var jobSystems = []struct {
	name string
	keys *regexp.Regexp
}{
	{"Celery", regexp.MustCompile(`_kombu\.binding\.|unacked(_index|_mutex)?$|\x06\x16|(^|[:}])celery$|celery\.pidbox|^celeryev\.|chord-unlock-|(^|:)redbeat:`)},
	{"RQ", regexp.MustCompile(`(^|:)rq:`)},
	{"BullMQ", regexp.MustCompile(`(^|:)\{?bull(mq)?\}?:|:(stalled-check|waiting-children|prioritized)$`)},
	{"Dramatiq", regexp.MustCompile(`(^|:)dramatiq:|:__(acks|heartbeats)__|\.(msgs|DQ|XQ)$`)},
	{"Resque", regexp.MustCompile(`(^|:)resque:`)},
	{"Sidekiq", regexp.MustCompile(`(^|:)sidekiq:|^(schedule|retry|dead|processes)$|^stat:(processed|failed)`)},
}

var (
	// temporaryWords are in the names of keys that an application can do without after a while.
	temporaryWords = strings.Fields(`cache cached caches cart carts context csrf history idempotency log logs nonce otp ratelimit
		result results run runs sess session sessions temp tmp`)
	queueWords   = strings.Fields("queue queues outbox pending delayed schedule scheduled dlq")
	lockWords    = strings.Fields("lock locks mutex redlock semaphore lease leader")
	counterWords = strings.Fields("count counts counter counters id seq sequence stat stats offset offsets cursor")
	settingWords = strings.Fields("cfg conf config configs configuration feature features flag flags flipper setting settings")

	// celeryResult has no word of its own for what it is.
	celeryResult = regexp.MustCompile(`celery-task(set)?-meta-`)
	word         = regexp.MustCompile(`[A-Z]+[a-z]*|[a-z]+`)
)

// firstWord gives where the first of some words ends in a name, or -1.
func firstWord(name string, words []string) int {
	for _, at := range word.FindAllStringIndex(name, -1) {
		if slices.Contains(words, strings.ToLower(name[at[0]:at[1]])) {
			return at[1]
		}
	}
	return -1
}

// temporaryUpTo gives where a name has said that its key is temporary, or -1.
func temporaryUpTo(name string) int {
	at := celeryResult.FindStringIndex(name)
	if at != nil {
		return at[1]
	}
	return firstWord(name, temporaryWords)
}

// jobSystemOf is empty for a key of no known job queue.
func jobSystemOf(key string) string {
	for _, system := range jobSystems {
		if system.keys.MatchString(key) {
			return system.name
		}
	}
	return ""
}

// whyLasting says what a key seems to be, if that is something which must not expire.
func whyLasting(key, keyType string) string {
	has := func(words []string) bool { return firstWord(key, words) >= 0 }
	// In session_id:7, the word only says what follows.
	counts := firstWord(idLabel.ReplaceAllString(key, ""), counterWords) >= 0
	switch {
	case keyType == "stream":
		return "streams, whose expiry would drop their consumer groups and unread entries"
	case has(queueWords) || keyType == "list" && (temporaryUpTo(key) < 0 || !strings.Contains(withoutIDs(key), "*")):
		return "queues, whose expiry would drop waiting work"
	case has(lockWords):
		return "locks, which their owners release"
	case has([]string{"cache", "cached"}): // a copy of a counter or of a setting can be made again
		return ""
	case counts:
		return "counters, which would start again from zero"
	case has(settingWords):
		return "configuration"
	}
	return ""
}

var (
	idLabel = regexp.MustCompile(`(?i)id[:/._=-]`)
	// token is an email address, a UUID, or a run of letters and digits.
	token = regexp.MustCompile(`[\w.+-]+@[\w.-]+|[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|[[:alnum:]]+`)
	// numberedWord is a token such as session42.
	numberedWord = regexp.MustCompile(`^([A-Za-z]{3,})\d+$`)
	// idRun is several ids with only separators between them.
	idRun = regexp.MustCompile(`\*([:/._|-]+\*)+`)
)

// withoutIDs gives a glob with a * in place of each part of a key that looks like an id.
func withoutIDs(key string) string {
	var glob strings.Builder
	end := 0
	for _, at := range token.FindAllStringIndex(key, -1) {
		text := key[at[0]:at[1]]
		hasDigit := strings.ContainsAny(text, "0123456789")
		numbered := numberedWord.FindStringSubmatch(text)
		switch {
		case numbered != nil && strings.Trim(numbered[1], "abcdef") != "":
			text = numbered[1] + "*"
		case strings.Contains(text, "@"), strings.Trim(text, "0123456789") == "", hasDigit && len(text) >= 6, len(text) >= 24:
			text = "*"
		}
		glob.WriteString(retention.EscapeGlob(key[end:at[0]]) + text)
		end = at[1]
	}
	return idRun.ReplaceAllString(glob.String()+retention.EscapeGlob(key[end:]), "*")
}

// longestShape is how much of a name is looked at.
const longestShape = 500

// shapeOf gives a glob for the keys that are like one: those with its prefix, its suffix or both. It is empty for a key that is like no other.
func shapeOf(key string) string {
	if len(key) > longestShape {
		key = strings.ToValidUTF8(key[:exampleLength], "") + ":0"
	}
	shape := withoutIDs(key)
	said := temporaryUpTo(shape)
	if said >= 0 && strings.ContainsAny(shape[said:], ":/*") {
		return upToFirst(shape, said, ":/*")
	}
	first, last := strings.IndexAny(shape, ":/"), strings.LastIndexAny(shape, ":/")
	switch {
	case shape == "*":
		return ""
	case shape != retention.EscapeGlob(key):
		return shape
	case said >= 0 && first < last: // user:ann:cart
		return shape[:first+1] + "*" + shape[last:]
	case said >= 0 && last >= 0: // ann:cart
		return "*" + shape[last:]
	case said >= 0 && strings.ContainsAny(shape[said:], "_-."): // sess_abc
		return upToFirst(shape, said, "_-.")
	case first >= 0:
		return shape[:first+1] + "*"
	}
	return ""
}

// upToFirst keeps a glob up to the first of some characters after a place, and takes anything from there on.
func upToFirst(glob string, from int, characters string) string {
	end := from + strings.IndexAny(glob[from:], characters)
	return strings.TrimRight(glob[:end+1], `*\`) + "*"
}
