package catalog

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestChangesWithOddNames(t *testing.T) {
	got := ParseChanges(`created_table:"main"."a,b:""c""",inserted_into_table:10,inserted_into_table:9,created_schema:"x y",from_the_future:1`)
	want := Changes{"tables_created": {`main."a,b:""c"""`}, "tables_inserted_into": {"9", "10"}, "schemas_created": {"x y"}, "from_the_future": {"1"}}
	diff := cmp.Diff(want, got)
	if diff != "" {
		t.Error(diff)
	}
}
