package mongodb

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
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
	sampledDocuments   = 20
)

func discover(ctx context.Context, address string, _ config.Environment) (drafts []config.Draft, err error) {
	c := &Config{}
	ours := c.URL.UnmarshalText([]byte(address)) == nil && c.knownScheme()
	if !ours {
		return nil, nil
	}
	s, err := c.connect(options.Client())
	if err != nil {
		return nil, err
	}
	defer s.Close()
	names, err := s.databases(ctx)
	for _, name := range names {
		w := draft.New("history", c.URL, "MONGODB_URL")
		w.Key("database", name)
		db := database{s.db.Client().Database(name)}
		samples, err := db.sampleAll(ctx, w)
		if err != nil {
			return nil, err
		}
		if err := db.guessRules(ctx, w, samples); err != nil {
			return nil, err
		}
		done := w.Finish("collections")
		done.Text += guessPersonal(samples)
		drafts = append(drafts, done)
	}
	return drafts, err
}

// databases lists the one in the URL, or else all of the users'. A URL often names admin, only to log in there.
func (s *store) databases(ctx context.Context) ([]string, error) {
	unusable := func(name string) bool { return name == "" || new(databaseName).UnmarshalText([]byte(name)) != nil }
	place, _, _ := strings.Cut(strings.SplitN(s.URL.String(), "://", 2)[1], "?")
	_, path, _ := strings.Cut(place, "/")
	if name, err := url.PathUnescape(path); err == nil && !unusable(name) {
		return []string{name}, nil
	}
	names, err := s.db.Client().ListDatabaseNames(ctx, bson.D{})
	if err != nil {
		return nil, fmt.Errorf("list the databases: %w", err)
	}
	names = slices.DeleteFunc(names, unusable)
	if len(names) == 0 || len(names) > draftedDatabases {
		return nil, retention.Usagef("the server has %d databases; name one in the URL, as in mongodb://host/NAME?authSource=admin", len(names))
	}
	return slices.Sorted(slices.Values(names)), nil
}

// sampled is what a few documents show of a collection.
type sampled struct {
	name      collectionName
	documents []bson.Raw
	// times has the likeliest first.
	times []timeField
	// parent is the collection whose rule takes this one among its children.
	parent   *sampled
	children []string
}

func (d database) sampleAll(ctx context.Context, w *draft.Writer) ([]*sampled, error) {
	catalog, err := d.catalog(ctx)
	if err != nil {
		return nil, err
	}
	var all []*sampled
	for _, name := range catalog.names() {
		if len(all) == draftedCollections {
			w.Comment("The collections from %s on were not read.", name)
			break
		}
		if catalog[name].Type != "collection" || new(collectionName).UnmarshalText([]byte(name)) != nil {
			w.Comment("%s can have no rule.", name)
			continue
		}
		found, err := d.sample(ctx, w, catalog[name])
		if err != nil {
			return nil, err
		}
		all = append(all, found)
	}
	if len(catalog) == 0 {
		w.Comment("This database has no collections.")
	}
	return all, nil
}

func (d database) guessRules(ctx context.Context, w *draft.Writer, samples []*sampled) error {
	all := storekit.Filter(samples, func(c *sampled) bool { return len(c.times) > 0 })
	for _, parent := range all {
		for _, child := range all {
			if err := d.adopt(ctx, parent, child); err != nil {
				return err
			}
		}
	}
	for _, c := range all {
		keys := c.keys() + ", older_than: 2y"
		if len(c.children) > 0 {
			keys += ", children: [" + strings.Join(c.children, ", ") + "]"
		}
		if c.parent == nil {
			w.Guess(string(c.name), keys)
		}
	}
	return nil
}

func (c *sampled) keys() string {
	f := c.times[0]
	return fmt.Sprintf("collection: %s, time: {field: %s, as: %s}", config.Quote(string(c.name)), config.Quote(string(f.Field)), f.format())
}

