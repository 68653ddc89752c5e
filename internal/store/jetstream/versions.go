package jetstream

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// In a key-value or object store a message is a version, which is current until the next one on its subject.
// A hold's period keeps the version that was current when it began, however long before that it was written.

// isChunk is true for a piece of an object. All of an object's pieces share a subject, so none replaces another.
func isChunk(stream, subject string) bool {
	bucket, isObjectStore := strings.CutPrefix(stream, "OBJ_")
	return isObjectStore && strings.HasPrefix(subject, "$O."+bucket+".C.")
}

// withStart returns the holds for which it matters how long a version was current.
func withStart(holds retention.Holds) retention.Holds {
	return holds.Where(func(hold retention.Hold) bool { return !hold.From.IsZero() })
}

// versionTimes has the times of the versions that some holds match, by their names.
type versionTimes map[string][]time.Time

func (v versionTimes) add(holds retention.Holds, name string, at time.Time) {
	stream, subject, _ := strings.Cut(name, "/")
	if isBucket(stream) && !isChunk(stream, subject) && len(holds.Matching(retention.Name{Text: name})) > 0 {
		v[name] = append(v[name], at)
	}
}

func (v versionTimes) sort() {
	for name, times := range v {
		slices.SortFunc(times, time.Time.Compare)
		v[name] = slices.CompactFunc(times, time.Time.Equal)
	}
}

// until returns when a version was replaced. It is current for as long as no later one is known.
func (v versionTimes) until(name string, at time.Time) time.Time {
	next, _ := slices.BinarySearchFunc(v[name], at.Add(time.Nanosecond), time.Time.Compare)
	if next == len(v[name]) {
		return retention.StillCurrent
	}
	return v[name][next]
}

// readVersions is read for a caller that compares the messages with holds. In a bucket under a hold's period, it first reads their headers.
func (r reading) readVersions(ctx context.Context, holds retention.Holds) error {
	if !isBucket(r.stream.Name) {
		return r.read(ctx)
	}
	holds = withStart(holdsOn(holds, r.stream.Name))
	if holds.Len() == 0 {
		return r.read(ctx)
	}
	times := versionTimes{}
	headers := r
	headers.headersOnly = true
	headers.visit = func(m message) error {
		times.add(holds, r.stream.name(m), m.time)
		return nil
	}
	if err := headers.read(ctx); err != nil {
		return err
	}
	times.sort()
	dated := r
	dated.visit = func(m message) error {
		m.until = times.until(r.stream.name(m), m.time)
		return r.visit(m)
	}
	return dated.read(ctx)
}

// nameVersions gives a bucket's archived messages the time until which they were current, as far as the archives tell.
func nameVersions(ctx context.Context, holds retention.Holds, archived retention.RecordWalk) (retention.RecordNamer, error) {
	holds = withStart(holds).Where(func(hold retention.Hold) bool {
		return hold.Match.MayMatchUnder("KV_") || hold.Match.MayMatchUnder("OBJ_")
	})
	if holds.Len() == 0 {
		return nil, nil
	}
	times := versionTimes{}
	err := archived(ctx, func(record retention.Record) { times.add(holds, string(record.Name), record.Time) })
	times.sort()
	return func(record retention.Record) retention.Names {
		names := record.Names()
		if isBucket(string(record.Name)) {
			names[0].Until = times.until(string(record.Name), record.Time)
		}
		return names
	}, err
}
