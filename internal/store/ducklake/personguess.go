package ducklake

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/store/ducklake/catalog"
)

// A lake has no foreign keys, so these guesses go by names alone.
var (
	emailColumn  = regexp.MustCompile(`(?i)^(?:(user|customer|member|person|contact)_?)?e_?mail(?:_?address)?$`)
	personColumn = regexp.MustCompile(`(?i)^(user|customer|member|person)_?(id|key|uuid)$`)
	peopleTable  = regexp.MustCompile(`(?i)^(?:(?:dim|stg|raw)_)?(?:(user|customer|member|person)s?|people)$`)
	// booksTable matches records that the law often has a business keep after their person has gone.
	booksTable = regexp.MustCompile(`(?i)(^|_)(orders?|invoices?|payments?|refunds?|transactions?|ledgers?|charges?|payouts?)(_|$)`)
)

// guessPersonal gives the lines of a draft's `personal` key, all commented out.
func guessPersonal(tx catalog.Tx, ctx context.Context) (lines []string, err error) {
	tables, err := tx.Tables(ctx)
	if err != nil {
		return nil, err
	}
	live := tables.Live()
	var entries []string
	for _, table := range live {
		columns, err := tx.Columns(ctx, table.ID)
		if err != nil {
			return nil, err
		}
		// User 5 of one application is not user 5 of another.
		hasRival := slices.ContainsFunc(live, func(other catalog.Table) bool {
			return other.Schema != table.Schema && strings.EqualFold(other.Name, table.Name)
		})
		fields := guessFields(nounOf(table), columns.At(catalog.Current-1).TopLevel(), hasRival)
		pairs := "{" + strings.Join(fields, ", ") + "}"
		entry := fmt.Sprintf("%s  - {table: %s, find: %s", config.Guess, config.Quote(table.FullName()), pairs)
		switch {
		case len(fields) == 0:
		case booksTable.MatchString(table.Name):
			lines = append(lines, config.Comment(table.FullName()+" names people, and may have to be kept for bookkeeping. Give it a personal entry with the columns to clear."))
		case nounOf(table) != "" && len(fields) > 1:
			entries = append(entries, entry+", learn: "+pairs+"}")
		default:
			entries = append(entries, entry+"}")
		}
	}
	if len(entries) > 0 {
		lines = append(lines, config.Comment("Where people are, for `keeptil erase`, `find` and `hold add --who`."), config.Guess+"personal:")
	}
	return append(lines, entries...), nil
}

// nounOf is "user" for a table of users, and empty for a table that is not of people.
func nounOf(table catalog.Table) string {
	found := peopleTable.FindStringSubmatch(table.Name)
	if found == nil {
		return ""
	}
	return cmp.Or(strings.ToLower(found[1]), "person")
}

// guessFields gives each sort of number its own identifier, since user 5 is not customer 5, and a surrogate key is not an id.
// In a table of people it takes only their own columns: a user's customer_id is the company that all their colleagues share.
func guessFields(noun string, columns catalog.Columns, hasRival bool) (fields []string) {
	columnOf := map[string]string{}
	add := func(identifier, whose, column string) {
		if noun == "" || whose == "" || strings.EqualFold(whose, noun) {
			columnOf[identifier] = cmp.Or(columnOf[identifier], column)
		}
	}
	var bareID string
	for _, c := range columns {
		email, number := emailColumn.FindStringSubmatch(c.Name), personColumn.FindStringSubmatch(c.Name)
		switch {
		case c.IsNested():
		case email != nil:
			add("email", email[1], c.Name)
		case number != nil:
			add(strings.TrimSuffix(strings.ToLower(number[1]+"_"+number[2]), "_id"), number[1], c.Name)
		case strings.EqualFold(c.Name, "id"):
			bareID = c.Name
		}
	}
	if noun != "" && bareID != "" && !hasRival {
		add(noun, noun, bareID)
	}
	for _, identifier := range slices.Sorted(maps.Keys(columnOf)) {
		fields = append(fields, identifier+": "+config.Quote(columnOf[identifier]))
	}
	return fields
}
