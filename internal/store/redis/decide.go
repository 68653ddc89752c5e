package redis

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
	"github.com/keeptil/keeptil/internal/storekit/expiries"
	"github.com/keeptil/keeptil/internal/storekit/restored"
)

// decision is what the lines of a plan say of one key that a rule covers.
type decision struct {
	key string
	// ttl is the reply to PTTL. A key that slides by idle time has a state instead.
	ttl   int64
	state *keyState
	// expires is whether the key has an expiry now, and restored whether it is as a restore left it.
	expires, held, restored bool
	// The key's items on the rule's lines; nil where it has none.
	shorten, extend, remove, discard *retention.Item
	// blocker is what keeps it from getting its TTL.
	blocker *retention.Keeper
	// earlier is the deadline that a hold lifted from a key that does not slide by idle time. Unless it is still held, the key is to get it back.
	earlier *expiries.Deadline
}

func (d decision) on(p part) *retention.Item {
	switch p {
	case extend:
		return d.extend
	case remove:
		return d.remove
	case discard:
		return d.discard
	default:
		return d.shorten
	}
}

func (d *decision) blockTTL(reason string, keeper retention.Keeper) {
	d.shorten = new(d.shorten.Block(reason))
	d.blocker = &keeper
}

// hold leaves the key one item, on the rule's first line.
func (d *decision) hold(name string) {
	d.held = true
	d.shorten = new(retention.Item{ID: retention.ID(d.key)}.Hold(name))
	d.extend, d.remove, d.discard = nil, nil, nil
}

func isDue(item *retention.Item) bool { return item != nil && item.Status == retention.Due }

// itemData is the Data of a sliding rule's item, and of a key that gets its earlier deadline back.
type itemData struct {
	// Until is the end of the key's window, in Unix milliseconds.
	Until int64 `json:"until,omitempty"`
	// Signed is set where replicas will take the write for an access.
	Signed bool `json:"signed,omitempty"`
	// Persist is set for a key that is to have no expiry at all.
	Persist bool `json:"persist,omitempty"`
	// Idle is the idle time, in seconds, on which a deletion was decided. Forks is the primary's count of child processes then.
	Idle  int64 `json:"idle,omitempty"`
	Forks int64 `json:"forks,omitempty"`
}

// decider reads keys and decides them, the same way for a plan and for the check before an action.
type decider struct {
	*store
	run retention.Run
	// trust has the primaries by their addresses, and is nil where no idle time is needed.
	trust    map[string]trust
	margins  map[string]string
	restored *restored.Ledger
	*liftedDeadlines
	memory map[*goredis.Client]*memory
}

// newDecider reads what it takes to decide the keys of the given rules.
func (s *store) newDecider(ctx context.Context, run retention.Run, rules ...*rule) (d *decider, err error) {
	d = &decider{store: s, run: run, memory: map[*goredis.Client]*memory{}}
	d.restored, err = s.loadRestored(ctx, run)
	if err != nil {
		return nil, err
	}
	d.liftedDeadlines, err = s.loadDeadlines(ctx, run)
	if err != nil {
		return nil, err
	}
	needsIdleTimes := func(r *rule) bool {
		return r.Sliding == byIdleTime || d.minimumsMayBlock(r)
	}
	if !slices.ContainsFunc(rules, needsIdleTimes) {
		return d, nil
	}
	d.margins, err = run.Memos.Load(ctx, marginPrefix)
	if err != nil {
		return nil, err
	}
	d.trust, err = s.readTrust(ctx, run)
	return d, err
}

// A memo under marginPrefix is the margin that all the keys of a rule have on one primary.
const marginPrefix = "margin/"

func marginMemo(run retention.Run, r *rule, node *goredis.Client) (name, value string) {
	s := r.slide(run.Interval)
	return marginPrefix + r.Name + " " + addressOf(node), fmt.Sprint(s.margin, s.under(run.Minimums).margin)
}

// decide takes keys of one rule on one primary, and leaves out those that are gone.
func (d *decider) decide(ctx context.Context, node *goredis.Client, r *rule, keys []string) ([]decision, error) {
	unchanged, keys, err := d.splitRestored(ctx, d.restored, keys)
	if err != nil {
		return nil, err
	}
	var ofRestored []decision
	for _, key := range unchanged {
		found, decided := d.decideRestored(r, key)
		if decided {
			ofRestored = append(ofRestored, found)
		} else {
			keys = append(keys, key)
		}
	}
	decideByRule := d.decideCapped
	if r.Sliding == byIdleTime {
		decideByRule = d.decideSliding
	}
	owed, err := d.deadlinesOwed(ctx, keys)
	if err != nil {
		return nil, err
	}
	decisions, err := decideByRule(ctx, node, r, keys, owed)
	if err != nil {
		return nil, err
	}
	decisions = append(decisions, ofRestored...)
	for i := range decisions {
		hold, held := d.run.Holds.Covering(retention.Name{Text: decisions[i].key})
		if !held {
			continue
		}
		decisions[i].hold(hold.Name)
		deadline, remembered := d.lifted[decisions[i].key]
		if remembered && r.Sliding != byIdleTime {
			decisions[i].earlier = new(deadline)
		}
	}
	return decisions, d.blockEvictable(ctx, node, decisions)
}

