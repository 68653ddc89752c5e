package mongodb

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

const (
	// documentsAtOnce is few enough that no operation holds the server for long.
	documentsAtOnce = 1000
	// connections is how many operations run at once. The server gives each only one core.
	connections = 3
	// documentsPerBatch is for a plain rule, whose batch takes several operations at once.
	documentsPerBatch     = 4 * connections * documentsAtOnce
	conversationsPerBatch = 250
)

// rule is one entry under collections.
type rule struct {
	Name       string             `json:"name"`
	Collection collectionName     `json:"collection" policy:"required"`
	Time       timeField          `json:"time" policy:"required"`
	OlderThan  retention.Duration `json:"older_than" policy:"required"`
	Filter     *config.Node       `json:"filter"`
	Children   []child            `json:"children"`
	OrphansOf  *reference         `json:"orphans_of"`
	Archive    *config.ArchiveTo  `json:"archive"`
	Limits     retention.Limits   `json:"limits"`

	// path is where the rule is in its store's section.
	path    string
	archive string
	filter  bson.D
	// taken are the filters of earlier rules on the same collection.
	taken []bson.D
}

// reference names the collection at the other end of a link, the child's field, and the parent's field that it holds.
type reference struct {
	Collection collectionName `json:"collection" policy:"required"`
	Key        fieldPath      `json:"key" policy:"required"`
	KeyAs      keyForm        `json:"key_as"`
	ParentKey  fieldPath      `json:"parent_key"`
}

func (r reference) link(parent, child collectionName) link {
	l := link{Parent: parent, Child: child, Key: r.Key, AsText: r.KeyAs.isText()}
	if r.ParentKey != idField {
		l.ParentKey = r.ParentKey
	}
	return l
}

type child struct {
	reference
	Time timeField `json:"time" policy:"required"`
}

// key is the path of one of the rule's keys.
func (r *rule) key(name string) string { return r.path + "." + name }

// links has one link for each of Children, in their order, or the one of OrphansOf.
func (r *rule) links() []link {
	if r.OrphansOf != nil {
		return []link{r.OrphansOf.link(r.OrphansOf.Collection, r.Collection)}
	}
	return storekit.Map(r.Children, func(c child) link { return c.link(r.Collection, c.Collection) })
}

// deletesFrom lists the collections that lose documents to the rule.
func (r *rule) deletesFrom() []collectionName {
	return append([]collectionName{r.Collection}, storekit.Map(r.Children, func(c child) collectionName { return c.Collection })...)
}

func (r *rule) sharesCollectionWith(other *rule) bool {
	return slices.ContainsFunc(r.deletesFrom(), func(name collectionName) bool { return slices.Contains(other.deletesFrom(), name) })
}

// childIn returns the place of a collection among Children, or -1.
func (r *rule) childIn(name collectionName) int {
	return slices.IndexFunc(r.Children, func(c child) bool { return c.Collection == name })
}

// timeIn returns the time field of one of deletesFrom.
func (r *rule) timeIn(name collectionName) timeField {
	child := r.childIn(name)
	if child < 0 {
		return r.Time
	}
	return r.Children[child].Time
}

// selects is the query for all that the rule covers, whatever its age.
func (r *rule) selects() bson.D { return and(r.filter, noneOf(r.taken)) }

// cutoff is a whole second, so that it is the same instant in every time format.
func (r *rule) cutoff(now time.Time) time.Time { return r.OlderThan.Before(now).Truncate(time.Second) }

// readSize is how many units are read together.
func (r *rule) readSize() int {
	if len(r.Children) > 0 {
		return conversationsPerBatch
	}
	return documentsAtOnce
}

func (r *rule) batchSize() int {
	if r.isPlain() {
		return documentsPerBatch
	}
	return r.readSize()
}

// isPlain is true where each document goes by itself, and to no archive.
func (r *rule) isPlain() bool { return len(r.links()) == 0 && r.archive == "" }

func (r *rule) info() retention.Rule {
	summary := fmt.Sprintf("%s older than %s by %s", r.Collection, r.OlderThan, r.Time)
	if len(r.Children) > 0 {
		children := storekit.Map(r.Children, func(c child) string { return string(c.Collection) })
		summary = fmt.Sprintf("%s with their %s, %s after the newest of them", r.Collection, strings.Join(children, " and "), r.OlderThan)
	}
	if r.OrphansOf != nil {
		summary += fmt.Sprintf(", with no parent in %s", r.OrphansOf.Collection)
	}
	if r.filter != nil {
		summary += ", where " + describeFilter(r.filter)
	}
	if len(r.taken) > 0 {
		summary += ", unless an earlier rule selects them"
	}
	return retention.Rule{Name: r.Name, Action: retention.Delete, Summary: summary, Limits: r.Limits, Archive: r.archive}
}
