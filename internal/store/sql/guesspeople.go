package sql

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/sqlrows"
)

var (
	emailColumn = regexp.MustCompile(`(?i)(^|_)e_?mail(_?address)?$`)
	// A row that only says who made or handles it is not that person's.
	roleColumn = regexp.MustCompile(`(?i)(_by|(assignee|manager|reviewer|approver|referrer))(_?id)?$`)
	// bookkeeping must mostly stay by law, and loses only its contactColumns.
	bookkeeping    = regexp.MustCompile(`(?i)(^|_)(order|invoice|payment|refund|transaction|receipt)s?$`)
	contactColumn  = regexp.MustCompile(`(?i)e_?mail|phone|address|street|ship_to|bill_to|(first|last|full|customer)_?name`)
	organisation   = regexp.MustCompile(`(?i)(tenant|organi[sz]ation)s?$`)
	notIdentifying = regexp.MustCompile(`[^a-z0-9]+`)
)

// identifierFor makes one up for the key of a table of people, such as "user". It is empty for any other table.
func identifierFor(t *sqlrows.Relation) string {
	if !datasetOf(t).HoldsAccounts() || organisation.MatchString(t.Name) || len(t.Key) != 1 {
		return ""
	}
	name := strings.TrimSuffix(notIdentifying.ReplaceAllString(strings.ToLower(t.Name), "_"), "s")
	if config.CheckIdentifier(name) != nil {
		return "person"
	}
	return name
}

// guessPersonal drafts the `personal` key, from the tables of accounts, the foreign keys that lead there, and columns of email addresses.
func guessPersonal(tables []*sqlrows.Relation) string {
	var text string
	for _, t := range tables {
		for _, keys := range guessEntries(t) {
			text += fmt.Sprintf("  %s- {table: %s, %s}\n", config.Guess, config.Quote(t.PolicyName()), keys)
		}
	}
	if text == "" {
		return ""
	}
	return "# Where people are, for `keeptil erase`. An entry deletes the rows that it finds, unless it has `clear`.\n" + config.Guess + "personal:\n" + text
}

func guessEntries(t *sqlrows.Relation) (entries []string) {
	identifier := identifierFor(t)
	// add keeps the row where it can lose the column that leads to the person, and should stay.
	add := func(identifier, column string, isRole bool) {
		keys := fmt.Sprintf("find: {%s: %s}", identifier, config.Quote(column))
		cleared := []string{column}
		if !isRole {
			cleared = storekit.Union(cleared, storekit.Filter(sqlrows.FieldNames(t.Fields), contactColumn.MatchString)...)
		}
		cleared = slices.DeleteFunc(cleared, func(name string) bool {
			_, err := t.Clearable([]string{name})
			return err != nil
		})
		switch {
		case !isRole && !bookkeeping.MatchString(t.Name):
			entries = append(entries, keys)
		case len(cleared) > 0:
			entries = append(entries, keys+", clear: ["+strings.Join(storekit.Map(cleared, config.Quote), ", ")+"]")
		}
	}
	email := storekit.First(t.Fields, func(f *sqlrows.Field) bool { return emailColumn.MatchString(f.Name) })
	switch {
	case identifier != "" && email != nil:
		pair := fmt.Sprintf("{email: %s, %s: %s}", config.Quote(email.Name), identifier, config.Quote(t.Key[0].Name))
		entries = append(entries, "find: "+pair+", learn: "+pair)
	case identifier != "":
		add(identifier, t.Key[0].Name, false)
	case email != nil:
		add("email", email.Name, datasetOf(t).HoldsAccounts())
	}
	for _, fk := range t.References {
		parent := identifierFor(fk.Parent)
		if parent != "" && slices.Equal(fk.ParentColumns, sqlrows.FieldNames(fk.Parent.Key)) {
			add(parent, fk.ChildColumns[0], fk.Parent == t || roleColumn.MatchString(fk.ChildColumns[0]) || email != nil && datasetOf(t).HoldsAccounts())
		}
	}
	return entries
}
