package storekit

import (
	"encoding/json"

	"github.com/keeptil/keeptil/internal/retention"
)

// IsJSON is a MemoSort's IsReadable for the memos that LoadJSON reads.
func IsJSON[T any](text string) bool { return json.Unmarshal([]byte(text), new(T)) == nil }

// IsTime is a MemoSort's IsReadable for the memos that LoadTime reads.
func IsTime(text string) bool {
	_, err := retention.ParseTime(text)
	return err == nil
}
