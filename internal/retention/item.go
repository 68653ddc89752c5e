package retention

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/parquet-go/jsonlite"
)

// Action is what a rule does to its items.
type Action string

// Only Delete frees bytes.
const (
	Unlink    Action = "unlink"    // an expired snapshot, a deleted branch
	Delete    Action = "delete"    // the bytes go
	Configure Action = "configure" // a TTL or a limit, after which the server expires data by itself
	Rewrite   Action = "rewrite"   // data moves to new files; the old ones go in later stages
	// Archive only copies, for data that the server will expire by itself. After the segment is verified, Act is
	// called to remember that. There is no intent and no Look, and neither holds nor a store's limits stop it.
	Archive Action = "archive"
)

// Status is the decision on an item that a rule has selected.
type Status string

// Due is the empty status, so that the commonest item is the shortest in a plan.
const (
	Due     Status = ""
	Held    Status = "held"
	Blocked Status = "blocked"
)

func (s Status) String() string {
	if s == Due {
		return "due"
	}
	return string(s)
}

// ID names an item within its batch. It may hold any bytes: Redis keys and file names do.
type ID string

const binaryPrefix = "base64:"

// Text spells the ID so that JSON keeps all its bytes: as it is if it is UTF-8, and as "base64:..." otherwise.
func (id ID) Text() string {
	if utf8.ValidString(string(id)) && !strings.HasPrefix(string(id), binaryPrefix) {
		return string(id)
	}
	return binaryPrefix + base64.StdEncoding.EncodeToString([]byte(id))
}

// AppendJSON writes the ID as a JSON string. It is the fast path of archives, which quote every byte that they store.
func (id ID) AppendJSON(to []byte) []byte { return jsonlite.AppendQuote(to, id.Text()) }

// MarshalText implements encoding.TextMarshaler.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.Text()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ID) UnmarshalText(text []byte) error {
	encoded, binary := strings.CutPrefix(string(text), binaryPrefix)
	if !binary {
		*id = ID(text)
		return nil
	}
	raw, err := base64.StdEncoding.DecodeString(encoded)
	*id = ID(raw)
	return err
}

// Item is one thing that a rule selected, or a run of such things. It never holds a payload.
type Item struct {
	ID ID `json:"id"`
	// Version changes when the item is rewritten, so that Check can spare it.
	Version string `json:"version,omitempty"`
	// Time is what the item's age counts from.
	Time time.Time `json:"time,omitzero"`
	// Count is how many things the entry stands for; 0 means one.
	Count int64 `json:"count,omitempty"`
	// Bytes is the size of all of them, nil where unknown.
	Bytes  *int64 `json:"bytes,omitempty"`
	Status Status `json:"status,omitempty"`
	// Reason says why the item is held or blocked.
	Reason string `json:"reason,omitempty"`
	// Data is whatever else its kind needs to act on it, such as run-length encoded ids.
	Data json.RawMessage `json:"data,omitempty"`
}

// Things returns how many things the entry stands for.
func (i Item) Things() int64 { return max(i.Count, 1) }

// Hold returns the item marked as kept by the named legal hold.
func (i Item) Hold(name string) Item {
	i.Status, i.Reason = Held, "hold "+name
	return i
}

// Block returns the item marked as due but prevented.
func (i Item) Block(reason string) Item {
	i.Status, i.Reason = Blocked, reason
	return i
}
