package erasure

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/keeptil/keeptil/internal/retention"
)

// maxDraftBytes bounds one line of a file of requests.
const maxDraftBytes = 1 << 20

const draftForm = `a line is like {"name": "ticket-4711", "who": {"email": "someone@example.com"}, "received": "2027-01-31"}`

// ReadDrafts reads requests as JSON lines. Its errors give the line, and never quote it.
func ReadDrafts(from io.Reader) (drafts []Draft, err error) {
	lines := bufio.NewScanner(transform.NewReader(from, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxDraftBytes)
	for number := 1; lines.Scan(); number++ {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		draft, err := parseDraft(lines.Bytes())
		if err != nil {
			return nil, retention.Usagef("line %d: %w", number, err)
		}
		if len(drafts) == MaxDrafts {
			return nil, retention.Usagef("there are over %d requests; add them in parts", MaxDrafts)
		}
		drafts = append(drafts, draft)
	}
	if err := lines.Err(); err != nil {
		return nil, retention.Usagef("read the requests, whose lines may have up to 1 MiB: %w", err)
	}
	return drafts, nil
}

var errDraftForm = errors.New("it is not a request; " + draftForm)

func parseDraft(line []byte) (draft Draft, err error) {
	// The decoder would put a replacement character in the value, which then finds nobody.
	if !utf8.Valid(line) {
		return draft, errors.New("it is not UTF-8; save the file in that encoding")
	}
	if !json.Valid(line) {
		return draft, errDraftForm
	}
	seen := map[string]bool{}
	err = eachMember(line, func(key string, value json.RawMessage) (err error) {
		if seen[key] {
			return errors.New("it has a key twice")
		}
		seen[key] = true
		switch key {
		case "name":
			draft.Name, err = scalar(value)
		case "who":
			draft.Who, err = parseWho(value)
		case "received":
			draft.Received, err = parseReceived(value)
		default:
			err = errors.New("it has a key other than name, who and received; " + draftForm)
		}
		return err
	})
	return draft, err
}

func parseReceived(value json.RawMessage) (time.Time, error) {
	if string(value) == "null" {
		return time.Time{}, nil
	}
	text, err := scalar(value)
	if err != nil {
		return time.Time{}, err
	}
	received, err := retention.ParseTime(text)
	if err != nil {
		return received, errors.New("received is not a time such as 2027-01-31 or 2027-01-31T09:30:00Z")
	}
	return received, nil
}

// parseWho takes an object with one value or a list of them for each identifier, or the texts that --who takes.
func parseWho(value json.RawMessage) (values []retention.Who, err error) {
	if value[0] != '{' {
		texts, err := scalars(value)
		for _, text := range texts {
			identifier, value, _ := strings.Cut(text, "=")
			values = append(values, retention.Who{Identifier: identifier, Value: value})
		}
		return values, err
	}
	err = eachMember(value, func(identifier string, value json.RawMessage) error {
		texts, err := scalars(value)
		for _, text := range texts {
			values = append(values, retention.Who{Identifier: identifier, Value: text})
		}
		return err
	})
	return values, err
}

// eachMember visits a key that is given twice both times, where a map would lose one of its values.
func eachMember(object []byte, visit func(key string, value json.RawMessage) error) error {
	tokens := json.NewDecoder(bytes.NewReader(object))
	if start, err := tokens.Token(); err != nil || start != json.Delim('{') {
		return errDraftForm
	}
	for tokens.More() {
		key, keyErr := tokens.Token()
		var value json.RawMessage
		if errors.Join(keyErr, tokens.Decode(&value)) != nil {
			return errDraftForm
		}
		if err := visit(key.(string), value); err != nil {
			return err
		}
	}
	return nil
}

func scalars(value json.RawMessage) (texts []string, err error) {
	var elements []json.RawMessage
	if value[0] != '[' {
		elements = append(elements, value)
	} else if json.Unmarshal(value, &elements) != nil {
		return nil, errDraftForm
	}
	for _, element := range elements {
		text, err := scalar(element)
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return texts, nil
}

// scalar takes a whole number digit for digit. A spreadsheet writes a long one as 1.2e+18, which is somebody else's.
func scalar(value json.RawMessage) (text string, err error) {
	if value[0] == '"' {
		err = json.Unmarshal(value, &text)
		return text, err
	}
	if strings.Trim(string(value), "-0123456789") != "" {
		return "", errors.New("a value must be text or a whole number; " + draftForm)
	}
	return string(value), nil
}
