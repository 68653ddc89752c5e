package mongodb

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// parseFilter reads a query that is written as YAML, or as one string of Extended JSON.
func parseFilter(section *config.Section, path string, node *config.Node) bson.D {
	if node == nil {
		return nil
	}
	section.ReportUnset(path, node)
	text := node.Text
	if node.Shape == config.Mapping {
		text = filterJSON(section, path, node)
	}
	var filter bson.D
	if !json.Valid([]byte(text)) || !strings.HasPrefix(strings.TrimSpace(text), "{") {
		section.Failf(path, `must be a query such as {status: closed}, or a string of JSON such as '{"status": "closed"}'`)
	} else if err := bson.UnmarshalExtJSON([]byte(text), false, &filter); err != nil {
		section.Failf(path, "is not valid Extended JSON: %v", err)
	} else if err := checkQuery(filter); err != nil {
		section.Failf(path, "%v", err)
	}
	section.Settings[path] = describeFilter(filter)
	return filter
}

func describeFilter(filter bson.D) string {
	text, _ := bson.MarshalExtJSON(filter, false, false) // it was read from this very form
	return string(text)
}

// checkQuery allows only conditions on fields. $expr and $where compare across types, so that a missing field is "less".
func checkQuery(query bson.D) error {
	if len(query) == 0 {
		return errors.New("has an empty query, which selects everything; give it a condition or remove it")
	}
	for _, condition := range query {
		if !strings.HasPrefix(condition.Key, "$") {
			continue
		}
		if !slices.Contains([]string{"$and", "$or", "$nor"}, condition.Key) {
			return fmt.Errorf("cannot use %s; a filter is made of conditions on fields, joined by $and, $or and $nor", condition.Key)
		}
		parts, _ := condition.Value.(bson.A)
		if len(parts) == 0 {
			return fmt.Errorf("%s needs a list of queries", condition.Key)
		}
		for _, part := range parts {
			inner, _ := part.(bson.D)
			if err := checkQuery(inner); err != nil {
				return err
			}
		}
	}
	return nil
}

func filterJSON(section *config.Section, path string, node *config.Node) string {
	var parts []string
	switch node.Shape {
	case config.Mapping:
		for _, child := range node.Children {
			parts = append(parts, quote(child.Key)+":"+filterJSON(section, path+"."+child.Key, child))
		}
		return "{" + strings.Join(parts, ",") + "}"
	case config.List:
		for i, child := range node.Children {
			parts = append(parts, filterJSON(section, path+"."+strconv.Itoa(i), child))
		}
		return "[" + strings.Join(parts, ",") + "]"
	default:
		text, err := scalarJSON(node)
		if err != nil {
			section.Failf(path, "%v", err)
		}
		return text
	}
}

func quote(text string) string { return string(storekit.Encode(text)) }

var (
	plainNumber = regexp.MustCompile(`^-?(0|[1-9]\d{0,17})(\.\d+)?$`)
	// unclear is what YAML readers disagree on: other spellings of numbers and of true, and dates.
	unclear = regexp.MustCompile(`(?i)^(yes|no|on|off|[-+]?[\d_]*\.?\d[\d_]*(e[-+]?\d+)?|0[xo][\da-f]+|[-+]?\.(inf|nan)|\d{4}-\d\d-\d\d([t ].*)?)$`)
	// shellValue is how mongosh writes a typed value. As text it would never equal that value.
	shellValue = regexp.MustCompile(`^((new )?(ObjectId|ISODate|Date|UUID|NumberLong|NumberInt|NumberDecimal)\(.*\)|/\^?.+/[imsx]*)$`)
)

// scalarJSON gives a value its type. The server compares within a type, so a wrong guess under $ne would select everything.
func scalarJSON(node *config.Node) (string, error) {
	text, word := node.Text, strings.ToLower(node.Text)
	switch {
	case node.Shape == config.Empty && text == "" || len(node.Variables) > 0 && strings.TrimSpace(text) == "":
		return "null", errors.New("is empty; give it a value, or write null")
	case node.Shape == config.Empty:
		return "null", nil
	case node.Key == "$date" && !plainNumber.MatchString(text):
		t, err := retention.ParseTime(text)
		return fmt.Sprintf(`{"$numberLong":"%d"}`, t.UnixMilli()), err
	case node.Quoted || node.Key == "$oid" || strings.HasPrefix(node.Key, "$number"):
		return quote(text), nil
	case word == "true" || word == "false":
		return word, nil
	case plainNumber.MatchString(text):
		return text, nil
	case unclear.MatchString(text) || shellValue.MatchString(text):
		return "null", errors.New("is ambiguous: put text in quotes, and write other values like true, 1000, " +
			"{$numberLong: 1700000000000000000}, {$date: 2026-01-31}, {$oid: HEX} or {$regex: PATTERN}")
	}
	return quote(text), nil
}
