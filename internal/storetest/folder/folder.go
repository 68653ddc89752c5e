// Package folder is the smallest kind of store, for testing the engine: files whose first word is their time.
package folder

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// Kind deletes the files in a folder's data/ that are older than a window.
var Kind = retention.Kind{Name: "folder", Discover: discover, Parse: func(s *retention.Section) retention.Config {
	c := &config{BatchSize: 3}
	retention.Decode(s, c)
	c.Path, c.archive = s.Abs(c.Path), s.UseArchive("archive", c.Archive)
	return c
}}

const rule = "old"

type config struct {
	Path      string             `json:"path" policy:"required"`
	OlderThan retention.Duration `json:"older_than" policy:"required"`
	BatchSize int                `json:"batch_size"`
	Ordered   bool               `json:"ordered"`
	// Together puts all batches in one group.
	Together bool `json:"together"`
	// Saves adds the rules of a store whose server would expire data by itself.
	Saves bool `json:"saves"`
	// Clock is the store's own time.
	Clock      time.Time            `json:"clock"`
	Password   retention.Secret     `json:"password"`
	RuleLimits retention.Limits     `json:"rule_limits"`
	Archive    *retention.ArchiveTo `json:"archive"`

	archive string
}

// Create makes a store with the given identity.
func Create(path, identity string) error {
	return errors.Join(os.MkdirAll(filepath.Join(path, "data"), 0o700), os.MkdirAll(filepath.Join(path, "holds"), 0o700),
		os.WriteFile(filepath.Join(path, "identity"), []byte(identity), 0o600))
}

// Put writes an item.
func Put(path, name string, at time.Time, payload string) error {
	return os.WriteFile(filepath.Join(path, "data", name), []byte(retention.FormatTime(at)+" "+payload), 0o600)
}

// Read returns the files in one of a store's folders.
func Read(path, folder string) (map[string]string, error) {
	entries, err := os.ReadDir(filepath.Join(path, folder))
	files := map[string]string{}
	for _, entry := range entries {
		text, failed := os.ReadFile(filepath.Join(path, folder, entry.Name()))
		files[entry.Name()], err = string(text), errors.Join(err, failed)
	}
	return files, err
}

func (c *config) Location() string    { return c.Path }
func (c *config) RuleNames() []string { return []string{rule} }

func (c *config) Open(context.Context, retention.Access) (retention.Store, error) {
	return store{c}, nil
}

type store struct{ *config }

func (s store) Describe(context.Context) (retention.Description, error) {
	identity, err := os.ReadFile(filepath.Join(s.Path, "identity"))
	return retention.Description{Identity: string(identity), Now: s.Clock}, err
}

func (s store) Stages() []retention.Stage {
	if s.Saves {
		return []retention.Stage{saving{s.config, extendRule}, saving{s.config, copyRule}, stage(s)}
	}
	return []retention.Stage{stage(s)}
}

func (store) Close() error { return nil }

func (s store) Resolve(_ context.Context, _ retention.Run, hold retention.Hold) (match retention.Match, err error) {
	if strings.Contains(hold.Match.Prefix(), "/") {
		return match, retention.Usagef("a hold in a folder names a file, with no /")
	}
	files, err := Read(s.Path, "data")
	for name := range files {
		if hold.Match.Match(name) {
			match.Tally.Items++
		}
	}
	return match, err
}

func (s store) Enforce(_ context.Context, _ retention.Run, hold retention.Hold) error {
	return os.WriteFile(filepath.Join(s.Path, "holds", hold.ID), []byte(hold.Name), 0o600)
}

func (s store) Lift(_ context.Context, _ retention.Run, hold retention.Hold) error {
	return os.RemoveAll(filepath.Join(s.Path, "holds", hold.ID))
}

func (s store) Markers(context.Context) (markers []retention.Marker, err error) {
	files, err := Read(s.Path, "holds")
	for id, name := range files {
		markers = append(markers, retention.Marker{ID: id, Name: name})
	}
	return markers, err
}

