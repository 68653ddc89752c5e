package jetstream

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/parquet-go/jsonlite"

	"github.com/keeptil/keeptil/internal/retention"
)

type message struct {
	seq  uint64
	time time.Time
	// until is when the next version replaced it. Only readVersions sets it.
	until   time.Time
	subject string
	header  nats.Header
	// rawHeader is set only where it cannot be parsed.
	rawHeader []byte
	// payload is left out by a reader that needs only sizes.
	payload                 []byte
	headerSize, payloadSize int
}

// size is what the message counts towards max_bytes, as nats-server's file and memory stores count it.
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

// record writes an archived by hand. By reflection, archiving a stream takes over 10% longer:
// see BenchmarkRecord. The bytes must never change, since readers of an archive tell copies of one message by their digest.
func (s *stream) record(m message) retention.Record {
	data := make([]byte, 0, 100+len(s.Name)+len(m.subject)+len(m.payload)*5/4+m.headerSize*2)
	data = jsonlite.AppendQuote(append(data, `{"stream":`...), s.Name)
	data = retention.ID(m.subject).AppendJSON(append(data, `,"subject":`...))
	if len(m.header) > 0 {
		data = appendHeaders(append(data, `,"headers":`...), m.header)
	}
	if len(m.rawHeader) > 0 {
		data = retention.ID(m.rawHeader).AppendJSON(append(data, `,"raw_headers":`...))
	}
	data = retention.ID(m.payload).AppendJSON(append(data, `,"payload":`...))
	data = append(data, '}')
	// A stream that is made again starts at 1 again, so the time is part of the id.
	id := s.Name + "/" + strconv.FormatUint(m.seq, 10) + "@" + strconv.FormatInt(m.time.UnixNano(), 10)
	return retention.Record{ID: retention.ID(id), Name: retention.ID(s.name(m)), Time: m.time, Seq: m.seq, Data: data}
}

// appendHeaders sorts the names, so that a message always gives the same data.
func appendHeaders(data []byte, header nats.Header) []byte {
	data = append(data, '{')
	for i, name := range slices.Sorted(maps.Keys(header)) {
		if i > 0 {
			data = append(data, ',')
		}
		data = append(retention.ID(name).AppendJSON(data), ":["...)
		for j, value := range header[name] {
			if j > 0 {
				data = append(data, ',')
			}
			data = retention.ID(value).AppendJSON(data)
		}
		data = append(data, ']')
	}
	return append(data, '}')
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
