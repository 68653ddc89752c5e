package keep

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"time"
)

func TestSeriesSparesWhatTheWholeListDoesInLittleMemory(t *testing.T) {
	counts := Counts{Last: 3, Daily: 10, Weekly: 8, Monthly: 14, Yearly: 4}
	times := make([]time.Time, 20_000)
	for i := range times {
		times[i] = time.Date(2020, 1, 1, 3*i, 0, 0, 0, time.UTC)
	}
	want := map[string]string{}
	for i, key := range Spared(counts.Rules(), times, time.Time.UTC, time.Time{}) {
		want[fmt.Sprint(i)] = key
	}
	series := Series{Counts: counts}
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(len(times)) {
		series.Add(fmt.Sprint(i), times[i])
		if len(series.candidates) > 1200 {
			t.Fatalf("it holds %d versions", len(series.candidates))
		}
	}
	if !maps.Equal(series.Spared(), want) {
		t.Errorf("got %v, want %v", series.Spared(), want)
	}
}
