package sql_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keeptil/keeptil/internal/archive"
)

// largeRows makes 12 old rows of 2 MiB, which do not fit in one piece.
func (d *database) largeRows() {
	d.exec("CREATE TABLE logs (id INT PRIMARY KEY, at $TIME, body TEXT)")
	for id := range 12 {
		d.exec(fmt.Sprintf("INSERT INTO logs VALUES (%d, $OLD, '%s')", id, strings.Repeat("x", 2<<20)))
	}
}

func TestLargeRowsAreArchivedAndHeldInPieces(t *testing.T) {
	onEach(t, []string{"postgres"}, func(t *testing.T, d *database) {
		d.largeRows()
		b := d.bench("table: logs, archive: {to: cold}")
		b.Hold("case", d.schema+".logs/*")
		copies, _ := b.Archived(archive.Query{})
		b.Release("case")
		wantCounts(t, b.MustApply(), 12, 0, 0)
		d.wantIDs("logs", "")
		found, _ := b.Archived(archive.Query{})
		if len(copies) != 12 || len(found) != 12 {
			t.Errorf("the hold copied %d rows, and the rule archived %d", len(copies), len(found))
		}
	})
}

func TestARowTooLargeToArchiveStays(t *testing.T) {
	d := newDatabase(t, "sqlite")
	d.exec("CREATE TABLE logs (id INT PRIMARY KEY, at $TIME, body TEXT)",
		"INSERT INTO logs VALUES (1, $OLD, 'short'), (2, $OLD, '"+strings.Repeat("x", 2000)+"')")
	b := d.bench("table: logs, archive: {to: cold}")
	b.Margins.LargestRecord = 1000
	wantCounts(t, b.MustApply(), 1, 0, 1)
	d.wantIDs("logs", "2")
	if !strings.Contains(b.Output.String(), `the record of \"main.logs/2\" has`) {
		t.Errorf("the row is not named in %s", &b.Output)
	}
}
