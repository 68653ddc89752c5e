package jetstream

import (
	"context"
	"fmt"
	"slices"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// unread is the data of the note on that topic.
type unread struct {
	Stream    string   `json:"stream"`
	Consumers []string `json:"consumers"`
}

// warnOfUnread names the consumers that have not read some of the messages up to a sequence. The server tells them nothing.
func (c *client) warnOfUnread(ctx context.Context, run retention.Run, s *stream, upTo uint64) {
	if s.State.Consumers == 0 {
		return
	}
	names, err := c.consumersBehind(ctx, s, upTo)
	if err != nil {
		run.Infof("unread_error", "the consumers of stream %s could not be read: %v", s.Name, err)
		run.Warnf("unread_unknown", "Stream %s will lose messages that its consumers may not have read, and keeptil could not ask them. Check them with `nats consumer report`.", s.Name)
	}
	if len(names) > 0 {
		storekit.Notef(run, retention.Warning, "unread", unread{Stream: s.Name, Consumers: names},
			"Stream %s will lose messages that some consumers have not read or acknowledged (%s). Let them catch up before `apply`, or raise the limit.", s.Name, storekit.FirstFew(names))
	}
}

// consumersBehind returns those that it found, even with an error.
func (c *client) consumersBehind(ctx context.Context, s *stream, upTo uint64) (names []string, err error) {
	type page struct {
		Total     int               `json:"total"`
		Consumers []js.ConsumerInfo `json:"consumers"`
		Missing   []string          `json:"missing"`
	}
	defer func() { slices.Sort(names) }()
	for offset := 0; ; {
		got, err := callOnce[page](ctx, c, "CONSUMER.LIST."+s.Name, map[string]int{"offset": offset})
		if err != nil {
			return names, err
		}
		for _, consumer := range got.Consumers {
			behind, err := c.isBehind(ctx, consumer, upTo)
			if err != nil {
				return names, err
			}
			if behind && !strings.HasPrefix(consumer.Name, consumerPrefix) {
				names = append(names, consumer.Name)
			}
		}
		if len(got.Missing) > 0 {
			return names, fmt.Errorf("no answer came from %s", storekit.FirstFew(got.Missing))
		}
		offset += len(got.Consumers)
		if offset >= got.Total || len(got.Consumers) == 0 {
			return names, nil
		}
	}
}

func (c *client) isBehind(ctx context.Context, consumer js.ConsumerInfo, upTo uint64) (bool, error) {
	done := consumer.Delivered.Stream
	if consumer.NumAckPending > 0 {
		done = consumer.AckFloor.Stream
	}
	if done >= upTo {
		return false, nil
	}
	filters := consumer.Config.FilterSubjects
	if consumer.Config.FilterSubject != "" {
		filters = []string{consumer.Config.FilterSubject}
	}
	for _, filter := range filters {
		m, err := c.nextOn(ctx, consumer.Stream, filter, done)
		if err != nil || m != nil && m.seq <= upTo {
			return err == nil, err
		}
	}
	return len(filters) == 0, nil
}
