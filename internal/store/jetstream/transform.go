package jetstream

import (
	"cmp"
	"hash/fnv"
	"regexp"
	"slices"
	"strconv"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/storekit"
)

// mapping is a token of a transform's destination that is worked out from the subject, such as {{partition(10,1)}}.
type mapping struct {
	// function is in lower case, and is empty for a plain token.
	function  string
	arguments []string
}

var (
	numberedToken = regexp.MustCompile(`^\$([+-]?\d+)$`)
	// mappingCalls are in the order in which the server looks for them. It takes the first that it finds, and passes over the rest of the token.
	mappingCalls = storekit.Map(
		strings.Fields("wildcard partition splitfromleft splitfromright slicefromleft slicefromright right left split random"),
		func(function string) *regexp.Regexp {
			return regexp.MustCompile(`(?i)\{\{\s*(` + function + `)\s*\((.*)\)\s*\}\}`)
		})
)

func parseMapping(token string) mapping {
	numbered := numberedToken.FindStringSubmatch(token)
	if numbered != nil {
		return mapping{"wildcard", numbered[1:]}
	}
	if !strings.HasPrefix(token, "{{") || !strings.HasSuffix(token, "}}") {
		return mapping{}
	}
	for _, call := range mappingCalls {
		found := call.FindStringSubmatch(token)
		if found != nil {
			return mapping{strings.ToLower(found[1]), storekit.Map(strings.Split(found[2], ","), strings.TrimSpace)}
		}
	}
	return mapping{function: "unknown"}
}

// number is zero for an argument that is missing, or is no number.
func (m mapping) number(argument int) int {
	if argument >= len(m.arguments) {
		return 0
	}
	n, _ := strconv.Atoi(m.arguments[argument])
	return n
}

// wildcard gives the token that an argument names. It counts the source's wildcards from 1.
// The server takes a lower number for the subject's first token, which is therefore at 0.
func (m mapping) wildcard(argument int, wildcards []string) string {
	n := max(m.number(argument), 0)
	if n >= len(wildcards) {
		return ""
	}
	return wildcards[n]
}

// value is empty for a function that keeptil does not know.
func (m mapping) value(subject string, wildcards []string) string {
	token := m.wildcard(0, wildcards)
	switch m.function {
	case "wildcard":
		return token
	case "partition":
		return m.partition(subject, wildcards)
	case "random":
		return "0"
	case "split":
		return splitAt(token, m.arguments[len(m.arguments)-1])
	}
	return cutToken(m.function, token, m.number(1))
}

// partition hashes the wildcards that the arguments name, or else the whole subject.
func (m mapping) partition(subject string, wildcards []string) string {
	key := subject
	if len(m.arguments) > 1 {
		key = ""
	}
	for i := 1; i < len(m.arguments); i++ {
		key += m.wildcard(i, wildcards)
	}
	hash := fnv.New32a()
	hash.Write([]byte(key))
	return strconv.Itoa(int(hash.Sum32()) % max(m.number(0), 1))
}

// splitAt makes a token of each piece between delimiters. Like the server, it keeps one empty token where there are several delimiters at the start.
func splitAt(token, delimiter string) string {
	pieces := slices.DeleteFunc(strings.Split(token, delimiter), func(piece string) bool { return piece == "" })
	if delimiter != "" && strings.HasPrefix(token, delimiter+delimiter) {
		pieces = slices.Insert(pieces, 0, "")
	}
	return strings.Join(pieces, ".")
}

// cutToken has the functions that count bytes. They leave a token whole if it is too short.
func cutToken(function, token string, size int) string {
	if size <= 0 || size > len(token) {
		size = len(token)
	}
	rest := len(token) - size
	var pieces []string
	switch function {
	case "left":
		pieces = []string{token[:size]}
	case "right":
		pieces = []string{token[rest:]}
	case "splitfromleft":
		pieces = []string{token[:size], token[size:]}
	case "splitfromright":
		pieces = []string{token[:rest], token[rest:]}
	case "slicefromleft":
		pieces = sliced(token, size)
	case "slicefromright":
		odd := len(token) % max(size, 1)
		pieces = append([]string{token[:odd]}, sliced(token[odd:], size)...)
	}
	return strings.Trim(strings.Join(pieces, "."), ".")
}

func sliced(token string, size int) (pieces []string) {
	for piece := range slices.Chunk([]byte(token), max(size, 1)) {
		pieces = append(pieces, string(piece))
	}
	return pieces
}

func sourceOf(transform js.SubjectTransformConfig) string { return cmp.Or(transform.Source, ">") }

// applied gives the subject that a transform makes of another. It is empty where the transform does not take the subject.
func applied(transform js.SubjectTransformConfig, subject string) string {
	if transform.Destination == "" || sourceOf(transform) == ">" && transform.Destination == ">" {
		return subject
	}
	if !isLiteralSubject(subject) || !subjectFilter(sourceOf(transform)).matches(subject) {
		return ""
	}
	source := strings.Split(sourceOf(transform), ".")
	// The last of these has all that a > stands for.
	tokens := strings.SplitN(subject, ".", len(source))
	first, _, _ := strings.Cut(subject, ".")
	wildcards := []string{first}
	for i, token := range source {
		if token == "*" {
			wildcards = append(wildcards, tokens[i])
		}
	}
	destination := strings.Split(transform.Destination, ".")
	for i, token := range destination {
		m := parseMapping(token)
		switch {
		case token == ">":
			destination[i] = tokens[len(tokens)-1]
		case m.function != "":
			destination[i] = m.value(subject, wildcards)
		}
	}
	return strings.Join(destination, ".")
}

// undo gives the one subject that a transform turns into the given one.
func undo(transform js.SubjectTransformConfig, subject string) (original string, fits bool) {
	if transform.Destination == "" {
		return subject, subjectFilter(sourceOf(transform)).matches(subject)
	}
	destination := strings.Split(transform.Destination, ".")
	tokens := strings.SplitN(subject, ".", len(destination))
	if len(tokens) < len(destination) {
		return "", false
	}
	wildcards := map[int]string{}
	for i, token := range destination {
		m := parseMapping(token)
		switch {
		case m.function == "wildcard":
			wildcards[m.number(0)] = tokens[i]
		case m.function == "random" && strings.Trim(tokens[i], "0123456789") == "":
			tokens[i] = m.value(subject, nil) // any number is as good as another
		}
	}
	parts := strings.Split(sourceOf(transform), ".")
	seen := 0
	for i, part := range parts {
		switch part {
		case ">":
			parts[i] = tokens[len(tokens)-1]
		case "*":
			seen++
			parts[i] = wildcards[seen]
		}
	}
	original = strings.Join(parts, ".")
	return original, !slices.Contains(parts, "") && applied(transform, original) == strings.Join(tokens, ".")
}
