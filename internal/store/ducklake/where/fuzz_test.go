package where_test

import (
	"strings"
	"testing"
)

// No text makes the parser panic, and no row meets both a condition and its opposite.
func FuzzCondition(f *testing.F) {
	for _, seed := range []string{
		"kind LIKE 'it_s%' AND n NOT IN (1, 2e3)", `"Odd ""name""" BETWEEN -1.5 AND 0 OR NOT ok`, "day <= DATE '2020-02-29' AND (none IS NOT NULL OR f = .1)",
		"at > TIMESTAMPTZ '2020-01-01 12:00:00+02'", "id = '0A3AF27A-DFFB-4F32-ACE3-AC78654F617E'",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		holds, err := evaluate(text)
		if err != nil {
			return
		}
		opposite, err := evaluate("NOT (" + text + ")")
		if err != nil && strings.Contains(err.Error(), "nested too deep") {
			return
		}
		// Only a null makes both false.
		hasNull := strings.Contains(strings.ToLower(text), "none")
		if err != nil || holds == opposite && (holds || !hasNull) {
			t.Errorf("%q gives %v, and its opposite %v (%v)", text, holds, opposite, err)
		}
	})
}
