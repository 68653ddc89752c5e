// Package folder is the smallest kind of store, for testing the engine: files whose first word is their time.
package folder

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// Kind deletes the files in a folder's data/ that are older than a window.
var Kind = config.Kind{Name: "folder", Discover: discover, Personal: personalOf, Parse: func(s *config.Section) retention.Config {
	c := &Config{Rule: "old", BatchSize: 3}
	config.Decode(s, c)
	c.Path = s.Abs(c.Path)
	c.archive = s.UseArchive("archive", c.Archive)
	return c
}}

// watermarkMemo has the name of the last file that was scanned.
const watermarkMemo = "last"

type Config struct {
	Path      string             `json:"path" policy:"required"`
	Rule      string             `json:"rule"`
	OlderThan retention.Duration `json:"older_than" policy:"required"`
	BatchSize int                `json:"batch_size"`
	Ordered   bool               `json:"ordered"`
	// Together puts all batches in one group.
	Together bool `json:"together"`
	// Saves adds the rules of a store whose server would expire data by itself.
	Saves bool `json:"saves"`
	// CopiesHeld makes holds copy their files to the archive.
	CopiesHeld bool `json:"copies_held"`
	// IgnoresHolds makes it a kind with a fault, which the engine must catch.
	IgnoresHolds bool `json:"ignores_holds"`
	// Clock is the store's own time.
	Clock      time.Time         `json:"clock"`
	Password   config.Secret     `json:"password"`
	RuleLimits retention.Limits  `json:"rule_limits"`
	Archive    *config.ArchiveTo `json:"archive"`
	Personal   []personal.Fields `json:"personal"`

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
		files[entry.Name()] = string(text)
		err = errors.Join(err, failed)
	}
	return files, err
}

func (c *Config) Location() string    { return c.Path }
func (c *Config) RuleNames() []string { return []string{c.Rule} }

func (c *Config) Open(context.Context, retention.Access) (retention.Store, error) {
	return store{c}, nil
}

type store struct{ *Config }

func (s store) Describe(context.Context) (retention.Description, error) {
	identity, err := os.ReadFile(filepath.Join(s.Path, "identity"))
	return retention.Description{Identity: string(identity), Now: s.Clock}, err
}

func (s store) Stages() []retention.Stage {
	if s.Saves {
		return []retention.Stage{erasure(s), saving{s.Config, extendRule}, saving{s.Config, copyRule}, stage(s)}
	}
	return []retention.Stage{erasure(s), stage(s)}
}

func (store) Close() error { return nil }

func (s store) Features() retention.Features {
	return retention.Features{
		CheckHold: checkHold, Enforce: s.Enforce, Lift: s.Lift, Markers: s.Markers, Restore: s.Restore, Find: s.Find, FindText: s.FindText,
		CopiesHeld: s.CopiesHeld, Bypass: "whoever can write to the folder",
	}
}

type stage struct{ *Config }

func (s stage) Info() retention.StageInfo {
	return retention.StageInfo{
		Name: "files", Ordered: s.Ordered,
		Rules: []retention.Rule{{Name: s.Rule, Action: retention.Delete, Limits: s.RuleLimits, Archive: s.archive}},
		Names: func(_ retention.Batch, item retention.Item) retention.Names {
			return retention.Named(string(item.ID), item.Time)
		},
	}
}

func (s stage) file(id retention.ID) string { return filepath.Join(s.Path, "data", string(id)) }

// decide returns nothing for a file that is young or gone.
func (s stage) decide(run retention.Run, id retention.ID) ([]retention.Item, error) {
	text, err := os.ReadFile(s.file(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if s.IgnoresHolds {
		run.Holds = retention.Holds{}
	}
	f := s.finding(run, string(id), string(text))
	at := f.Times.Created
	item, selected := storekit.Decide(run, f, retention.Item{ID: id, Time: at, Version: retention.FormatTime(at), Bytes: f.Bytes})
	if !selected {
		return nil, nil
	}
	return []retention.Item{item}, nil
}

func (s stage) Scan(_ context.Context, run retention.Run, emit retention.Emit) error {
	batcher := storekit.Batcher{Batch: retention.Batch{Rule: s.Rule}, Size: s.BatchSize, Emit: emit}
	if s.Together {
		batcher.Batch.Group = "all"
	}
	entries, err := os.ReadDir(filepath.Join(s.Path, "data"))
	for i := 0; err == nil && i < len(entries); i++ {
		var items []retention.Item
		items, err = s.decide(run, retention.ID(entries[i].Name()))
		batcher.Batch.Covered++
		batcher.Batch.Watermarks = map[string]string{watermarkMemo: entries[i].Name()}
		if err == nil && len(items) > 0 {
			err = batcher.Add(items[0])
		}
	}
	if err != nil {
		return err
	}
	return batcher.Flush()
}

func (s stage) Look(_ context.Context, batch retention.Batch) (retention.Batch, error) {
	return batch.Keep(func(item retention.Item) bool {
		_, err := os.Stat(s.file(item.ID))
		return !errors.Is(err, fs.ErrNotExist)
	}), nil
}

func (s stage) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	a := &applier{stage: s, run: run}
	return retention.Applier{Check: a.Check, Export: a.Export, Act: a.Act, Commit: a.Commit}, nil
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
	a.staged = append(a.staged, batch.Items...)
	if !a.Together {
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
