package restored_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

var now = time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)

func copyUntil(until time.Time) restored.Copy {
	made := now.Add(-20 * retention.Day)
	names := retention.Names{{Text: "review/7", Time: made}, {Text: "orders/7", Time: made}}
	return restored.Copy{Names: names, Rule: "orders", Times: retention.Times{Created: made}, Until: until}
}

func TestDecide(t *testing.T) {
	original, err := retention.ParsePattern("orders/*")
	if err != nil {
		t.Fatal(err)
	}
	changed := copyUntil(now)
	changed.Obstacle = "changed since"
	for name, c := range map[string]struct {
		copy   restored.Copy
		holds  retention.Holds
		status retention.Status
		reason string
	}{
		"its time is over":     {copy: copyUntil(now)},
		"its time is not over": {copy: copyUntil(now.Add(time.Hour)), status: retention.Blocked, reason: "restored, and kept until 2026-03-01T01:00:00"},
		"it has no end":        {copy: copyUntil(time.Time{}), status: retention.Blocked, reason: restored.NoEnd},
		"it was changed":       {copy: changed, status: retention.Blocked, reason: "changed since"},
		"its original is held": {copy: changed, holds: retention.NewHolds(retention.Hold{Name: "case", Match: original}), status: retention.Held, reason: "hold case"},
	} {
		item := c.copy.Decide(retention.Run{Now: now, Holds: c.holds}, retention.Item{ID: "7"})
		if item.Status != c.status || !strings.HasPrefix(item.Reason, c.reason) {
			t.Errorf("%s: %s, %q", name, item.Status, item.Reason)
		}
	}
}

func TestACopyCountsWithItsOriginalTimes(t *testing.T) {
	see := func(from retention.Start, window time.Duration) *obligation.Observation {
		seen := obligation.NewObservation(now, from, retention.Span(window))
		seen.See(copyUntil(now.Add(7 * retention.Day)).Finding(now))
		return seen
	}
	if see(retention.FromCreated, 10*retention.Day).OverdueItems() != 1 {
		t.Error("a copy that is past the deadline is not overdue")
	}
	if len(see(retention.FromCreated, 25*retention.Day).Pinned) != 1 {
		t.Error("a copy that will outlive the deadline is not at risk")
	}
	if len(see(retention.FromCreated, 30*retention.Day).Pinned) != 0 {
		t.Error("a copy that goes in time is at risk")
	}
	if see(retention.FromDeleted, 30*retention.Day).Unreadable == nil {
		t.Error("a time that is not known raises no doubt")
	}
}

type memos map[string]string

func (m memos) Load(_ context.Context, prefix string) (map[string]string, error) {
	found := maps.Clone(m)
	maps.DeleteFunc(found, func(key, value string) bool { return value == "" || !strings.HasPrefix(key, prefix) })
	return found, nil
}

func (m memos) Save(_ context.Context, changes map[string]string) error {
	maps.Copy(m, changes)
	return nil
}

func TestAPlaceIsRememberedUntilItIsSeenEmpty(t *testing.T) {
	ctx := t.Context()
	run := retention.Run{Places: memos{"repository": "of the kind's own"}}
	requirePlaces := func(want ...string) {
		t.Helper()
		got, err := restored.Places(ctx, run)
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("places are %v (%v), want %v", got, err, want)
		}
	}
	if err := errors.Join(restored.Remember(ctx, run, "b"), restored.Remember(ctx, run, "a")); err != nil {
		t.Fatal(err)
	}
	refused := errors.New("refused")
	if err := restored.ForgetEmpty(ctx, run, func(string) (bool, error) { return true, refused }); !errors.Is(err, refused) {
		t.Fatalf("a refused look gives %v", err)
	}
	requirePlaces("a", "b")
	if err := restored.ForgetEmpty(ctx, run, func(place string) (bool, error) { return place == "a", nil }); err != nil {
		t.Fatal(err)
	}
	requirePlaces("b")
}
