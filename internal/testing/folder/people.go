package folder

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/personal"
)

// A file's fields are the words of its payload that have the form FIELD=VALUE. To clear one is to drop the word.

const filesPlace = "files"

func personalOf(config retention.Config) *retention.Personal {
	c := config.(*Config)
	keys := personal.ByFields(c.Personal)
	if keys == nil {
		return nil
	}
	keys.ReadRecord = func(people retention.People, record retention.Record) (retention.RecordHit, error) {
		var data archived
		err := json.Unmarshal(record.Data, &data)
		whose, cleared := c.read(people, string(data.Content))
		hit := retention.RecordHit{Whose: whose, IsClear: cleared == string(data.Content)}
		if cleared != "" {
			hit.Cleared = storekit.Encode(archived{retention.Bytes(cleared)})
		}
		return hit, err
	}
	keys.Forget = func(ctx context.Context, memos retention.Memos, erased retention.People) error {
		watermark, err := storekit.LoadText(ctx, memos, watermarkMemo)
		if err != nil || !erased.MentionedIn(watermark) {
			return err
		}
		return storekit.Forget(ctx, memos, watermarkMemo)
	}
	return keys
}

// read tells whose a file is, and what is left of it after their erasure. That is nothing if some entry deletes it.
func (c *Config) read(people retention.People, text string) (whose retention.Whose, cleared string) {
	words := strings.Split(text, " ")
	values := func(field string) (values []string) {
		for _, word := range words {
			if value, isField := strings.CutPrefix(word, field+"="); isField {
				values = append(values, value)
			}
		}
		return values
	}
	kept := slices.Clone(words)
	for _, entry := range c.Personal {
		found := entry.Read(people, values)
		if len(found.By) == 0 {
			continue
		}
		whose.By = append(whose.By, found.By...)
		whose.Learnt = append(whose.Learnt, found.Learnt...)
		kept = slices.DeleteFunc(kept, func(word string) bool {
			field, _, _ := strings.Cut(word, "=")
			return entry.Clear == nil || slices.Contains(entry.Clear, field)
		})
	}
	return whose, strings.Join(kept, " ")
}

// hit is all that is known of a person's file. Both Find and the plan go by it.
func (c *Config) hit(run retention.Run, people retention.People, name, text string) retention.Hit {
	whose, cleared := c.read(people, text)
	hit := retention.Hit{Finding: c.finding(run, name, text), Whose: whose, Place: filesPlace, Data: storekit.Encode(text)}
	hit.Keepers = nil
	if cleared == text {
		hit.Standing = retention.Gone
	}
	if cleared == "" {
		times := hit.Times
		times.Deleted = run.Now
		hit.Keepers = run.Minimums.Keepers(times, run.Now)
	}
	return hit
}

func (s store) Find(_ context.Context, run retention.Run, search retention.Search, found func(retention.Hit) error) (retention.Searched, error) {
	files, err := Read(s.Path, "data")
	for _, name := range slices.Sorted(maps.Keys(files)) {
		hit := s.hit(run, search.People, name, files[name])
		if err == nil && len(hit.By) > 0 {
			err = found(hit)
		}
	}
	return retention.Searched{Places: []string{filesPlace}, NotObserved: []string{"backups"}}, err
}

func (s store) FindText(_ context.Context, _ retention.Run, people retention.People, found func(retention.Mention)) (retention.Method, error) {
	files, err := Read(s.Path, "data")
	for name, text := range files {
		if people.MentionedIn(name + " " + text) {
			found(retention.Mention{Place: filesPlace, Items: 1})
		}
	}
	return retention.Method{How: "read every file"}, err
}

type erasure struct{ *Config }

func (e erasure) Info() retention.StageInfo {
	return personal.StageInfo(len(e.Personal) > 0, "the files of people whose erasure is requested")
}

// decide returns nothing for a file that is gone, or has nothing to erase.
func (e erasure) decide(run retention.Run, id retention.ID) ([]retention.Item, error) {
	text, err := os.ReadFile(stage(e).file(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	item := retention.Item{ID: id, Bytes: new(int64(len(text)))}
	item, selected := personal.Decide(run, e.hit(run, run.Erasing, string(id), string(text)), item)
	if err != nil || !selected {
		return nil, err
	}
	return []retention.Item{item}, nil
}

func (e erasure) Scan(ctx context.Context, run retention.Run, emit retention.Emit) error {
	batcher := storekit.Batcher{Batch: retention.Batch{Rule: retention.ErasureRule}, Size: e.BatchSize, Emit: emit}
	_, err := store(e).Find(ctx, run, retention.Search{People: run.Erasing}, func(hit retention.Hit) error {
		items, err := e.decide(run, retention.ID(hit.Names.Own().Text))
		if err != nil || len(items) == 0 {
			return err
		}
		return batcher.Add(items[0])
	})
	return batcher.Finish(err)
}

// Look goes by the size, which a file loses whether it is deleted or cleared.
func (e erasure) Look(_ context.Context, batch retention.Batch) (retention.Batch, error) {
	return batch.Keep(func(item retention.Item) bool {
		info, err := os.Stat(stage(e).file(item.ID))
		return !errors.Is(err, fs.ErrNotExist) && (err != nil || info.Size() == *item.Bytes)
	}), nil
}

func (e erasure) Open(_ context.Context, run retention.Run) (retention.Applier, error) {
	check := func(_ context.Context, batch retention.Batch) (retention.Batch, error) {
		var checked []retention.Item
		for _, planned := range batch.Items {
			items, err := e.decide(run, planned.ID)
			if err != nil {
				return batch, err
			}
			checked = append(checked, items...)
		}
		return batch.With(checked), nil
	}
	act := func(_ context.Context, batch retention.Batch) (_ retention.Batch, err error) {
		for _, item := range batch.Items {
			err = errors.Join(err, e.erase(run.Erasing, stage(e).file(item.ID)))
		}
		return batch, err
	}
	return retention.Applier{Check: check, Act: act}, nil
}

func (e erasure) erase(people retention.People, path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	_, cleared := e.read(people, string(text))
	if cleared == "" {
		return os.Remove(path)
	}
	return os.WriteFile(path, []byte(cleared), 0o600)
}