func (d database) sample(ctx context.Context, w *draft.Writer, c collection) (*sampled, error) {
	found := &sampled{name: c.Name}
	err := d.each(ctx, c.Name, bson.D{}, func(document bson.Raw) error {
		found.documents = append(found.documents, slices.Clone(document))
		return nil
	}, options.Find().SetLimit(sampledDocuments))
	if err != nil {
		return nil, err
	}
	size, err := d.in(c.Name).EstimatedDocumentCount(ctx)
	if err != nil {
		return nil, fmt.Errorf("count %s: %w", c.Name, err)
	}
	found.times = timeFields(found.documents)
	times := storekit.Map(found.times, timeField.String)
	w.Comment("%s: %s; time fields: %s", c.Name, storekit.Counted(size, "document"), cmp.Or(strings.Join(times, ", "), "none found"))
	expiries, err := d.expiries(ctx, c)
	for _, e := range expiries {
		w.Comment("  %s deletes documents already", e.what)
	}
	return found, err
}

var (
	// timeLike keeps a number that merely has the size of a time from passing for one.
	timeLike = regexp.MustCompile(`(?i:time|date|created|updated|(^|[._])(at|ts|on)$)|[a-z]At$`)
	// activeLike and newLike rank the fields. The last activity is first, since a rule on it deletes least.
	activeLike = regexp.MustCompile(`(?i)last|updated|modified`)
	newLike    = regexp.MustCompile(`(?i)created|timestamp|inserted`)
)

// timeFields lists the fields, at the top or one level down, that have a time in every document.
func timeFields(documents []bson.Raw) (fields []timeField) {
	if len(documents) == 0 {
		return nil
	}
	for _, path := range pathsIn(documents[0], "") {
		for _, format := range []timeFormat{asDate, asSeconds, asMillis, asMicros, asNanos, asISO} {
			f := timeField{Field: path, As: format}
			unread := func(document bson.Raw) bool { return f.in(document).IsZero() }
			if (format == asDate || timeLike.MatchString(string(path))) && !slices.ContainsFunc(documents, unread) {
				fields = append(fields, f)
			}
		}
	}
	rank := func(f timeField) int {
		return slices.Index([]bool{activeLike.MatchString(string(f.Field)), newLike.MatchString(string(f.Field)), true}, true)
	}
	slices.SortStableFunc(fields, func(a, b timeField) int { return rank(a) - rank(b) })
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

// keySuffixes follow the parent's name in a child's key, as in thread_id.
var keySuffixes = []string{"_id", "Id", "_uuid", "Uuid", "UUID"}

// adopt makes a collection the child of one such as threads, if its thread_id holds the _id of one, or another field.
func (d database) adopt(ctx context.Context, parent, child *sampled) error {
	if parent == child || parent.parent != nil || child.parent != nil || len(child.children) > 0 {
		return nil
	}
	stem := strings.TrimSuffix(string(parent.name), "s")
	for _, key := range pathsIn(child.documents[0], "") {
		suffix, named := strings.CutPrefix(string(key), stem)
		if !named || !slices.Contains(keySuffixes, suffix) {
			continue
		}
		for _, field := range pathsIn(parent.documents[0], "") { // the server puts _id first
			l := reference{Key: key, ParentKey: field}.link(parent.name, child.name)
			keys, err := d.linkKeys(ctx, l, parent, child)
			if err != nil {
				return err
			}
			if keys != "" {
				child.parent = parent
				parent.children = append(parent.children, "{"+child.keys()+", "+keys+"}")
				return nil
			}
		}
	}
	return nil
}

// idLike keeps a count or a name from passing for the parent's key.
var idLike = regexp.MustCompile(`(?i)(id|key)$`)

// linkKeys returns the policy's keys for a link, or nothing if no sampled child has a parent by it.
func (d database) linkKeys(ctx context.Context, l link, parent, child *sampled) (string, error) {
	parentKey := l.keyIn(parent.documents[0])
	if parentKey.isZero() || !idLike.MatchString(string(l.parentField())) {
		return "", nil
	}
	named := slices.Concat(storekit.Map(child.documents, l.namedBy)...)
	linked, err := d.has(ctx, l.Parent, among(l.parentField(), named))
	if err != nil || !linked {
		return "", err
	}
	form := keySame
	if named[0].kind == bson.TypeString && parentKey.kind != bson.TypeString {
		form = keyString
	}
	keys := fmt.Sprintf("key: %s, key_as: %s", config.Quote(string(l.Key)), form)
	if l.ParentKey != "" {
		keys += ", parent_key: " + config.Quote(string(l.ParentKey))
	}
	return keys, nil
}
