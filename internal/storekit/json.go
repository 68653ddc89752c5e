package storekit

import (
	"context"
	"encoding/json"

	"github.com/keeptil/keeptil/internal/retention"
)

// Encode gives the JSON of a kind's own value, such as an item's Data. It must be made of plain numbers, text and times.
func Encode[T any](value T) json.RawMessage {
	text, _ := json.Marshal(value) // such a value cannot fail
	return text
}

// GetJSON reads a value that another worker has put in the scratch space.
func GetJSON[T any](ctx context.Context, scratch retention.Scratch, ref string) (value T, err error) {
	text, err := scratch.Get(ctx, ref)
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	return value, err
}
