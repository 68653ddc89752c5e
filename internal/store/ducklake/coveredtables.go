package ducklake

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// An obligation on table/SCHEMA.TABLE covers each rule on that table's rows. Where none of those
// selects all the rows, the table's own name stands for the rest, as a rule that deletes nothing.

// coverTable implements config.Kind's Cover.
func coverTable(config retention.Config, part string) (rules []string) {
	c, isLake := config.(*Config)
	table, isTable := tableRule(part)
	if !isLake || !isTable {
		return nil
	}
	selectsAll := false
	for _, rule := range c.Job.Rows {
		if rule.isOnTableOf(table) {
			rules = append(rules, rule.Name)
			selectsAll = selectsAll || rule.Where == nil
		}
	}
	if selectsAll {
		return rules
	}
	if !slices.Contains(c.coveredTables, part) {
		c.coveredTables = append(c.coveredTables, part)
	}
	return append(rules, part)
}

// tableRule returns the rule that a table's name stands for. No other rule's name has a slash.
func tableRule(name string) (_ RowRule, isTable bool) {
	table, hasPrefix := strings.CutPrefix(name, tablePrefix)
	if !hasPrefix || table == "" {
		return RowRule{}, false
	}
	if !strings.Contains(table, ".") {
		table = "main." + table
	}
	return RowRule{Name: name, Table: table}, true
}

// ofTable is the lifetime of a table's rows that no rule deletes.
func (f forecast) ofTable(table RowRule) retention.Lifetime {
	if f.From == retention.FromDeleted {
		return f.ofRows(table)
	}
	stays := retention.ChainsOf(f.Endless(fmt.Sprintf("no rule on rows selects every row of %s", table.Table), StageRows))
	life := retention.Lifetime{Rule: table.Name, Longest: stays, Shortest: stays}
	life.Assume("nothing but keeptil deletes rows that must be kept")
	return life
}

// checkCoveredTables fails for a mistyped or renamed table. Its obligation would be met by having nothing under it.
func (l *Lake) checkCoveredTables(ctx context.Context) error {
	if len(l.config.coveredTables) == 0 {
		return nil
	}
	tables, err := catalog.Get(ctx, l.catalog, catalog.Tx.Tables)
	if err != nil {
		return err
	}
	for _, name := range l.config.coveredTables {
		table, _ := tableRule(name)
		hasName := func(t catalog.Table) bool { return strings.EqualFold(t.FullName(), table.Table) }
		// The rows of a dropped table are still to be erased.
		if slices.ContainsFunc(lastNames(tables), hasName) {
			continue
		}
		_, err := table.findTable(tables)
		return fmt.Errorf("an obligation covers %s: %w", name, err)
	}
	return nil
}
