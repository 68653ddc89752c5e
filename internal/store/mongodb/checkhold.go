package mongodb

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// holdChecker has what CheckHold needs of the database. It is read once, for however many holds are placed.
type holdChecker struct {
	aliases
	database databaseName
	stored   []collectionName
	reaches  map[collectionName]reach
	expiries map[collectionName][]expiry
}

func (s *store) newHoldChecker(ctx context.Context, run retention.Run) (*holdChecker, error) {
	catalog, err := s.db.catalog(ctx)
	if err != nil {
		return nil, err
	}
	s.remembered, err = loadRemembered(ctx, run)
	if err != nil {
		return nil, err
	}
	n := naming{aliases: newAliases(catalog, s.remembered), links: s.links()}
	c := &holdChecker{aliases: n.aliases, database: s.Database, stored: catalog.stored()}
	c.reaches = map[collectionName]reach{}
	c.expiries = map[collectionName][]expiry{}
	for _, name := range c.stored {
		c.reaches[name] = n.reachOf(name)
	}
	return c, nil
}

// CheckHold refuses a pattern that cannot match COLLECTION/ID, and warns of one that names no collection or that a TTL index defeats.
func (s *store) CheckHold(ctx context.Context, run retention.Run, hold retention.Hold) (err error) {
	if s.holdChecker == nil {
		s.holdChecker, err = s.newHoldChecker(ctx, run)
		if err != nil {
			return err
		}
	}
	c := s.holdChecker
	reached := storekit.Filter(c.stored, func(name collectionName) bool { return c.reaches[name].by(hold) })
	if err := c.checkSpelling(hold.Match, len(reached) > 0); err != nil {
		return err
	}
	for _, name := range reached {
		expiries, err := storekit.Cached(c.expiries, name, func() ([]expiry, error) { return s.db.expiries(ctx, c.catalog[name]) })
		if err != nil {
			return err
		}
		warnOfHeld(run, expiries, hold)
		if err := s.warnOfHeldGridFS(ctx, run, hold, name, reached); err != nil {
			return err
		}
	}
	if len(reached) == 0 {
		collection, _, _ := strings.Cut(hold.Match.String(), "/")
		run.Warnf("no_such_collection", "The pattern %s will keep nothing yet, since it names no collection%s. Unless the collection comes later, hold COLLECTION/ID with the right name.",
			hold.Match, c.catalog.hint(collection))
	}
	return nil
}

// wrappedObjectID finds an id as the shell or Extended JSON prints it.
var wrappedObjectID = regexp.MustCompile(`^(.*/)?(?:ObjectId\(["']?|\{\s*"\$oid"\s*:\s*")([[:xdigit:]]{24})["']?\s*[)}]$`)

// checkSpelling lets a collection that does not exist pass, since it may come later. reaches is set if the pattern may match in one that does.
func (c *holdChecker) checkSpelling(pattern retention.Pattern, reaches bool) error {
	text := pattern.String()
	refuse := func(right string) error {
		return retention.Usagef("a hold is on COLLECTION/ID, which %q is not; write %s", text, right)
	}
	wrapped := wrappedObjectID.FindStringSubmatch(text)
	bare := collectionName(strings.TrimSuffix(text, "/"))
	inDatabase, qualified := strings.CutPrefix(text, string(c.database)+".")
	collection, id := c.split(inDatabase)
	switch {
	case wrapped != nil:
		return retention.Usagef("write an ObjectId as its 24 hex digits alone: %s%s", cmp.Or(wrapped[1], "COLLECTION/"), wrapped[2])
	case strings.Contains(text, "ObjectId("):
		return retention.Usagef("write an ObjectId as its 24 hex digits alone, like threads/65a1b2c3d4e5f60718293a4b")
	case c.knows(bare):
		return retention.Usagef("a hold is on COLLECTION/ID; for the whole collection write %s/*", retention.EscapeGlob(string(bare)))
	case reaches:
		return nil
	case qualified && c.knows(collection):
		return refuse(string(collection) + "/" + cmp.Or(id, "*"))
	case strings.HasPrefix(text, "/"):
		return refuse("COLLECTION" + text)
	case strings.ContainsAny(text, "/*?"):
		return nil
	}
	for _, name := range slices.Backward(c.stored) {
		rest, starts := strings.CutPrefix(text, string(name))
		if starts && len(rest) > 1 && strings.ContainsAny(rest[:1], ".: ") {
			return refuse(string(name) + "/" + rest[1:])
		}
	}
	return refuse(fmt.Sprintf("COLLECTION/%s for a document, or %[1]s/* for a collection%s", text, c.catalog.suggest(text)))
}
