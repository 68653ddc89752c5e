package everywhere

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/store/dagster"
	"github.com/keeptil/keeptil/internal/store/dagster/sample"
)

func init() { platforms["pipelines"] = platform{kind: dagster.Kind, plant: plantDagster} }

// plantDagster gives each person a run in a SQLite instance, whose files are searched byte by byte. Its DEBUG entry is archived.
func plantDagster(t *testing.T, now time.Time, people []person) planted {
	ctx := t.Context()
	instance := sample.Instance{Home: t.TempDir()}
	var runs atomic.Int64
	addRun := func(p person, events ...sample.Event) error {
		id := fmt.Sprintf("run-%06d", runs.Add(1))
		return instance.Add(ctx, sample.Run{ID: id, Status: "SUCCESS", Tags: map[string]string{"user_id": p.user}, Events: events})
	}
	err := instance.Create(ctx)
	for i := 0; err == nil && i < len(people); i++ {
		p := people[i]
		err = addRun(p,
			sample.Event{Time: now.AddDate(0, 0, -30), Level: 10, Message: p.marker},
			sample.Event{Time: now.Add(-time.Hour), Level: 20, Message: p.marker},
			sample.Event{Time: now.Add(-time.Hour), Level: 40, Message: p.marker},
			sample.Event{Time: now.Add(-time.Hour), Level: 10, Type: "PIPELINE_SUCCESS", Message: "finished"})
	}
	if err != nil {
		t.Fatal(err)
	}
	return planted{
		keys: fmt.Sprintf("home: %q\narchive: {to: cold}\npersonal:\n  - {find: {user: user_id}}", instance.Home),
		dump: func() string {
			var dump strings.Builder
			err := filepath.WalkDir(instance.Home, func(path string, entry fs.DirEntry, err error) error {
				if err != nil || entry.IsDir() {
					return err
				}
				content, err := os.ReadFile(path)
				dump.Write(content)
				return err
			})
			if err != nil {
				t.Fatal(err)
			}
			return dump.String()
		},
		write: func(p person) error { return addRun(p, sample.Event{Time: now, Level: 20, Message: p.marker}) },
	}
}
