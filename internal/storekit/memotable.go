package storekit

import (
	"context"
	"maps"

	"github.com/keeptil/keeptil/internal/retention"
)

// MemoTable is the memos under a prefix, for a caller that brings them all up to date at once.
type MemoTable[T any] struct {
	// Rows are by the rest of their keys. Add, replace and delete them, and then call Save.
	Rows map[string]T

	memos  retention.Memos
	prefix string
	loaded map[string]T
}

// LoadMemoTable reads the JSON memos under a prefix.
func LoadMemoTable[T any](ctx context.Context, memos retention.Memos, prefix string) (*MemoTable[T], error) {
	rows, err := LoadJSON[T](ctx, memos, prefix)
	if err != nil {
		return nil, err
	}
	return &MemoTable[T]{Rows: rows, memos: memos, prefix: prefix, loaded: maps.Clone(rows)}, nil
}

// Save writes only what has changed since the table was loaded, so it leaves alone what others have written meanwhile.
func (t *MemoTable[T]) Save(ctx context.Context) error {
	changes := map[string]string{}
	for key := range t.loaded {
		if _, kept := t.Rows[key]; !kept {
			changes[t.prefix+key] = ""
		}
	}
	for key, row := range t.Rows {
		before, known := t.loaded[key]
		text := string(Encode(row))
		if !known || text != string(Encode(before)) {
			changes[t.prefix+key] = text
		}
	}
	return t.memos.Save(ctx, changes)
}
