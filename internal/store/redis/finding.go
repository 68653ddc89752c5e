package redis

import (
	"cmp"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

const (
	doubtNoExpiry = "its lack of an expiry within the rule's ttl"
	doubtRestart  = "a restart of its window since the last run, as after a plain SET"
	doubtAdopted  = "what is left in it of a value that was restored"
)

// A key is at least as old as its last access, and Redis does not tell how much older.
var createdEarlier = []retention.Start{retention.FromCreated}

// namesOf gives a key's one name. A key has no time, so a hold's period leaves none out.
func namesOf(key string) retention.Names { return retention.Named(key, time.Time{}) }

func itemNames(_ retention.Batch, item retention.Item) retention.Names {
	return namesOf(string(item.ID))
}

// names is a finding's Rules. A nil rule stands for the keys that match none.
func (r *rule) names() []string {
	if r == nil {
		return nil
	}
	return []string{r.Name}
}

// finding is all that is known of a key, whatever the query. accessed is its last access, unless it slides by idle time.
func (in *inspector) finding(r *rule, key decision, t trust, accessed, now time.Time) retention.Finding {
	if key.restored {
		f := in.restored.Copy(key.key, cmp.Or(r, &rule{}).Name).Finding(in.run.Now)
		f.MayBeOlder = []retention.Start{retention.FromCreated, retention.FromLastActivity}
		f.Details = []string{"it was restored from an archive, and a run deletes it when the time for that is over, unless the application has written to it"}
		return f
	}
	f := retention.Finding{
		Names: namesOf(key.key), Rules: r.names(), Standing: retention.Live, Current: true,
		Times: retention.Times{Created: accessed, LastActivity: accessed}, MayBeOlder: createdEarlier,
	}
	var expiry time.Time
	if key.expires {
		expiry = now.Add(time.Duration(key.ttl) * time.Millisecond)
	}
	switch {
	case r == nil:
	case key.state != nil:
		expiry = key.state.expiry
		r.slideOf(in.run, key.key).describe(&f, *key.state, t, in.run.Now)
	case r.Sliding == byIdleTime:
		f.Keepers = []retention.Keeper{retention.Doubt(t.fault.Error())}
	case within(key.ttl, r.window(now)):
		r.describeExpiring(&f, expiry)
	case key.earlier != nil && !key.held:
		r.describeReleased(&f, key, in.run.Now)
	default:
		in.describeWaiting(&f, r, key, now)
	}
	// An expiry that the next run will put off says nothing of when the key goes.
	if key.extend == nil {
		f.Expires = expiry
	}
	if in.byName && key.expires {
		f.Details = append(f.Details, "its expiry is at "+retention.FormatTime(expiry))
	}
	if r != nil && r.Sliding == fixed && !in.restored.Entries[key.key].ArchivedAt.IsZero() {
		f.MayBeOlder = createdEarlier
		f.Keepers = append(f.Keepers, retention.Doubt(doubtAdopted).Till(f.Earliest(now)))
	}
	return f
}

// describeExpiring is for a key whose expiry is within the rule's window, and so tells when that began.
func (r *rule) describeExpiring(f *retention.Finding, expiry time.Time) {
	began := r.TTL.Before(expiry)
	accessed := cmp.Or(f.Times.LastActivity, began)
	f.Times = retention.Times{Created: retention.Earliest(began, accessed), LastActivity: accessed}
	f.MayBeOlder = nil
	f.Keepers = []retention.Keeper{{Kind: retention.ByRule, Name: r.Name, Until: expiry}}
	f.Details = []string{"Redis does not record when a key was created"}
}

// describeReleased is for a key that waits for the deadline that a hold lifted.
func (r *rule) describeReleased(f *retention.Finding, key decision, now time.Time) {
	r.describeExpiring(f, key.earlier.Time())
	f.Details = append(f.Details, "it was to expire at "+retention.FormatTime(key.earlier.Time())+" before a hold, and a run gives it that deadline back")
	if key.isOverdue(now) {
		f.Standing = retention.Expired
	}
	if key.blocker != nil {
		f.Keepers = append(f.Keepers, *key.blocker)
	}
}

// describeWaiting is for a key that waits for its expiry. That is as it should be only for one that came since the last run.
func (in *inspector) describeWaiting(f *retention.Finding, r *rule, key decision, now time.Time) {
	if key.blocker != nil {
		f.Keepers = []retention.Keeper{*key.blocker}
	}
	if key.blocker != nil || key.held {
		return
	}
	end := r.end(now)
	f.Keepers = []retention.Keeper{{Kind: retention.ByRule, Name: r.Name, Until: end}}
	if in.byName {
		f.Details = []string{"its window of " + r.TTL.String() + " starts at the next run, which gives it that expiry"}
	}
	accessed := cmp.Or(f.Times.LastActivity, now)
	neverApplied := in.watches[r].last == nil
	missed := in.run.Interval > 0 && now.Sub(accessed) > 2*in.run.Interval+time.Minute
	switch {
	case neverApplied:
		f.Keepers = append(f.Keepers, retention.Doubt(doubtNoExpiry).Till(end))
	case missed: // nothing says that the next run will do better
		f.Keepers = append(f.Keepers, retention.Doubt(doubtNoExpiry))
	default:
		f.Times = retention.Times{Created: accessed, LastActivity: accessed}
		f.MayBeOlder = nil
	}
}

// restartFinding stands for the unknown age of the keys whose window has restarted since the last apply.
// It is a finding apart, because only their number tells them from new keys that have an old one's checksum.
func (r *rule) restartFinding(watch *ttlWatch, now time.Time) retention.Finding {
	return retention.Finding{
		Names: namesOf(watch.example), Rules: r.names(), Standing: retention.Live, Current: true, Part: true,
		Count: int64(watch.lost + watch.renewed), Times: retention.Times{LastActivity: now},
		Keepers: []retention.Keeper{retention.Doubt(doubtRestart).Till(r.end(now))},
	}
}

// describe is for a key that slides by idle time. Each keeper lasts a tick longer, as over does.
func (s slide) describe(f *retention.Finding, key keyState, t trust, now time.Time) {
	if key.shared {
		f.Keepers = []retention.Keeper{retention.Doubt(doubtShared)}
		return
	}
	life := s.lifespanOf(key, t)
	f.Times = retention.Times{Created: life.accessed, LastActivity: life.accessed}
	f.Details = []string{"its time is that of its last access, and the next one restarts its window"}
	end := s.rule.end(life.accessed)
	if over(end, now) {
		f.Standing = retention.Expired
	}
	f.Keepers = []retention.Keeper{{Kind: retention.ByRule, Name: s.Name, Until: end.Add(tick)}}
	for _, m := range s.minimums {
		keeper := retention.Keeper{Kind: retention.ByObligation, Name: m.Obligation}
		if m.From != retention.FromDeleted {
			keeper.Until = storekit.WindowEnd(m.Length, life.accessed).Add(tick)
		}
		f.Keepers = append(f.Keepers, keeper)
	}
	switch {
	case life.doubt == doubtSaves:
		f.Keepers = append(f.Keepers, retention.Doubt(life.doubt))
	case life.doubt != "":
		f.Keepers = append(f.Keepers, retention.Doubt(life.doubt).Till(life.until.Add(tick)))
	}
}