type stage struct{ *config }

func (s stage) Info() retention.StageInfo {
	return retention.StageInfo{Name: "files", Ordered: s.Ordered, Rules: []retention.Rule{{Name: rule, Action: retention.Delete, Limits: s.RuleLimits, Archive: s.archive}}}
}

func (s stage) file(id retention.ID) string { return filepath.Join(s.Path, "data", string(id)) }

// decide returns nothing for a file that is young or gone.
func (s stage) decide(run retention.Run, id retention.ID) ([]retention.Item, error) {
	text, err := os.ReadFile(s.file(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	word, _, _ := strings.Cut(string(text), " ")
	at, unreadable := retention.ParseTime(word)
	item := retention.Item{ID: id, Time: at, Version: retention.FormatTime(at), Bytes: new(int64(len(text)))}
	if unreadable != nil {
		item = item.Block("unreadable time")
	} else if !at.Before(s.OlderThan.Before(run.Now)) {
		return nil, err
	} else if hold, held := run.Holds.Covering(string(id), at); held {
		item = item.Hold(hold.Name)
	} else if reason, kept := s.keeping(run, id, at); kept {
		item = item.Block(reason)
	}
	return []retention.Item{item}, err
}

// keeping says what keeps an old file that no hold names.
func (s stage) keeping(run retention.Run, id retention.ID, at time.Time) (reason string, kept bool) {
	minimum, obliged := run.Minimums.Keeping(retention.Times{Created: at, LastActivity: at, Deleted: run.Now}, run.Now)
	if obliged && s.archive == "" {
		return minimum.Reason(), true
	}
	return run.Restored.Keeping(id, run.Now)
}

func (s stage) Scan(_ context.Context, run retention.Run) iter.Seq2[retention.Batch, error] {
	return retention.Walking(func(emit retention.Emit) error {
		batcher := retention.Batcher{Batch: retention.Batch{Rule: rule}, Size: s.BatchSize, Emit: emit}
		if s.Together {
			batcher.Batch.Group = "all"
		}
		entries, err := os.ReadDir(filepath.Join(s.Path, "data"))
		for i := 0; err == nil && i < len(entries); i++ {
			var items []retention.Item
			items, err = s.decide(run, retention.ID(entries[i].Name()))
			batcher.Batch.Covered++
			batcher.Batch.Watermarks = map[string]string{"last": entries[i].Name()}
			if err == nil && len(items) > 0 {
				err = batcher.Add(items[0])
			}
		}
		if err != nil {
			return err
		}
		return batcher.Flush()
	})
}

func (s stage) Look(_ context.Context, batch retention.Batch) (retention.Batch, error) {
	return batch.Keep(func(item retention.Item) bool {
		_, err := os.Stat(s.file(item.ID))
		return !errors.Is(err, fs.ErrNotExist)
	}), nil
}

func (s stage) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	return &applier{stage: s, run: run}, nil
}

type applier struct {
	stage
	run    retention.Run
	staged []retention.Item
}

func (a *applier) Check(_ context.Context, batch retention.Batch) (retention.Batch, error) {
	var checked []retention.Item
	for _, planned := range batch.Items {
		items, err := a.decide(a.run, planned.ID)
		if err != nil {
			return batch, err
		}
		if len(items) > 0 && items[0].Version == planned.Version {
			checked = append(checked, items...)
		}
	}
	return batch.With(checked), nil
}

func (a *applier) Act(ctx context.Context, batch retention.Batch) (_ retention.Batch, err error) {
	if a.staged = append(a.staged, batch.Items...); !a.Together {
		_, err = a.Commit(ctx, "")
	}
	return batch, err
}

func (a *applier) Commit(context.Context, string) (_ map[string]string, err error) {
	for _, item := range a.staged {
		err = errors.Join(err, os.Remove(a.file(item.ID)))
	}
	a.staged = nil
	return map[string]string{"commit": "done"}, err
}

func (*applier) Close(context.Context) error { return nil }
