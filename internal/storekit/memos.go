package storekit

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// LoadJSON reads the memos under a prefix, by the rest of their keys.
func LoadJSON[T any](ctx context.Context, memos retention.Memos, prefix string) (map[string]T, error) {
	texts, err := memos.Load(ctx, prefix)
	if err != nil {
		return nil, err
	}
	values := make(map[string]T, len(texts))
	for key, text := range texts {
		var value T
		if err := json.Unmarshal([]byte(text), &value); err != nil {
			return nil, retention.MemoError{Key: key}
		}
		values[strings.TrimPrefix(key, prefix)] = value
	}
	return values, nil
}

// LoadText reads one memo as it is. It is empty where there is none.
func LoadText(ctx context.Context, memos retention.Memos, key string) (string, error) {
	texts, err := memos.Load(ctx, key)
	return texts[key], err
}

// LoadOneJSON reads one memo. It is the zero value where there is none.
func LoadOneJSON[T any](ctx context.Context, memos retention.Memos, key string) (value T, found bool, err error) {
	text, err := LoadText(ctx, memos, key)
	if err != nil || text == "" {
		return value, false, err
	}
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return value, true, retention.MemoError{Key: key}
	}
	return value, true, nil
}

// LoadTime reads a memo that retention.FormatTime wrote. It is zero where there is none.
func LoadTime(ctx context.Context, memos retention.Memos, key string) (time.Time, error) {
	text, err := LoadText(ctx, memos, key)
	if err != nil || text == "" {
		return time.Time{}, err
	}
	t, err := retention.ParseTime(text)
	if err != nil {
		return t, retention.MemoError{Key: key}
	}
	return t, nil
}

// SaveJSON writes one memo.
func SaveJSON[T any](ctx context.Context, memos retention.Memos, key string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return memos.Save(ctx, map[string]string{key: string(text)})
}

// Forget removes memos.
func Forget(ctx context.Context, memos retention.Memos, keys ...string) error {
	empty := map[string]string{}
	for _, key := range keys {
		empty[key] = ""
	}
	return memos.Save(ctx, empty)
}

// ForgetUnder removes the memos under a prefix.
func ForgetUnder(ctx context.Context, memos retention.Memos, prefix string) error {
	texts, err := memos.Load(ctx, prefix)
	if err != nil {
		return err
	}
	return Forget(ctx, memos, slices.Collect(maps.Keys(texts))...)
}

// ReadOnly are memos whose writes are dropped.
type ReadOnly struct{ retention.Memos }

// Save implements retention.Memos.
func (ReadOnly) Save(context.Context, map[string]string) error { return nil }
