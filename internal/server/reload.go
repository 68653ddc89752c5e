package server

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/keeptil/keeptil/internal/policy"
	"github.com/keeptil/keeptil/internal/storekit"
)

// loadedPolicy is the policy in force.
type loadedPolicy struct {
	*policy.Policy
	at time.Time
	// rejected says why the file, as it is now, is not the policy in force.
	rejected string
	// settings is a digest of the values that results rest on, with the variables filled in.
	settings string
	// intervals has the longest interval of each store's schedule, which takes some time to work out.
	intervals map[string]time.Duration
}

func newLoadedPolicy(p *policy.Policy, at time.Time) *loadedPolicy {
	loaded := &loadedPolicy{Policy: p, at: at, intervals: map[string]time.Duration{}}
	values := storekit.Encode(p.Obligations)
	for _, store := range p.Stores {
		loaded.intervals[store.Name] = store.Schedule.LongestInterval()
		values = fmt.Appendln(values, p.Terms(store).Digest(), store.Config.Location(), store.Schedule)
	}
	sum := sha256.Sum256(values)
	loaded.settings = hex.EncodeToString(sum[:8])
	return loaded
}

// made reports whether something was made under this policy. An earlier release stamped only the file's hash.
func (l *loadedPolicy) made(stamp Stamp) bool {
	return stamp.PolicyHash == l.Hash && (stamp.Settings == l.settings || stamp.Settings == "")
}

// outdates reports whether something was made under an earlier policy. While copies disagree on the policy,
// this makes each redo the work once, and not over and over.
func (l *loadedPolicy) outdates(stamp Stamp) bool { return !l.made(stamp) && !stamp.At.After(l.at) }

// watcher has the file's hash at the last poll, and at the last attempt to load it.
type watcher struct{ seen, tried string }

// hashOf returns nothing for a file that cannot be read. Loading it will say why.
func hashOf(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, io.LimitReader(file, policy.MaxBytes+1)); err != nil {
		return ""
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// watchPolicy loads a file that has changed and then stayed the same for a whole poll. Half a
// file can be a valid policy, without the limits and the keep rules that were to come.
func (s *Server) watchPolicy(ctx context.Context) {
	hash := hashOf(s.current.Load().File)
	settled := hash == s.watcher.seen
	s.watcher.seen = hash
	if settled && hash != s.watcher.tried {
		s.reload(ctx, hash)
	}
}

func (s *Server) reload(ctx context.Context, hash string) {
	old := s.current.Load()
	p, err := s.Load()
	if err == nil && p.Hash != hash {
		return // it is changing again
	}
	s.watcher.tried = hash
	if err == nil {
		err = s.checkServable(p)
	}
	if err != nil {
		why := s.scrub(err)
		kept := *old
		kept.rejected = why
		s.current.Store(&kept)
		s.Log.Error("the policy file is rejected, and the old policy stays in force", "error", why)
		if err := s.save(ctx, s.message(event{Type: policyRejected, Detail: why})); err != nil {
			s.Log.Error("the message could not be queued", "error", s.scrub(err))
		}
		return
	}
	s.current.Store(newLoadedPolicy(p, s.now()))
	s.Log.Info("policy loaded", "hash", p.Hash)
	s.warnOfIdleStores()
	// Whoever changes a rule may be trying to stop it, so a run under the old rule ends after its current batch.
	for _, was := range old.Stores {
		if termsOf(old.Policy, was.Name) != termsOf(p, was.Name) {
			s.jobs.cancel(storeJob(was.Name))
		}
	}
}
