package ducklake_test

import (
	"testing"

	"github.com/keeptil/keeptil/internal/store/ducklake"
)

// What keeptil stores in a lake, it must read back as the same.
func FuzzSetting(f *testing.F) {
	for _, seed := range [][2]string{{"expire_older_than", "1 week"}, {"target_file_size", "5MB"}, {"rewrite_delete_threshold", ".5"}, {"AUTO_COMPACT", "true"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		setting := ducklake.Setting{Key: key, Value: value}
		if setting.Check() != nil {
			return
		}
		again := setting
		if err := again.Check(); err != nil || again != setting {
			t.Errorf("%q = %q is stored as %+v, and reads back as %+v (%v)", key, value, setting, again, err)
		}
	})
}