// remaining returns each key's TTL in milliseconds, as it would be at the time that a forecast asks about.
func (s *store) remaining(ctx context.Context, run retention.Run, keys []string) ([]int64, error) {
	ttls, err := timeToLive.ask(ctx, s.client, keys)
	if run.AsOf {
		ahead := run.Now.Sub(run.Clock()).Milliseconds()
		for i, ttl := range ttls {
			if ttl >= 0 && ttl < ahead {
				ttls[i] = missing
			} else if ttl >= 0 {
				ttls[i] -= ahead
			}
		}
	}
	return ttls, err
}

func (d *decider) decideCapped(ctx context.Context, node *goredis.Client, r *rule, keys []string, owed map[string]*expiries.Deadline) ([]decision, error) {
	ttls, err := d.remaining(ctx, d.run, keys)
	if err != nil {
		return nil, err
	}
	window, decisions := r.window(d.run.Now), make([]decision, 0, len(ttls))
	for i, ttl := range ttls {
		if ttl == missing {
			continue
		}
		found := decision{key: keys[i], ttl: ttl, expires: ttl != noExpiry}
		if !within(ttl, window) {
			found.shorten = &retention.Item{ID: retention.ID(keys[i])}
			earlier := owed[keys[i]]
			if earlier != nil && !found.expires && earlier.Time().Before(r.end(d.serverTime())) {
				found.earlier = earlier
				found.shorten = giveBackItem(earlier)
			}
			if d.uncopied[r] {
				reason := "the keys of rule " + r.Name + " could not be read for archive " + r.Archive.To
				found.blockTTL(reason, retention.Doubt(reason))
			}
		}
		decisions = append(decisions, found)
	}
	return decisions, d.blockTooSoon(ctx, node, r, decisions)
}

// within reports whether a key with that reply to PTTL is gone, or will be within the window.
func within(ttl, window int64) bool { return ttl != noExpiry && ttl <= window }

func (d *decider) decideSliding(ctx context.Context, node *goredis.Client, r *rule, keys []string, owed map[string]*expiries.Deadline) ([]decision, error) {
	t, err := d.trustIn(node)
	if err != nil || d.major() < 7 { // readTrust has refused such a server, which cannot even tell a key's expiry
		return nil, err
	}
	// A key that the user may not read must not keep the others in its page from being extended.
	denied := func(err error) bool {
		if !goredis.IsPermissionError(err) {
			return false
		}
		d.run.Failf(topicPartial, "%s: some keys on %s were left out: %v", r.Name, addressOf(node), err)
		return true
	}
	states, err := d.readSliding(ctx, node, r, t, keys, denied)
	var decisions []decision
	for i, key := range states {
		if key == nil {
			continue
		}
		if owed[keys[i]] != nil {
			key.lifted = owed[keys[i]].Time()
		}
		found := r.slideOf(d.run, keys[i]).decide(keys[i], key, t, d.run.Now)
		if t.fault != nil { // with no idle times to go by, all that can be done is to keep keys from expiring
			found.shorten, found.remove = nil, nil
		}
		decisions = append(decisions, found)
	}
	return decisions, err
}

// decide says whether a key goes, and what expiry it needs if it stays.
func (s slide) decide(name string, key *keyState, t trust, now time.Time) decision {
	life := s.lifespanOf(*key, t)
	found := decision{key: name, state: key, expires: !key.expiry.IsZero()}
	item := retention.Item{ID: retention.ID(name), Time: life.accessed.UTC()}
	with := func(version string, data itemData) *retention.Item {
		return &retention.Item{ID: item.ID, Time: item.Time, Version: version, Data: storekit.Encode(data)}
	}
	switch {
	case over(life.until, now) && !life.endless && !key.shared: // a forecast looks past the window that each run restarts
		found.remove = with("", itemData{Idle: int64(key.idle / time.Second), Forks: t.primaryForks})
	case over(s.rule.end(life.accessed), now):
		found.remove = new(item.Block(s.reason(life, t, now)))
	}
	switch {
	case (life.endless || s.Archive != nil) && found.expires:
		found.extend = with(version(key.expiry), itemData{Persist: true})
	case life.endless && found.remove == nil:
		found.shorten = new(item.Block(s.reason(life, t, now)))
	case life.endless || s.Archive != nil || isDue(found.remove) || s.armed(*key, life):
	case found.expires && key.expiry.Before(s.deadline(life.until, key.to)):
		found.extend = with(version(key.expiry), itemData{Until: life.until.UnixMilli(), Signed: len(t.replicas) > 0})
	default:
		found.shorten = with(version(key.expiry), itemData{Until: life.until.UnixMilli(), Signed: len(t.replicas) > 0})
	}
	return found
}

// version is the expiry that a sliding key had when it was found wanting.
func version(expiry time.Time) string {
	if expiry.IsZero() {
		return ""
	}
	return strconv.FormatInt(expiry.UnixMilli(), 10)
}
