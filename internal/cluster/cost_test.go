package cluster

import (
	"crypto/rand"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/config"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/testing/testserver"
)

// BenchmarkRecordingABatch is what workers cannot do side by side: the intent and the outcome of 5,000 lakeFS files.
func BenchmarkRecordingABatch(b *testing.B) {
	ctx, server := b.Context(), testserver.Postgres(b)
	url, err := config.ParseURL(server.URL())
	must(b, err)
	db, err := state.OpenPostgres(ctx, url)
	must(b, err)
	defer db.Close()
	log, err := audit.Open(ctx, db, "")
	must(b, err)
	id := func() string { return strings.ToLower(rand.Text()[:20]) }
	var batch retention.Batch
	for folder := id(); len(batch.Items) < 5000; {
		batch.Items = append(batch.Items, retention.Item{ID: retention.ID("data/" + folder + "/" + id()), Time: time.Now().UTC(), Bytes: new(int64(1 << 20))})
	}
	for b.Loop() {
		for _, items := range []*retention.Batch{&batch, nil} {
			must(b, db.Write(ctx, func(tx state.Tx) error {
				_, err := log.Append(ctx, tx, audit.Record{Type: audit.Intent}, items)
				return err
			}))
		}
	}
	var stored float64
	must(b, server.QueryRowContext(ctx, "SELECT avg(length(data)) FROM keeptil.item_lists").Scan(&stored))
	planned, err := json.Marshal(batch)
	must(b, err)
	b.ReportMetric(stored/5000, "state-B/item")
	b.ReportMetric(float64(len(planned))/5000, "plan-B/item")
}
