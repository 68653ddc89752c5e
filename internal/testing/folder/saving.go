package folder

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// The rules that save data. Each leaves a file for every item in a folder of its own name.
const (
	extendRule = "extended"
	copyRule   = "copied"
)

// saving is a stage with one such rule. It stands for a sliding key's extension, or for a stream's archiving.
type saving struct {
	*Config
	rule string
}

func (s saving) Info() retention.StageInfo {
	rule := retention.Rule{Name: s.rule, Action: retention.Configure, Harmless: true, Rescues: true}
	if s.rule == copyRule {
		rule = retention.Rule{Name: s.rule, Action: retention.Archive}
	}
	return retention.StageInfo{Name: s.rule, Rules: []retention.Rule{rule}}
}

func (s saving) mark(item retention.Item) string {
	return filepath.Join(s.Path, s.rule, string(item.ID))
}

// Scan gives each file a scope of its own, as if it were a stream or a node.
func (s saving) Scan(ctx context.Context, _ retention.Run, emit retention.Emit) error {
	files, err := Read(s.Path, "data")
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		unsaved, err := s.Look(ctx, retention.Batch{Rule: s.rule, Scope: name, Items: []retention.Item{{ID: retention.ID(name)}}})
		if err != nil {
			return err
		}
		if err := emit(unsaved); err != nil {
			return err
		}
	}
	return nil
}

func (s saving) Look(_ context.Context, batch retention.Batch) (retention.Batch, error) {
	return batch.Keep(func(item retention.Item) bool {
		_, err := os.Stat(s.mark(item))
		return err != nil
	}), nil
}

func (s saving) Open(context.Context, retention.Run) (retention.Applier, error) {
	return retention.Applier{Check: s.Check, Act: s.Act}, os.MkdirAll(filepath.Join(s.Path, s.rule), 0o700)
}

func (s saving) Check(ctx context.Context, batch retention.Batch) (retention.Batch, error) {
	return s.Look(ctx, batch)
}

func (s saving) Act(_ context.Context, batch retention.Batch) (retention.Batch, error) {
	for _, item := range batch.Items {
		if err := os.WriteFile(s.mark(item), nil, 0o600); err != nil {
			return batch, err
		}
	}
	return batch, nil
}
