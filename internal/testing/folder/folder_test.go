package folder_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/testing/folder"
	"github.com/keeptil/keeptil/internal/testing/storetest"
)

func TestConformance(t *testing.T) {
	for _, keys := range []string{"ordered: false", "ordered: true", "together: true", "archive: {to: cold}"} {
		t.Run(keys, func(t *testing.T) {
			storetest.Run(t, folder.Kind, func(t *testing.T, seed uint64) storetest.Case { return build(t, seed, keys) })
		})
	}
}

func TestHoldsThatCopy(t *testing.T) {
	for _, keys := range []string{"copies_held: true", "archive: {to: cold}\ncopies_held: true"} {
		storetest.RunHolds(t, folder.Kind, func(t *testing.T, seed uint64) storetest.Case { return build(t, seed, keys) })
	}
}

func build(t *testing.T, seed uint64, keys string) storetest.Case {
	path, now, random := t.TempDir(), time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), rand.New(rand.NewPCG(seed, 0))
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	put := func(name string, days int) []string {
		must(folder.Put(path, name, now.AddDate(0, 0, -days).Add(time.Hour), "planted-payload"))
		return []string{name}
	}
	must(folder.Create(path, "one"))
	c := storetest.Case{
		Policy: storetest.Policy("folder", fmt.Sprintf("path: %q\nolder_than: 30d\nclock: %s\n%s", path, retention.FormatTime(now), keys)),
		Now:    now, Hold: "1*", HasClock: true, HasMarkers: true, Secrets: []string{"planted-payload"},
		Want: storetest.Contents{}, WantHeld: storetest.Contents{},
		Observe: func() storetest.Contents {
			files, err := folder.Read(path, "data")
			must(err)
			return files
		},
		Data: func() (data []storetest.Datum) {
			files, err := folder.Read(path, "data")
			must(err)
			for name, text := range files {
				at, err := time.Parse(time.RFC3339, strings.Fields(text)[0])
				must(err)
				data = append(data, storetest.Datum{Name: name, Rule: "old", Times: retention.Times{Created: at, LastActivity: at}, Held: name[0] == '1'})
			}
			return data
		},
		Rewrite: func() []string { return put("0", 50) },
		AddDue:  func() []string { return put("late", 99) },
		Spoil: func() []string {
			must(os.WriteFile(filepath.Join(path, "data", "0"), []byte("yesterday"), 0o600))
			return []string{"0"}
		},
	}
	if strings.HasPrefix(keys, "archive") {
		c.Policy, c.Restores = c.Policy+storetest.Archives(t), true
	}
	for i := range 25 {
		name, days := fmt.Sprint(i), random.IntN(60)
		if i < 2 {
			days = 99
		}
		put(name, days)
		if days <= 30 {
			c.Want[name] = c.Observe()[name]
		}
		if days <= 30 || name[0] == '1' {
			c.WantHeld[name] = c.Observe()[name]
		}
	}
	return c
}
