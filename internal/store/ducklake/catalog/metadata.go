package catalog

import (
	"context"
	"maps"
	"slices"
	"strings"
)

// keysAtOnce is well under every database's limit on a statement's arguments.
const keysAtOnce = 1000

// SetMetadata writes many lake-wide rows of the metadata table, in place of those with the same keys.
func (t Tx) SetMetadata(ctx context.Context, values map[string]string) error {
	keys := slices.Sorted(maps.Keys(values))
	if err := t.RemoveMetadata(ctx, keys); err != nil {
		return err
	}
	rows := make([][]any, len(keys))
	for i, key := range keys {
		rows[i] = []any{key, values[key]}
	}
	return t.insert(ctx, "metadata", []string{"key", "value"}, rows)
}

// RemoveMetadata removes the rows that have one of the keys, in any scope.
func (t Tx) RemoveMetadata(ctx context.Context, keys []string) error {
	for chunk := range slices.Chunk(keys, keysAtOnce) {
		args := t.args()
		marks := make([]string, len(chunk))
		for i, key := range chunk {
			marks[i] = args.Add(key)
		}
		statement := "DELETE FROM " + t.table("metadata") + " WHERE " + t.quote("key") + " IN (" + strings.Join(marks, ",") + ")"
		if _, err := t.q.ExecContext(ctx, statement, args.Values...); err != nil {
			return err
		}
	}
	return nil
}
