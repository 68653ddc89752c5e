package storekit_test

import (
	"context"
	"maps"
	"testing"

	"github.com/keeptil/keeptil/internal/storekit"
)

// recordedMemos has fixed memos, and keeps the last write.
type recordedMemos struct{ stored, written map[string]string }

func (m *recordedMemos) Load(context.Context, string) (map[string]string, error) {
	return m.stored, nil
}

func (m *recordedMemos) Save(_ context.Context, memos map[string]string) error {
	m.written = memos
	return nil
}

func TestAMemoTableWritesOnlyWhatChanged(t *testing.T) {
	memos := &recordedMemos{stored: map[string]string{"n/same": "1", "n/changed": "2", "n/dropped": "3"}}
	table, err := storekit.LoadMemoTable[int](t.Context(), memos, "n/")
	if err != nil {
		t.Fatal(err)
	}
	table.Rows["changed"] = 20
	table.Rows["new"] = 0
	delete(table.Rows, "dropped")
	err = table.Save(t.Context())
	want := map[string]string{"n/changed": "20", "n/new": "0", "n/dropped": ""}
	if err != nil || !maps.Equal(memos.written, want) {
		t.Errorf("it wrote %v (%v), and should have written %v", memos.written, err, want)
	}
}
