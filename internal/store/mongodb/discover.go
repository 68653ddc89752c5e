package mongodb

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/draft"
)

const (
	draftedDatabases   = 20
	draftedCollections = 100
	// sampledDocuments are read from each end of a collection.
	sampledDocuments = 20
	// guessedYears is the window of every guessed rule.
	guessedYears = 2
)

// ourAddress matches an address that can only be MongoDB's: by its scheme, its usual port, or its socket's name.
var ourAddress = regexp.MustCompile(`(?i)^mongodb(\+srv)?://|^[^/]*:2701[789](/[^/]*)?$|^/.*/mongodb-\d+\.sock$`)

func discover(ctx context.Context, address string, _ config.Environment) (drafts []config.Draft, err error) {
	if !ourAddress.MatchString(address) {
		return nil, nil
	}
	c := &Config{}
	if err := c.URL.UnmarshalText([]byte(address)); err != nil {
		return nil, retention.Usagef("the address %w", err)
	}
	s, err := c.connect(options.Client())
	if err != nil {
		return nil, err
	}
	defer s.Close()
	names, err := s.databases(ctx)
	for _, name := range names {
		w := draft.New("history", c.URL.URL, "MONGODB_URL")
		w.Key("database", name)
		db := s.db.sibling(databaseName(name))
		samples, err := db.sampleAll(ctx, w)
		if err != nil {
			return nil, err
		}
		if err := db.findReferences(ctx, samples); err != nil {
			return nil, err
		}
		guessRules(w, samples)
		done := w.Finish("collections")
		done.Text += guessPersonal(samples)
		drafts = append(drafts, done)
	}
	return drafts, err
}

// databases lists the one in the URL, or else all of the users'.
func (s *store) databases(ctx context.Context) ([]string, error) {
	if s.URL.defaultDatabase() != "" {
		return []string{s.URL.database}, nil
	}
	names, err := s.db.Client().ListDatabaseNames(ctx, bson.D{})
	if err != nil {
		return nil, fmt.Errorf("list the databases: %w", err)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return new(databaseName).UnmarshalText([]byte(name)) != nil })
	if len(names) == 0 || len(names) > draftedDatabases {
		return nil, retention.Usagef("the server has %d databases; name one in the URL, as in mongodb://host/NAME?authSource=admin", len(names))
	}
	return slices.Sorted(slices.Values(names)), nil
}

// sampled is what a few documents show of a collection.
type sampled struct {
	collection
	documents []bson.Raw
	size      int64
	expiries  []expiry
	// bucket is set for the files of a GridFS bucket.
	bucket *gridFS
	// times are all its time fields.
	times []timeField
	// references lead from its documents to those of other collections, and referrers the other way.
	references, referrers []seenReference
}

func (d database) sampleAll(ctx context.Context, w *draft.Writer) ([]*sampled, error) {
	catalog, err := d.catalog(ctx)
	if err != nil {
		return nil, err
	}
	var all []*sampled
	for _, name := range catalog.names() {
		if len(all) == draftedCollections {
			w.Comment("The collections from %s on were not read. Check that none of them refers to documents that a rule below deletes.", name)
			break
		}
		bucket, isGridFS, err := d.gridFSOf(ctx, name)
		switch {
		case err != nil:
			return nil, err
		case isGridFS && name == bucket.chunks:
		case catalog[name].isView():
			explainNoRule(w, name, "it is a view, and has no documents of its own")
		case catalog[name].Type != "collection":
			explainNoRule(w, name, "it is a time-series collection, whose own expireAfterSeconds does the job")
		case new(collectionName).UnmarshalText([]byte(name)) != nil:
			explainNoRule(w, name, "a rule cannot name a collection with a $ or a *")
		default:
			found, err := d.sample(ctx, catalog[name])
			if err != nil {
				return nil, err
			}
			if isGridFS {
				found.bucket = &bucket
			}
			all = append(all, found)
		}
	}
	if len(catalog) == 0 {
		w.Comment("This database has no collections.")
	}
	return all, nil
}

// sample reads both ends of a collection, since an application's documents change their form over the years.
func (d database) sample(ctx context.Context, c collection) (_ *sampled, err error) {
	found := &sampled{collection: c}
	found.size, err = d.in(c.Name).EstimatedDocumentCount(ctx)
	if err != nil {
		return nil, fmt.Errorf("count %s: %w", c.Name, err)
	}
	for _, order := range []int{-1, 1} {
		err := d.each(ctx, c.Name, bson.D{}, func(document bson.Raw) error {
			found.documents = append(found.documents, slices.Clone(document))
			return nil
		}, options.Find().SetLimit(sampledDocuments).SetSort(doc(string(idField), order)))
		if err != nil {
			return nil, err
		}
	}
	found.times = timeFields(found.documents)
	found.expiries, err = d.expiries(ctx, c)
	return found, err
}

// fields lists those that any sampled document has, at the top or one level down.
func (c *sampled) fields() (fields []fieldPath) {
	for _, document := range c.documents {
		fields = addNew(fields, fieldsThroughArrays(document)...)
	}
	return fields
}

func pathsIn(document bson.Raw, under string) (paths []fieldPath) {
	elements, _ := document.Elements() // the driver has checked the reply
	for _, element := range elements {
		var path fieldPath
		if inner, ok := element.Value().DocumentOK(); ok && under == "" {
			paths = append(paths, pathsIn(inner, element.Key()+".")...)
		} else if path.UnmarshalText([]byte(under+element.Key())) == nil {
			paths = append(paths, path)
		}
	}
	return paths
}

func explainNoRule(w *draft.Writer, name collectionName, why string) {
	w.Comment("No rule is guessed for %s, since %s.", name, why)
}

// guessRules writes for each collection a rule, or the reason why it has none.
func guessRules(w *draft.Writer, samples []*sampled) {
	for _, c := range samples {
		times := strings.Join(storekit.Map(c.times, timeField.String), ", ")
		w.Comment("%s has %s. Its time fields: %s.", c.Name, storekit.Counted(c.size, "document"), cmp.Or(times, "none found"))
		for _, e := range c.expiries {
			if e.isIdle() {
				w.Comment("%s deletes nothing, since it passes over BSON timestamps.", e.what)
			}
		}
		why := c.whyNoRule()
		switch {
		case why != "":
			explainNoRule(w, c.Name, why)
		case len(c.referrers) == 0:
			w.Guess(string(c.Name), fmt.Sprintf("%s, older_than: %dy", c.keys(), guessedYears))
		default:
			children := storekit.Map(c.referrers, func(r seenReference) string { return "{" + r.from.keys() + ", " + r.keys() + "}" })
			w.Guess(string(c.Name), fmt.Sprintf("%s, older_than: %dy, children: [%s]", c.keys(), guessedYears, strings.Join(children, ", ")))
		}
		if c.bucket != nil {
			w.Comment("To expire whole files, write: - %s", c.bucket.fileRule(fmt.Sprint(guessedYears, "y"), ""))
		}
	}
}

// keys are those that a rule and an entry of `children` share.
func (c *sampled) keys() string {
	f, _ := c.age()
	format := ""
	if f.As != "" {
		format = ", as: " + string(f.As)
	}
	return fmt.Sprintf("collection: %s, time: {field: %s%s}", config.Quote(string(c.Name)), config.Quote(string(f.Field)), format)
}
