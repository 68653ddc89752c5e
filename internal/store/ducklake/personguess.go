package ducklake

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// A lake has no foreign keys, so these guesses go by names alone.
var (
	emailColumn   = regexp.MustCompile(`(?i)^((user|customer|contact)_?)?e_?mail(_?address)?$`)
	userColumn    = regexp.MustCompile(`(?i)^(user|customer|member|person)_?(id|key|uuid)$`)
	idColumn      = regexp.MustCompile(`(?i)^id$`)
	accountsTable = regexp.MustCompile(`(?i)^((dim|stg|raw)_)?(users?|customers?|members?|persons?|people)$`)
)

// guessPersonal gives the lines of a draft's `personal` key, all commented out.
func guessPersonal(tx catalog.Tx, ctx context.Context) (lines []string, err error) {
	tables, err := tx.Tables(ctx)
	if err != nil {
		return nil, err
	}
	for _, table := range tables.Live() {
		columns, err := tx.Columns(ctx, table.ID)
		if err != nil {
			return nil, err
		}
		keys := guessFields(table.Name, columns.At(catalog.Current-1).TopLevel())
		if keys != "" {
			lines = append(lines, fmt.Sprintf("%s  - {table: %s, %s}", config.Guess, config.Quote(table.FullName()), keys))
		}
	}
	if len(lines) == 0 {
		return nil, nil
	}
	return append([]string{config.Comment("Where people are, for `keeptil erase`, `find` and `hold add --who`."), config.Guess + "personal:"}, lines...), nil
}

// guessFields is empty for a table in which no name suggests a person.
func guessFields(table string, columns catalog.Columns) string {
	named := func(identifier string, pattern *regexp.Regexp) []string {
		at := slices.IndexFunc(columns, func(c catalog.Column) bool { return pattern.MatchString(c.Name) && !c.IsNested() })
		if at < 0 {
			return nil
		}
		return []string{identifier + ": " + config.Quote(columns[at].Name)}
	}
	isAccounts := accountsTable.MatchString(table)
	user := named("user", userColumn)
	if isAccounts && user == nil {
		user = named("user", idColumn)
	}
	fields := slices.Concat(named("email", emailColumn), user)
	if len(fields) == 0 {
		return ""
	}
	keys := "find: {" + strings.Join(fields, ", ") + "}"
	if isAccounts && len(fields) > 1 {
		keys += ", learn: {" + strings.Join(fields, ", ") + "}"
	}
	return keys
}
