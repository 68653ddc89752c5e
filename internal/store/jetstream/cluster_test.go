package jetstream_test

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/store/jetstream"
	"github.com/keeptil/keeptil/internal/testing/storetest"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// stalling calls before when a segment's upload starts. The reader is then at most a few buffers ahead.
type stalling struct {
	blob.Bucket
	before func()
}

func (s stalling) Create(ctx context.Context, key string, content io.Reader) error {
	if strings.HasSuffix(key, ".jsonl.zst") {
		s.before()
	}
	return s.Bucket.Create(ctx, key, content)
}

func TestClusterLosesItsLeaderInMidRun(t *testing.T) {
	const messages, keep = 12_000, 100 // more than one pull
	for _, when := range []string{"while it is read", "before its limit falls"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			nodes := testserver.NATSCluster(t)
			f := fixtureOn(t, nodes[0])
			f.eventually("the cluster takes a stream", func() bool {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				_, err := f.js.CreateStream(ctx, js.StreamConfig{Name: "s", Subjects: []string{"s.>"}, Replicas: 3})
				return err == nil
			})
			leader := func() *testserver.NATSServer {
				var at int
				f.eventually("the stream has a leader", func() bool {
					at = slices.IndexFunc(nodes, func(n *testserver.NATSServer) bool { return n.JetStreamIsStreamLeader("$G", "s") })
					return at >= 0
				})
				return nodes[at]
			}
			first := leader()
			f.publish("s", messages)
			f.requireMessages("s", messages)

			// keeptil is told of the leader alone, so it loses its connection too.
			f.url = first.ClientURL()
			lose := sync.OnceFunc(first.Stop)
			f.Bench = storetest.NewBench(t, storetest.Intercept(jetstream.Kind, func(step storetest.Step) error {
				if step.Call == storetest.Commit && when == "before its limit falls" {
					lose()
				}
				return nil
			}))
			if when == "while it is read" {
				f.WrapArchive = func(inner blob.Bucket) blob.Bucket { return stalling{inner, lose} }
			}
			const rule = "match: s, max_messages: 100, archive: {to: cold}"
			done := ruleOf(t, f.rule(rule).MustApply(), "r").Done.Items
			if done != messages-keep || first.Running() {
				t.Fatalf("%d were deleted, and the old leader runs: %v", done, first.Running())
			}

			// Through another node it is the same store, with the same checkpoint.
			f.url = leader().ClientURL()
			f.eventually("the test's client is back", f.js.Conn().IsConnected)
			f.requireMessages("s", keep)
			f.publish("s", 10)
			f.rule(rule).MustApply()
			diff := cmp.Diff(span(1, messages+10), f.archivedSeqs("*"))
			if diff != "" || f.stored() != messages+10 || len(f.gaps()) > 0 {
				t.Errorf("%d are stored, with gaps %v (-want +got):\n%s", f.stored(), f.gaps(), diff)
			}
		})
	}
}
