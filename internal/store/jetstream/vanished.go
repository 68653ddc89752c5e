package jetstream

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// vanished is the cursor of a stream that no longer exists.
type vanished struct {
	key, stream string
	rule        *rule
	gap         retention.Gap
	// harmless is set where there is no gap, as when the stream goes on under another creation time.
	harmless bool
}

// vanished finds the streams that were archived, and have been deleted or made anew since.
func (s *store) vanished(ctx context.Context, run retention.Run, present []covered) ([]vanished, error) {
	cursors, err := storekit.LoadJSON[cursor](ctx, run.Memos, cursorMemo)
	if err != nil {
		return nil, err
	}
	for _, c := range present {
		delete(cursors, c.memoKey())
	}
	var found []vanished
	for _, key := range slices.Sorted(maps.Keys(cursors)) {
		at := cursors[key]
		name, rest, _ := strings.Cut(key, "/")
		version, archive, _ := strings.Cut(rest, "/")
		r := s.ruleFor(name)
		if !r.archived() || r.Archive.To != archive || !at.IsAuthor(s.author(run)) {
			continue
		}
		v := vanished{key: cursorMemo + key, stream: name, rule: r}
		gone, err := s.checkVanished(ctx, run, &v, version, at)
		if gone && err == nil {
			found = append(found, v)
		}
		if err := s.failStream(ctx, run, name, err); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// checkVanished reports whether the stream that a cursor was made in is gone, and fills in the gap.
func (s *store) checkVanished(ctx context.Context, run retention.Run, v *vanished, version string, at cursor) (bool, error) {
	now, err := s.readStream(ctx, v.stream)
	if err != nil {
		return false, err
	}
	if now != nil && now.version() == version {
		// A glob once matched restored streams too. Their cursors must go, or their end would count as a loss.
		v.harmless = now.isRestored()
		return v.harmless, nil
	}
	v.gap = retention.Gap{Reason: fmt.Sprintf("the stream was deleted, and had been archived up to sequence %d", at.Seen), From: at.Time, To: run.Clock().UTC()}
	if now != nil {
		v.gap.Reason, v.gap.To = fmt.Sprintf("the stream was recreated, and the old one had been archived up to sequence %d", at.Seen), now.Created
		v.harmless, err = s.continues(ctx, now, at)
	}
	return true, err
}

// record puts the gap in the archive, and forgets the cursor.
func (v vanished) record(ctx context.Context, run retention.Run) error {
	if v.harmless {
		return storekit.Forget(context.WithoutCancel(ctx), run.Memos, v.key)
	}
	return storekit.RecordGap(ctx, run, v.rule.archiveName(), v.stream, v.gap, v.key)
}

// continues reports whether a stream has the history that a cursor was made in, although its creation time is another.
// nats-server 2.11.4, for one, changes that time when a restart, an update and another restart follow each other.
func (c *client) continues(ctx context.Context, s *stream, at cursor) (bool, error) {
	switch {
	case at.Time.IsZero() || s.State.LastSeq < at.Seen:
		return false, nil
	case s.State.LastSeq == at.Seen:
		return s.State.LastTime.Equal(at.Time), nil
	}
	m, err := c.next(ctx, s.Name, at.Seen-1)
	return m != nil && m.seq == at.Seen && m.time.Equal(at.Time), err
}

// inherit finds the cursor that a stream had under an earlier creation time.
func (c *client) inherit(ctx context.Context, run retention.Run, s covered) (cursor, bool, error) {
	cursors, err := storekit.LoadJSON[cursor](ctx, run.Memos, cursorMemo+s.Name+"/")
	for _, key := range slices.Sorted(maps.Keys(cursors)) {
		if !strings.HasSuffix(key, "/"+s.rule.Archive.To) {
			continue
		}
		same, err := c.continues(ctx, s.stream, cursors[key])
		if same || err != nil {
			return cursors[key], same, err
		}
	}
	return cursor{}, false, err
}
