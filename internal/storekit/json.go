package storekit

import "encoding/json"

// Encode gives the JSON of a kind's own value, such as an item's Data. It must be made of plain numbers, text and times.
func Encode[T any](value T) json.RawMessage {
	text, _ := json.Marshal(value) // such a value cannot fail
	return text
}
