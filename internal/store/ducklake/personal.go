package ducklake

import (
	"fmt"
	"strings"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// PersonalEntry says where people are in one table. It is about every table and column that has had its names.
type PersonalEntry struct {
	Table string `json:"table" policy:"required"`
	personal.Fields
}

func checkPersonal(s *config.Section, entries []PersonalEntry) {
	for i := range entries {
		entry := &entries[i]
		entry.Check(s, fmt.Sprint("personal.", i))
		if entry.Table != "" && !strings.Contains(entry.Table, ".") {
			entry.Table = "main." + entry.Table
		}
	}
}

// personalOf implements config.Kind's Personal.
func personalOf(config retention.Config) *retention.Personal {
	c, isLake := config.(*Config)
	if !isLake || len(c.Personal) == 0 {
		return nil
	}
	keys := personal.ByFields(storekit.Map(c.Personal, func(entry PersonalEntry) personal.Fields { return entry.Fields }))
	keys.ReadRecord = (&recordReader{entries: c.Personal}).readTaught
	return keys
}

// erases reports whether the entry takes a field's value from the rows that it finds.
func (e PersonalEntry) erases(field string) bool {
	column, _, _ := strings.Cut(field, ".")
	for _, cleared := range e.Clear {
		if strings.EqualFold(cleared, field) || strings.EqualFold(cleared, column) {
			return true
		}
	}
	return len(e.Clear) == 0
}

// The places that a receipt lists.
const placeFreePages = "the catalog's free pages"

func placeOfRows(table string) string    { return "table " + table }
func placeOfHistory(table string) string { return "history of " + table }
func placeOfFiles(table string) string   { return "queued, orphaned and deleted files of " + table }
func placeOfTraces(table string) string  { return "statistics and folder names of " + table }
