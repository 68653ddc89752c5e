package ducklake

import (
	"context"
	"fmt"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/sqldb"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
	"github.com/keeptil/keeptil/internal/storekit/keep"
)

const catalogVariable = "DUCKLAKE_CATALOG"

// discover drafts a store for each lake in a database.
func discover(ctx context.Context, text string, at config.Environment) (drafts []config.Draft, err error) {
	var address sqldb.Address
	isAddress := address.UnmarshalText([]byte(text)) == nil
	if !isAddress {
		return nil, nil
	}
	address, isDatabase := address.From(at.Dir).Sniff()
	if !isDatabase {
		return nil, nil
	}
	schemas, err := catalog.Find(ctx, address)
	if err != nil {
		return nil, err
	}
	for _, schema := range schemas {
		draft, err := draftOf(ctx, &Config{Catalog: address, MetadataSchema: schema})
		if err != nil {
			return nil, err
		}
		drafts = append(drafts, draft)
	}
	return drafts, nil
}

func draftOf(ctx context.Context, c *Config) (config.Draft, error) {
	draft := config.Draft{Name: "warehouse"}
	l, err := c.OpenLake(ctx, false)
	if err != nil {
		return draft, err
	}
	defer l.Close()
	var lines []string
	add := func(more ...string) { lines = append(lines, more...) }
	address := c.Catalog
	switch {
	case address.File != "":
		add("catalog: " + config.Quote(string(address.Dialect)+":"+address.File))
	case len(address.Secrets()) > 0:
		add(config.Comment("The catalog is "+address.String()), "catalog: ${"+catalogVariable+"}")
		draft.Variables = []string{catalogVariable}
	default:
		add("catalog: " + config.Quote(address.URL.Reveal()))
	}
	if c.MetadataSchema != "" {
		add("metadata_schema: " + config.Quote(c.MetadataSchema))
	}
	summary, err := catalog.Get(ctx, l.catalog, summarize)
	if err != nil {
		return draft, err
	}
	add(config.Comment(summary))
	recorded, _ := l.options.Global("data_path")
	if l.storage.guessed {
		add(config.Comment(fmt.Sprintf("The catalog's data path, %s, is relative. Correct this if the files are elsewhere.", recorded)),
			config.Guess+"data_path: "+config.Quote(l.storage.root.String()))
	}
	rules, err := l.guessRules(ctx)
	add(rules...)
	draft.Text = strings.Join(lines, "\n") + "\n"
	return draft, err
}

// guessRules gives the lines of the lake's own ages, and of suggestions that go against none of its options.
func (l *Lake) guessRules(ctx context.Context) (lines []string, err error) {
	add := func(more ...string) { lines = append(lines, more...) }
	if !l.catalog.HasKnownFormat() {
		add(config.Comment("No rule is suggested, since keeptil only reads lakes of this format."))
		return lines, nil
	}
	for _, rule := range []struct{ key, option, what, guess string }{
		{StageSnapshots, "expire_older_than", "Expire old snapshots, which ends time travel to them.", "90d"},
		{StageFiles, "delete_older_than", "How long an unused file waits in the deletion queue.", retention.Span(defaultGrace).String()},
	} {
		cutoff, err := orOption(keep.Cutoff{}, l.options, rule.option, nil)
		_, isSet := l.options.Global(rule.option)
		switch {
		case err != nil:
			return nil, err
		case cutoff.Age != nil:
			add(config.Comment(rule.what+" This is the lake's own "+rule.option+"."), fmt.Sprintf("%s: {older_than: %s}", rule.key, cutoff.Age))
		case isSet:
			add(config.Comment(fmt.Sprintf("No rule on %s is suggested, since someone has turned the lake's %s off.", rule.key, rule.option)))
		default:
			add(config.Comment(rule.what), fmt.Sprintf("%s%s: {older_than: %s}", config.Guess, rule.key, rule.guess))
		}
	}
	if l.storage.rootErr == nil && !l.storage.guessed && strings.Trim(l.storage.root.Key, "/") == "" {
		add(config.Comment("No rule on orphans is suggested, since the data path is a whole bucket or disk, which other programs may write to."))
	} else {
		add(config.Comment("Delete Parquet files that the catalog does not name. Leave this out if a lake that keeptil does not know shares the data path."),
			config.Guess+"orphans: {older_than: 7d}")
	}
	autoCompact, isSet := l.options.Global("auto_compact")
	if isSet && autoCompact != "true" {
		add(config.Comment("No erasure of deleted rows is suggested, since the lake's auto_compact option is off."))
	} else {
		add(config.Comment("Take deleted rows out of their files, once no snapshot has them."), config.Guess+"compact: {erase_deleted: true}")
	}
	people, err := catalog.Get(ctx, l.catalog, guessPersonal)
	return append(lines, people...), err
}

func summarize(tx catalog.Tx, ctx context.Context) (string, error) {
	snapshots, err := tx.Snapshots(ctx)
	if err != nil {
		return "", err
	}
	tables, err := tx.Tables(ctx)
	return fmt.Sprintf("Format %s. Tables: %d. Snapshots: %d, the oldest from %s.",
		tx.Format, len(tables.Live()), len(snapshots), retention.FormatTime(snapshots[0].Time)), err
}
