// Package personal has the two forms of a store's `personal` entries, and the decision on what they find.
// Fields is for records that have fields, and Pattern for items that have only a name.
package personal

import (
	"maps"
	"slices"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Fields are the keys of an entry that finds people by their fields. A kind embeds it beside its `table` or `collection`.
type Fields struct {
	// Find and Learn have a field for each identifier.
	Find  map[string]string `json:"find" policy:"required"`
	Learn map[string]string `json:"learn"`
	// Clear, if set, keeps the record and sets these fields to null.
	Clear []string `json:"clear"`
}

// Check reports what is wrong with the entry at a path.
func (f Fields) Check(s *config.Section, path string) {
	if f.Find != nil && len(f.Find) == 0 {
		s.Failf(path+".find", "needs an identifier and its field, such as {email: email}")
	}
	for key, fields := range map[string]map[string]string{"find": f.Find, "learn": f.Learn} {
		for identifier := range fields {
			if err := config.CheckIdentifier(identifier); err != nil {
				s.Failf(path+"."+key+"."+identifier, "%v", err)
			}
		}
	}
}

// Entry has the identifiers, for retention.Personal.
func (f Fields) Entry() retention.PersonalEntry {
	return retention.PersonalEntry{Finds: slices.Sorted(maps.Keys(f.Find)), Learns: slices.Sorted(maps.Keys(f.Learn))}
}

// All lists each field that the entry names, once. A store must have them all, or a typo would pass for "nothing found".
func (f Fields) All() []string {
	all := slices.Concat(slices.Collect(maps.Values(f.Find)), slices.Collect(maps.Values(f.Learn)), f.Clear)
	slices.Sort(all)
	return slices.Compact(all)
}

// Read tells whose a record is. values gives the text of a field, or of each of its elements, and nothing for null.
func (f Fields) Read(people retention.People, values func(field string) []string) (whose retention.Whose) {
	for identifier, field := range f.Find {
		for _, value := range values(field) {
			whose.By = append(whose.By, people.Having(identifier, value)...)
		}
	}
	if len(whose.By) == 0 {
		return whose
	}
	for identifier, field := range f.Learn {
		for _, value := range values(field) {
			whose.Learnt = append(whose.Learnt, retention.Who{Identifier: identifier, Value: value})
		}
	}
	return whose
}

// ByFields starts the retention.Personal of a kind whose entries have Fields. It is nil where there are none.
func ByFields(entries []Fields) *retention.Personal {
	if len(entries) == 0 {
		return nil
	}
	return &retention.Personal{Entries: storekit.Map(entries, Fields.Entry)}
}
