package jetstream

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/keeptil/keeptil/internal/retention"
)

type message struct {
	seq     uint64
	time    time.Time
	subject string
	header  nats.Header
	// rawHeader is set only where it cannot be parsed.
	rawHeader []byte
	// payload is left out by a reader that needs only sizes.
	payload                 []byte
	headerSize, payloadSize int
}

// size is what the message counts towards max_bytes, as nats-server's file and memory stores reckon it.
func (s *stream) size(m message) int64 {
	overhead := 30
	if s.Storage == "memory" {
		overhead = 16
	} else if m.headerSize > 0 {
		overhead = 34
	}
	return int64(overhead + len(m.subject) + m.headerSize + m.payloadSize)
}

// outlivesMaxAge is true for a message that its publisher marked as never expiring.
func (s *stream) outlivesMaxAge(m message) bool {
	return s.AllowTTL && strings.EqualFold(m.header.Get("Nats-TTL"), "never")
}

// name is what a hold's pattern is compared with.
func (s *stream) name(m message) string { return s.Name + "/" + m.subject }

// archived is a record's data. docs/jetstream.md describes it.
type archived struct {
	Stream    string                       `json:"stream"`
	Subject   retention.ID                 `json:"subject"`
	Headers   map[string][]retention.Bytes `json:"headers,omitempty"`
	RawHeader retention.Bytes              `json:"raw_headers,omitempty"`
	Payload   retention.Bytes              `json:"payload"`
}

func (s *stream) record(m message) (retention.Record, error) {
	data := archived{Stream: s.Name, Subject: retention.ID(m.subject), RawHeader: m.rawHeader, Payload: m.payload}
	for key, values := range m.header {
		if data.Headers == nil {
			data.Headers = map[string][]retention.Bytes{}
		}
		// JSON takes a key of any string type as it is, and would replace its bytes.
		text, _ := retention.ID(key).MarshalText()
		for _, value := range values {
			data.Headers[string(text)] = append(data.Headers[string(text)], retention.Bytes(value))
		}
	}
	text, err := json.Marshal(data)
	// A stream that is made again starts at 1 again, so the time is part of the id.
	id := s.Name + "/" + strconv.FormatUint(m.seq, 10) + "@" + strconv.FormatInt(m.time.UnixNano(), 10)
	return retention.Record{ID: retention.ID(id), Name: retention.ID(s.name(m)), Time: m.time, Seq: m.seq, Data: text}, err
}

func (a archived) header() (nats.Header, error) {
	header := nats.Header{}
	for text, values := range a.Headers {
		var key retention.ID
		if err := key.UnmarshalText([]byte(text)); err != nil {
			return nil, fmt.Errorf("a header's name: %w", err)
		}
		for _, value := range values {
			header.Add(string(key), string(value))
		}
	}
	return header, nil
}
