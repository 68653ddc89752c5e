package jetstream

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// checkPersonal refuses an entry that can match no STREAM/SUBJECT, since it would pass for "nothing found".
func (c *Config) checkPersonal(s *config.Section) {
	for i, entry := range c.Personal {
		text := entry.Match.String()
		stream, subject, _ := strings.Cut(text, "/")
		path := fmt.Sprintf("personal.%d.match", i)
		switch {
		case text == "":
		case stream == "" || subject == "" || strings.ContainsAny(stream, ".>") || strings.ContainsAny(text, " \t\r\n"):
			s.Failf(path, "must be STREAM/SUBJECT with no white space, such as \"ORDERS/orders.{user}.*\"; a KV bucket is the stream KV_NAME")
		case subject == ">" || strings.HasSuffix(subject, ".>"):
			s.Failf(path, "is a glob, in which * stands for any text; write * in place of >")
		}
	}
}

func personalOf(config retention.Config) *retention.Personal {
	c := config.(*Config)
	keys := c.Personal.Personal()
	if keys == nil {
		return nil
	}
	keys.ReadRecord = c.readRecord
	allPatterns := keys.HoldPatterns
	keys.HoldPatterns = func(people retention.People) []string {
		// A value with white space is in no subject, and a hold on such a pattern would be refused.
		return slices.DeleteFunc(allPatterns(people), func(pattern string) bool { return strings.ContainsAny(pattern, " \t\r\n") })
	}
	return keys
}

// whose tells whose a message is by any of its names, and returns the first entry that says so.
func (c *Config) whose(people retention.People, names []string) (first personal.Match, all retention.Whose) {
	for _, name := range names {
		entry, whose := c.Personal.Whose(people, name)
		if len(all.By) == 0 {
			first = entry
		}
		all.By = storekit.Union(all.By, whose.By...)
	}
	return first, all
}

// routesIdentifier records the routes into an archived stream with a request, since its records are read without the server.
// A value is the stream's name, a slash and the JSON of its lineage.
const routesIdentifier = retention.OwnIdentifier + "routes"

func (l lineage) taught(stream string) retention.Who {
	own := lineage{}
	for _, name := range l.ancestry(stream) {
		own[name] = l[name]
	}
	return retention.Who{Identifier: routesIdentifier, Value: stream + "/" + string(storekit.Encode(own))}
}

func (c *Config) readRecord(people retention.People, record retention.Record) (retention.RecordHit, error) {
	names := []string{string(record.Name)}
	stream, _, _ := strings.Cut(names[0], "/")
	for _, value := range people.Values(routesIdentifier) {
		text, isOfStream := strings.CutPrefix(value, stream+"/")
		if !isOfStream {
			continue
		}
		var routes lineage
		if err := json.Unmarshal([]byte(text), &routes); err != nil {
			return retention.RecordHit{}, fmt.Errorf("read the routes into a stream: %w", err)
		}
		names = storekit.Union(names, routes.namesOfRecord(record)...)
	}
	_, whose := c.whose(people, names)
	return retention.RecordHit{Whose: whose}, nil
}

// namesOfRecord is names for an archived message.
func (l lineage) namesOfRecord(record retention.Record) []string {
	stream, subject, _ := strings.Cut(string(record.Name), "/")
	var data struct {
		Headers map[string][]retention.Bytes `json:"headers"`
	}
	var sourcedFrom string
	if len(l[stream]) > 0 && json.Unmarshal(record.Data, &data) == nil && len(data.Headers[sourceHeader]) > 0 {
		sourcedFrom = string(data.Headers[sourceHeader][0])
	}
	return l.names(stream, subject, sourcedFrom)
}

// heldAs gives the name by which a hold reaches a copy through its original. When a bucket's original was replaced is not known.
func heldAs(name string, published time.Time) retention.Name {
	if isBucket(name) {
		return retention.Name{Text: name, Time: published, Until: retention.StillCurrent}
	}
	return retention.Name{Text: name, Time: published}
}

// NameRecords keeps an erasure from taking the archived copy of a held message.
func (s *store) NameRecords(ctx context.Context, run retention.Run, holds retention.Holds, archived retention.RecordWalk) (retention.RecordNamer, error) {
	own, err := nameVersions(ctx, holds, archived)
	if err != nil || run.Erasing.Len() == 0 || len(s.Personal) == 0 {
		return own, err
	}
	streams, err := s.streams(ctx, anyStream)
	routes := lineageOf(streams)
	if err != nil || len(routes) == 0 {
		return own, err
	}
	if own == nil {
		own = retention.Record.Names
	}
	return func(record retention.Record) retention.Names {
		names := own(record)
		for _, name := range routes.namesOfRecord(record)[1:] {
			names = append(names, heldAs(name, record.Time))
		}
		return names
	}, nil
}
