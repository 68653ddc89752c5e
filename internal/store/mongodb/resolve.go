package mongodb

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
)

func (s *store) Resolve(ctx context.Context, run retention.Run, hold retention.Hold) (retention.Match, error) {
	if strings.Contains(hold.Match.String(), "ObjectId(") {
		return retention.Match{}, retention.Usagef("write an ObjectId as its 24 hex digits alone, like threads/65a1b2c3d4e5f60718293a4b")
	}
	catalog, err := s.db.catalog(ctx)
	if err != nil {
		return retention.Match{}, err
	}
	if _, bare := catalog[collectionName(hold.Match.String())]; bare {
		return retention.Match{}, retention.Usagef("a hold is on COLLECTION/ID; for the whole collection write %s/*", hold.Match)
	}
	h, err := s.resolveHolds(ctx, catalog, retention.Holds{hold})
	if err != nil {
		return retention.Match{}, err
	}
	var pins []pin
	count := matchCount{store: s, holds: h, conversations: map[string]bool{}}
	for _, name := range catalog.names() {
		if catalog[name].isView() || h.reaching(name) == "" {
			continue
		}
		pins = append(pins, pin{Collection: name, UUID: catalog[name].uuid()})
		if err := count.add(ctx, name, hold.Match); err != nil {
			return retention.Match{}, err
		}
		if err := s.warnOfExpiry(ctx, run, catalog[name], h); err != nil {
			return retention.Match{}, err
		}
	}
	if len(pins) == 0 {
		collection, _, _ := strings.Cut(hold.Match.String(), "/")
		run.Warnf("no_such_collection", "%s names no collection, and a hold is on COLLECTION/ID%s", hold.Match, catalog.suggest(collection))
	}
	for _, l := range h.links {
		if h.reaching(l.Child) != "" {
			pins = append(pins, pin{Link: &l})
		}
	}
	for key, ids := range h.parents {
		for _, id := range ids {
			pins = append(pins, pin{Link: &key.link, Parent: &heldParent{ID: id, Key: retention.ID(key.text)}})
		}
	}
	match := retention.Match{Tally: retention.Tally{Items: count.documents + int64(len(count.conversations))}}
	match.Tally.Unsized = match.Tally.Items > 0
	for _, p := range pins {
		text, _ := json.Marshal(p) // it holds only text
		match.Pins = append(match.Pins, string(text))
	}
	slices.Sort(match.Pins)
	return match, nil
}

// matchCount counts what a hold covers as a plan would: a conversation is one item.
type matchCount struct {
	*store
	holds         holds
	documents     int64
	conversations map[string]bool
}

func (c *matchCount) add(ctx context.Context, name collectionName, pattern retention.Glob) error {
	parents := c.holds.parentsOf(name)
	asParent := slices.IndexFunc(c.holds.links, func(l link) bool { return l.Parent == name })
	f, timed := c.timeFieldOf(name)
	var fields []fieldPath
	if timed {
		fields = append(fields, f.Field)
	}
	for _, l := range parents {
		fields = append(fields, l.Key)
	}
	if asParent >= 0 {
		fields = append(fields, c.holds.links[asParent].parentField())
	}
	query := narrow(pattern, name, parents)
	for key := range c.holds.parents {
		if len(query) > 0 && slices.Contains(parents, key.link) {
			query = or(query, among(key.link.Key, readings(key.text)))
		}
	}
	return c.db.each(ctx, name, query, func(document bson.Raw) error {
		var t time.Time
		if timed {
			_, t, _ = f.read(document)
		}
		if c.holds.covering(name, document, t) == "" {
			return nil
		}
		for _, l := range parents {
			if keys, _ := l.Key.valuesIn(document); len(keys) > 0 {
				c.conversations[nameOf(l.Parent, keys[0])] = true
				return nil
			}
		}
		if asParent >= 0 {
			key := cmp.Or(c.holds.links[asParent].keyIn(document), idOf(document))
			c.conversations[nameOf(name, key)] = true
		} else {
			c.documents++
		}
		return nil
	}, only(fields...))
}

// narrow spares a hold on one document from reading whole collections.
func narrow(pattern retention.Glob, name collectionName, parents []link) bson.D {
	// A name in braces is an id of a rarer type, which has no reading.
	if !pattern.IsLiteral() || strings.Contains(pattern.Prefix(), "{") {
		return bson.D{}
	}
	named := func(collection collectionName, field fieldPath) bson.D {
		id, ok := strings.CutPrefix(pattern.Prefix(), string(collection)+"/")
		if !ok {
			return among(idField, nil)
		}
		return among(field, readings(id))
	}
	queries := []bson.D{named(name, idField)}
	for _, l := range parents {
		queries = append(queries, named(l.Parent, l.Key))
	}
	return or(queries...)
}

// timeFieldOf returns the first time field that the policy declares for a collection.
func (c *Config) timeFieldOf(name collectionName) (timeField, bool) {
	for _, r := range c.Rules {
		if slices.Contains(r.deletesFrom(), name) {
			return r.timeIn(name), true
		}
	}
	return timeField{}, false
}
