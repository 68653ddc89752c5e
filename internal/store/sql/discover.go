package sql

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/draft"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

var (
	// passingTable matches the words of other tables whose rows nobody comes back to.
	passingTable = regexp.MustCompile(`(cart|basket|cache|request|delivery_attempt)s?$`)
	// timeNames are the likely names of a row's time, best first. A row that has changed lately is in use.
	timeNames = []*regexp.Regexp{
		regexp.MustCompile(`(?i)^(updated|modified|last_seen|last_used)(_?at|_on)?$`),
		regexp.MustCompile(`(?i)^((created|inserted|occurred|logged|sent)(_?at|_on)?|at|ts|time|timestamp)$`),
		regexp.MustCompile(`(?i)^(event|log|started|finished|received|recorded|accessed|viewed|visited|attempted)_?(at|on|ts|time)$`),
	}
)

func discover(ctx context.Context, address string, at config.Environment) ([]config.Draft, error) {
	c := &Config{Pacing: sqlrows.DefaultPacing}
	unreadable := c.URL.UnmarshalText([]byte(address))
	var isDatabase bool
	c.URL, isDatabase = c.URL.Sniff()
	if unreadable != nil || !isDatabase || c.URL.Dialect == sqldb.DuckDB {
		return nil, nil // it is of another kind
	}
	s, err := c.open(ctx, false)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	w := draft.New("app", c.URL.URL, "DATABASE_URL")
	tables := storekit.Filter(s.catalog.Tables, func(t *sqlrows.Relation) bool { return !s.hasOwnKind(t) })
	if len(tables) == 0 {
		return nil, nil
	}
	for _, t := range tables {
		s.draftRule(ctx, w, t, at)
	}
	first := w.Finish("tables")
	first.Text += guessPersonal(tables)
	if c.URL.File != "" {
		_, rest, _ := strings.Cut(first.Text, "\n")
		first.Text = "url: " + config.Quote(c.URL.WithoutSecrets()) + "\n" + rest
	}
	return []config.Draft{first}, nil
}

// hasOwnKind picks the tables of a DuckLake, and those in a schema of Dagster's.
func (s *store) hasOwnKind(t *sqlrows.Relation) bool {
	log := s.catalog.Table(t.Schema, "event_logs")
	return isLakeMetadata(t) || log != nil && slices.Contains(sqlrows.FieldNames(log.Fields), "dagster_event_type")
}

func datasetOf(t *sqlrows.Relation) draft.Dataset {
	return draft.Dataset{Name: t.Name, Fields: sqlrows.FieldNames(t.Fields)}
}

// whyNoRule says why an expert would guess none for a table, if there is a reason.
func whyNoRule(t *sqlrows.Relation) string {
	d := datasetOf(t)
	switch {
	case d.WhyLasting() != "":
		return d.WhyLasting()
	case !d.HoldsEvents() && !d.HoldsConversations() && !passingTable.MatchString(draft.Words(t.Name)):
		return "its name does not say that its rows lose their use with age"
	case t.Obstacle != "":
		return "it " + t.Obstacle
	}
	return ""
}

func (s *store) draftRule(ctx context.Context, w *draft.Writer, t *sqlrows.Relation, at config.Environment) {
	why := whyNoRule(t)
	if why != "" {
		w.Comment("%s gets no rule of its own, since %s", t, why)
		return
	}
	keys := s.guessTime(ctx, t, at)
	if keys == "" {
		w.Comment("%s gets no rule of its own, since no column looks like a row's age", t)
		return
	}
	var children []*sqlrows.Relation
	for family, i := []*sqlrows.Relation{t}, 0; i < len(family); i++ {
		for _, fk := range family[i].Referrers {
			family = storekit.Union(family, fk.Child)
			children = storekit.Union(children, fk.Child)
		}
	}
	keys = fmt.Sprintf("table: %s, time: {%s}, older_than: 1y", config.Quote(t.PolicyName()), keys)
	names := storekit.Map(children, func(child *sqlrows.Relation) string { return config.Quote(child.PolicyName()) })
	if slices.ContainsFunc(children, func(child *sqlrows.Relation) bool { return datasetOf(child).WhyLasting() != "" || child.Key == nil }) {
		w.Comment("a row of %s is blocked while a row refers to it; foreign keys lead there from %s", t, strings.Join(names, ", "))
	} else if children != nil {
		keys += ", children: [" + strings.Join(names, ", ") + "]"
	}
	w.Guess(t.Name, keys)
}

// guessTime gives the keys of `time`. It reads a few values, to tell the format of a number or a text.
func (s *store) guessTime(ctx context.Context, t *sqlrows.Relation, at config.Environment) string {
	for _, likely := range timeNames {
		for _, f := range storekit.Filter(t.Fields, func(f *sqlrows.Field) bool { return likely.MatchString(f.Name) }) {
			column := "column: " + config.Quote(f.Name)
			var format sqlrows.TimeFormat
			// A table that this user may not read gets no guess.
			_ = s.db.View(ctx, func(tx sqlrows.Tx) error {
				return tx.Select(ctx, t, []*sqlrows.Field{f}, sqlrows.Literal(sqlrows.Always), "LIMIT 100", func(values []sqlrows.Value) error {
					format = cmp.Or(format, sqlrows.GuessFormat(values[0], at.Clock()))
					return nil
				})
			})
			if f.IsTime() && (format == "" || format == sqlrows.ISO) {
				return column
			}
			if format != "" {
				return column + ", as: " + string(format)
			}
		}
	}
	return ""
}
