package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/retry"
	"github.com/keeptil/keeptil/internal/storekit"
)

// stream is what the server says of one.
type stream struct {
	// Raw is the whole config, which an update must send back.
	Raw     map[string]json.RawMessage `json:"config"`
	Created time.Time                  `json:"created"`
	State   js.StreamState             `json:"state"`
	// Now is the server's clock.
	Now     time.Time       `json:"ts"`
	Cluster *js.ClusterInfo `json:"cluster"`

	settings `json:"-"`
}

// settings are those of a stream's config that keeptil reads.
type settings struct {
	Name              string                     `json:"name"`
	Subjects          []string                   `json:"subjects"`
	Retention         string                     `json:"retention"`
	Storage           string                     `json:"storage"`
	Discard           string                     `json:"discard"`
	MaxAge            time.Duration              `json:"max_age"`
	MaxMessages       int64                      `json:"max_msgs"`
	MaxBytes          int64                      `json:"max_bytes"`
	MaxPerSubject     int64                      `json:"max_msgs_per_subject"`
	MaxConsumers      int                        `json:"max_consumers"`
	DuplicateWindow   time.Duration              `json:"duplicate_window"`
	FirstSeq          uint64                     `json:"first_seq"`
	Sealed            bool                       `json:"sealed"`
	DenyDelete        bool                       `json:"deny_delete"`
	DenyPurge         bool                       `json:"deny_purge"`
	AllowTTL          bool                       `json:"allow_msg_ttl"`
	AllowRollup       bool                       `json:"allow_rollup_hdrs"`
	AllowCounter      bool                       `json:"allow_msg_counter"`
	AllowSchedules    bool                       `json:"allow_msg_schedules"`
	RefusesPerSubject bool                       `json:"discard_new_per_subject"`
	Mirror            *source                    `json:"mirror"`
	Sources           []source                   `json:"sources"`
	Transform         *js.SubjectTransformConfig `json:"subject_transform"`
	Metadata          map[string]string          `json:"metadata"`
}

type source struct {
	Name       string                      `json:"name"`
	Filter     string                      `json:"filter_subject"`
	Transforms []js.SubjectTransformConfig `json:"subject_transforms"`
	External   *js.ExternalStream          `json:"external"`
}

func (s *stream) limits() limits {
	return limits{MaxAge: s.MaxAge, MaxMessages: max(s.MaxMessages, 0), MaxBytes: max(s.MaxBytes, 0)}
}

// isQueue is true for a work-queue or interest stream, which holds only what is not yet consumed.
func (s *stream) isQueue() bool { return s.Retention != "limits" }

func (s *stream) queueKind() string {
	if s.Retention == "workqueue" {
		return "a work-queue stream"
	}
	return "an " + s.Retention + " stream"
}

// before is the sequence just before the first message, also in a stream that never had one.
func (s *stream) before() uint64 { return max(s.State.FirstSeq, 1) - 1 }

// startsAfter is the sequence before the first message that the stream ever had. A mirror's starts wherever its origin then did.
func (s *stream) startsAfter() uint64 {
	if s.Mirror != nil {
		return s.before()
	}
	return max(s.FirstSeq, 1) - 1
}

// names are what a hold's pattern is compared with.
func (s *stream) names(m message) retention.Names {
	return retention.Names{{Text: s.name(m), Time: m.time, Until: m.until}}
}

func (s *stream) isPastMaxAge(m message, at time.Time) bool {
	return s.MaxAge > 0 && m.time.Add(s.MaxAge).Before(at)
}

// version tells a stream from an earlier one of its name.
func (s *stream) version() string { return s.Created.UTC().Format(time.RFC3339Nano) }

// stream returns nil for one that does not exist.
func (c *client) stream(ctx context.Context, name string) (*stream, error) {
	return retrying(ctx, func() (*stream, error) { return c.streamOnce(ctx, name) })
}

func (c *client) streamOnce(ctx context.Context, name string) (*stream, error) {
	s, err := callOnce[*stream](ctx, c, "STREAM.INFO."+name, nil)
	switch {
	case errors.Is(err, js.ErrStreamNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	case s.Cluster != nil && s.Cluster.Leader == "": // a follower answered, and may be behind
		return nil, fmt.Errorf("stream %s: %w", name, errNoLeader)
	case s.Now.IsZero():
		return nil, errors.New("keeptil needs nats-server 2.10 or later")
	}
	return s, json.Unmarshal(storekit.Encode(s.Raw), &s.settings)
}

// reload reads a stream anew, and fails unless it is the same one.
func (c *client) reload(ctx context.Context, was *stream) (*stream, error) {
	is, err := c.stream(ctx, was.Name)
	if err == nil && (is == nil || is.version() != was.version() || is.State.LastSeq < was.State.LastSeq) {
		err = fmt.Errorf("stream %s was deleted or replaced during the run", was.Name)
	}
	return is, err
}

// deleteStream takes a stream that is gone already for deleted.
func (c *client) deleteStream(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, c, "STREAM.DELETE."+name, nil)
	if errors.Is(err, js.ErrStreamNotFound) {
		return nil
	}
	return err
}

// streamNames lists the account's streams in order, keeptil's markers included.
func (c *client) streamNames(ctx context.Context) ([]string, error) { return c.streamNamesOn(ctx, "") }

// streamNamesOn lists only the streams that take some subject of a filter, if one is given.
func (c *client) streamNamesOn(ctx context.Context, filter string) ([]string, error) {
	shifted := errors.New("the list of streams keeps changing while it is read")
	policy := retry.Policy{While: func(err error) bool { return errors.Is(err, shifted) }, First: time.Millisecond, Tries: 3}
	return retry.Value(ctx, policy, func() (names []string, err error) {
		for total := -1; total < 0 || len(names) < total; {
			got, err := call[namesPage](ctx, c, "STREAM.NAMES", namesRequest{Offset: len(names), Filter: filter})
			if err != nil {
				return nil, err
			}
			if total >= 0 && got.Total != total || len(got.Streams) == 0 && len(names) < got.Total {
				return nil, shifted
			}
			names, total = append(names, got.Streams...), got.Total
		}
		slices.Sort(names)
		return slices.Compact(names), nil
	})
}
