package mongodb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

// rulesFor says whose obligations bind a copy: those of the rule that made it, or else of the rules
// on its collection. With neither it is the empty rule, which stands for the store as a whole.
func (c *Config) rulesFor(madeBy string, collection collectionName) []string {
	if slices.Contains(c.RuleNames(), madeBy) {
		return []string{madeBy}
	}
	names := storekit.Map(c.rulesOn(collection), func(r *rule) string { return r.Name })
	if len(names) == 0 {
		return []string{""}
	}
	return names
}

// readRestoredCopies reports what restores have put in other databases.
func (in *inspection) readRestoredCopies(ctx context.Context) error {
	// A conversation's documents share its last activity, which is the time of the newest.
	newest := map[string]time.Time{}
	err := eachDecoded(ctx, in.db, copiesCollection, bson.D{}, func(e copyEntry) error {
		if len(e.Parent) > 0 {
			newest[e.conversation()] = retention.Latest(newest[e.conversation()], e.Time)
		}
		return nil
	})
	if err != nil {
		return err
	}
	query := bson.D{}
	if in.query.Name != "" {
		collection, _ := in.catalog.split(in.query.Name)
		query = or(where("collection", "$eq", collection), where("parent", "$eq", []byte(in.query.Name)))
	}
	copies := copyReader{db: in.db, run: in.run, naming: in.naming}
	return copies.each(ctx, query, func(c restoredCopy) error {
		f := c.Finding(in.run.Now)
		f.Rules = in.rulesFor(c.entry.Rule, c.entry.Collection)
		if !slices.ContainsFunc(in.Rules, func(r *rule) bool { return f.Under(r.Name) && len(r.links()) == 0 }) {
			f.Times.LastActivity = retention.Latest(c.entry.Time, newest[c.entry.conversation()])
		}
		in.explain(&f, "a restore left a copy in database "+string(c.entry.Database)+", to stay until "+retention.FormatTime(c.Until))
		in.report(in.naming.conversation(c.entry.Collection, c.document), f)
		return nil
	})
}

// readUnlistedCopies looks in the databases that the state remembers and the list of copies does not, as after it was dropped.
func (in *inspection) readUnlistedCopies(ctx context.Context) error {
	places, err := restored.Places(ctx, in.run)
	for _, place := range places {
		listed, listErr := in.db.listsCopiesIn(ctx, place)
		filled, err := in.db.sibling(databaseName(place)).hasDocuments(ctx)
		if err := errors.Join(listErr, err); err != nil {
			return err
		}
		if filled && !listed {
			const why = "%s, which no longer lists the copies there; delete them, and run `keeptil store retire %s restored/%s`"
			in.reportUnreadable("database "+place, fmt.Sprintf(why, copiesCollection, in.run.Store, place))
		}
	}
	return err
}

// readUndoCopies reports what a run has begun to delete, and still has a copy of.
func (in *inspection) readUndoCopies(ctx context.Context) error {
	undos, err := in.db.unfinished(ctx)
	if err != nil {
		return err
	}
	items := wholeItems(undos)
	for _, u := range undos {
		err := in.db.eachCopied(ctx, u, func(item retention.ID, collection collectionName, document bson.Raw) error {
			t := in.timeFieldOf(collection).in(document)
			f := retention.Finding{
				Names: in.naming.names(collection, document, t), Rules: in.rulesFor(u.Batch.Rule, collection), Standing: retention.Unreferenced,
				Times: retention.Times{Created: t, LastActivity: cmp.Or(items[item].Time, t), Deleted: u.head.Time},
			}
			in.explain(&f, "a run that has not finished has a copy in "+string(undoCollection))
			in.report(in.naming.conversation(collection, document), f)
			return nil
		})
		if err != nil {
			return err
		}
	}
	headless, err := in.db.headless(ctx, undos)
	for _, id := range headless {
		in.reportUnreadable(string(undoCollection)+"/"+id, "a run that has not finished writing or dropping its undo copy")
	}
	return err
}

// reportUnreadable reports copies of which nothing is known, so that they may be any rule's and of any age.
func (in *inspection) reportUnreadable(name, why string) {
	in.found(retention.Finding{
		Names: retention.Named(name, time.Time{}), Rules: append(in.RuleNames(), ""), Standing: retention.Unreferenced, Part: true,
		Keepers: []retention.Keeper{retention.Doubt(why)},
	})
}
