package ducklake

import (
	"testing"

	"github.com/keeptil/keeptil/internal/testing/storetest"
)

// A saved plan, a worker and an unattended run each compare these settings with those of another process.
func TestEraseDeletedIsTheSameSettingInEveryProcess(t *testing.T) {
	b := storetest.NewBench(t, Kind)
	for written, want := range map[string]string{"26d": "26d", "yes": "true", "off": "false"} {
		b.Load(storetest.Policy("ducklake", "catalog: sqlite:lake.sqlite\ncompact: {erase_deleted: "+written+"}"))
		got := b.Policy.Stores[0].Settings[keyErase]
		if got != want {
			t.Errorf("%s gives the setting %q, not %q", written, got, want)
		}
	}
}
