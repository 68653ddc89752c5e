package ducklake

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// checkHold reads the catalog only to spell a pattern that it refuses.
func (l *Lake) checkHold(ctx context.Context, run retention.Run, hold retention.Hold) error {
	if !mayNameSnapshots(hold.Match) && !mayNameTables(hold) && !mayNameFiles(hold.Match) {
		return retention.Usagef("in a DuckLake a hold names snapshot/ID, table/SCHEMA.TABLE or a file's full address, so %q can match nothing; write %s",
			hold.Match, l.respell(ctx, hold.Match.String()))
	}
	run.Warnf("checkpoint_ignores_holds", "%s will delete held data, since they ignore holds. Stop any job that runs them on this lake.", holdBypass)
	return nil
}

var (
	snapshotNames = regexp.MustCompile(`^snapshot/(0|[1-9][0-9]*)?$`)
	leadingClass  = regexp.MustCompile(`^\[[^]]+\]`)
)

func mayNameSnapshots(pattern retention.Pattern) bool {
	prefix := pattern.Prefix()
	if strings.HasPrefix(prefix, snapshotPrefix) {
		return snapshotNames.MatchString(prefix) && pattern.String() != snapshotPrefix
	}
	return mayStartWith(pattern, snapshotPrefix)
}

func mayNameTables(hold retention.Hold) bool {
	if len(hold.Pins) > 0 {
		return true
	}
	lower, err := retention.ParsePattern(strings.ToLower(hold.Match.String()))
	if err != nil {
		return true
	}
	lacksSchema := lower.IsLiteral() && !strings.Contains(lower.Prefix(), ".")
	return mayStartWith(lower, tablePrefix) && !lacksSchema
}

func mayNameFiles(pattern retention.Pattern) bool {
	return slices.ContainsFunc([]string{"/", "s3://", "gs://", "azblob://"}, func(start string) bool { return mayStartWith(pattern, start) })
}

// mayStartWith is MayMatchUnder that also sees through a leading class, as in a name pasted as [main].[orders].
func mayStartWith(pattern retention.Pattern, start string) bool {
	first := leadingClass.FindString(pattern.String())
	if first == "" {
		return pattern.MayMatchUnder(start)
	}
	class, classErr := retention.ParseGlob(first)
	rest, restErr := retention.ParseGlob(strings.TrimPrefix(pattern.String(), first))
	if classErr != nil || restErr != nil {
		return pattern.MayMatchUnder(start)
	}
	return class.Match(start[:1]) && rest.MayMatchUnder(start[1:])
}

var (
	likeSnapshot = regexp.MustCompile(`(?i)^(?:snapshots?\W*?_?)?0*([0-9]+|\*)$`)
	likeTable    = regexp.MustCompile(`(?i)^tables?[/: ]+`)
	quotedPart   = regexp.MustCompile("(^|\\.)[\"`[]([^.]*)[\"`\\]]")
)

// respell guesses what a refused pattern was meant to be.
func (l *Lake) respell(ctx context.Context, text string) string {
	snapshot := likeSnapshot.FindStringSubmatch(text)
	switch {
	case snapshot != nil:
		return snapshotPrefix + snapshot[1]
	case strings.HasPrefix(strings.ToLower(text), snapshotPrefix):
		return snapshotPrefix + "ID with the snapshot's number, or " + snapshotPrefix + "*"
	case strings.Contains(text, "://"):
		place, err := blob.Locate(text, l.storage.base)
		if err != nil {
			return "an address as `plan --list` gives it"
		}
		return place.String()
	case strings.Contains(text, "/") && path.Ext(text) == ".parquet":
		return l.storage.root.String() + text
	}
	name := quotedPart.ReplaceAllString(likeTable.ReplaceAllString(text, ""), "$1$2")
	parts := strings.FieldsFunc(name, func(r rune) bool { return r == '.' || r == '/' })
	fullName := strings.Join(parts[max(len(parts)-2, 0):], ".") // SQL can have the lake's own name first

	tables, _ := catalog.Get(ctx, l.catalog, catalog.Tx.Tables) // without them the guess is only less good
	for _, guess := range []string{name, fullName} {
		if table, err := findTable(tables, "", guess); err == nil {
			return tablePrefix + table.FullName()
		}
	}
	switch len(parts) {
	case 0:
		return tablePrefix + "*"
	case 1:
		return tablePrefix + "main." + fullName
	}
	return tablePrefix + fullName
}
