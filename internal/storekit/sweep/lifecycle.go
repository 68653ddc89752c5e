package sweep

import (
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
)

// lifecycleDelay is how late a bucket's own rule can be. S3 rounds up to the next midnight, and the others run daily.
const lifecycleDelay = retention.Day

// versionsRule is the bucket's own rule that soonest removes all the old versions in the folder.
func (v Versioning) versionsRule() (blob.LifecycleRule, bool) {
	return v.soonestRule(v.folder.Key, noncurrentAfter)
}

func noncurrentAfter(rule blob.LifecycleRule) time.Duration { return rule.NoncurrentAfter }
func expireAfter(rule blob.LifecycleRule) time.Duration     { return rule.ExpireAfter }

func (v Versioning) soonestRule(prefix string, period func(blob.LifecycleRule) time.Duration) (soonest blob.LifecycleRule, found bool) {
	for _, rule := range v.lifecycle.value {
		if rule.Covers(prefix) && period(rule) > 0 && (!found || period(rule) < period(soonest)) {
			soonest = rule
			found = true
		}
	}
	return soonest, found
}

// mayRemoveVersions is false where no rule of the bucket removes any of the folder's old versions.
func (v Versioning) mayRemoveVersions() bool {
	return v.lifecycle.err != nil || slices.ContainsFunc(v.lifecycle.value, func(rule blob.LifecycleRule) bool {
		return rule.NoncurrentAfter > 0 && reaches(rule, v.folder.Key)
	})
}

// reaches reports whether a rule can apply to some file under a prefix.
func reaches(rule blob.LifecycleRule, prefix string) bool {
	return strings.HasPrefix(prefix, rule.Prefix) || strings.HasPrefix(rule.Prefix, prefix)
}

// Expiries has the bucket's own rules that can expire current files under a prefix. Each is a chain among a lifetime's Shortest.
func (v Versioning) Expiries(q retention.Question, prefix string) (terms []retention.Term) {
	for _, rule := range v.lifecycle.value {
		if rule.ExpireAfter > 0 && reaches(rule, prefix) {
			terms = append(terms, q.Wait(v.describe(rule), "", retention.Span(rule.ExpireAfter)))
		}
	}
	return terms
}

// Expires is when the bucket removes a version by itself. It is zero if it does not, or a lock may prevent it.
func (v Versioning) Expires(version blob.Version) time.Time {
	if version.IsSoftDeleted {
		return version.PurgedAt
	}
	period := noncurrentAfter
	since := version.NoncurrentSince
	if version.IsCurrent {
		period = expireAfter
		since = Written(version.Object)
	}
	rule, found := v.soonestRule(version.Key, period)
	if !found || since.IsZero() || v.MayLock() {
		return time.Time{}
	}
	return since.Add(period(rule))
}
