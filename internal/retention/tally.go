package retention

import "encoding/json"

// Tally counts items and their bytes. In JSON, bytes is null when any item's size is unknown.
type Tally struct {
	Items   int64
	Bytes   int64
	Unsized bool
}

// Count adds one item.
func (t *Tally) Count(item Item) {
	t.Items += item.Things()
	if item.Bytes == nil {
		t.Unsized = true
	} else {
		t.Bytes += *item.Bytes
	}
}

// Add adds another tally.
func (t *Tally) Add(other Tally) {
	t.Items += other.Items
	t.Bytes += other.Bytes
	t.Unsized = t.Unsized || other.Unsized
}

type tallyJSON struct {
	Items int64  `json:"items"`
	Bytes *int64 `json:"bytes"`
}

// MarshalJSON implements json.Marshaler.
func (t Tally) MarshalJSON() ([]byte, error) {
	out := tallyJSON{Items: t.Items}
	if !t.Unsized {
		out.Bytes = &t.Bytes
	}
	return json.Marshal(out)
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Tally) UnmarshalJSON(data []byte) error {
	var in tallyJSON
	if err := json.Unmarshal(data, &in); err != nil {
		return err
	}
	*t = Tally{Items: in.Items, Unsized: in.Bytes == nil}
	if in.Bytes != nil {
		t.Bytes = *in.Bytes
	}
	return nil
}

// Without returns what is left of t when a part of it is taken out.
func (t Tally) Without(part Tally) Tally {
	if t.Items == part.Items {
		return Tally{}
	}
	return Tally{Items: t.Items - part.Items, Bytes: t.Bytes - part.Bytes, Unsized: t.Unsized || part.Unsized}
}

// Outcome is what became of due items.
type Outcome struct {
	Done   Tally `json:"done"`
	Failed Tally `json:"failed"`
	// Skipped were gone, changed or no longer due when their turn came.
	Skipped Tally `json:"skipped"`
}
