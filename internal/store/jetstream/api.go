package jetstream

import (
	"time"

	js "github.com/nats-io/nats.go/jetstream"
)

// These are the parts of JetStream's JSON API that nats.go does not export.
// The server's own package has them, but importing it would link a whole server into the program.

const (
	codeClusterUnavailable js.ErrorCode = 10008
	codeNotLeader          js.ErrorCode = 10009
	codeSequenceNotFound   js.ErrorCode = 10043
	codeDeleteFailed       js.ErrorCode = 10057
	codeMaxBytesRequired   js.ErrorCode = 10113
	codeStreamOffline      js.ErrorCode = 10118
)

// namesRequest asks for a page of the streams that take some subject of a filter.
type namesRequest struct {
	Offset int    `json:"offset"`
	Filter string `json:"subject,omitempty"`
}

type namesPage struct {
	Total   int      `json:"total"`
	Streams []string `json:"streams"`
}

// nextRequest asks for the first message on a filter, from a sequence on.
type nextRequest struct {
	From   uint64 `json:"seq"`
	Filter string `json:"next_by_subj"`
}

type storedMessage struct {
	Subject  string    `json:"subject"`
	Sequence uint64    `json:"seq"`
	Header   []byte    `json:"hdrs"`
	Data     []byte    `json:"data"`
	Time     time.Time `json:"time"`
}

// pullRequest asks a consumer for the messages that it has now.
type pullRequest struct {
	Batch    uint64 `json:"batch"`
	MaxBytes int    `json:"max_bytes"`
	NoWait   bool   `json:"no_wait"`
}

// purgeRequest deletes the messages before a sequence: those on a filter, if one is given, or else all.
type purgeRequest struct {
	Before uint64 `json:"seq"`
	Filter string `json:"filter,omitempty"`
}

// deleteRequest deletes one message. The server overwrites its bytes, since no_erase is not sent.
type deleteRequest struct {
	Sequence uint64 `json:"seq"`
}
