package blob

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	storage "google.golang.org/api/storage/v1"

	"github.com/keeptil/keeptil/internal/retention"
)

func (b *gcsBucket) settings(ctx context.Context) (storage.Bucket, error) {
	bucket, err := gcsSend(ctx, b.service.Buckets.Get(b.name).Context(ctx).Do)
	return orZero(bucket), err
}

// Versioning is never suspended, since GCS does not tell whether it was once on.
func (b *gcsBucket) Versioning(ctx context.Context) (Versioning, error) {
	settings, err := b.settings(ctx)
	switch {
	case err != nil:
		return "", err
	case orZero(settings.Versioning).Enabled:
		return VersioningOn, nil
	}
	return VersioningOff, nil
}

func (b *gcsBucket) SoftDelete(ctx context.Context) (time.Duration, error) {
	settings, err := b.settings(ctx)
	return time.Duration(orZero(settings.SoftDeletePolicy).RetentionDurationSeconds) * time.Second, err
}

func (b *gcsBucket) Locking(ctx context.Context) (Locking, error) {
	settings, err := b.settings(ctx)
	policy := orZero(settings.RetentionPolicy)
	locking := Locking{Default: time.Duration(policy.RetentionPeriod) * time.Second}
	locking.IsEnabled = locking.Default > 0 || settings.DefaultEventBasedHold || orZero(settings.ObjectRetention).Mode == "Enabled"
	switch {
	case policy.IsLocked:
		locking.Mode = "locked"
	case locking.Default > 0:
		locking.Mode = "unlocked"
	}
	return locking, err
}

func (b *gcsBucket) lockOf(ctx context.Context, version Version) (Lock, error) {
	generation, err := strconv.ParseInt(version.ID, 10, 64)
	if err != nil {
		return Lock{}, err
	}
	stored, err := gcsSend(ctx, b.service.Objects.Get(b.name, version.Key).Generation(generation).Context(ctx).Do)
	if err != nil {
		return Lock{}, gcsKeyError(err)
	}
	until := retention.Latest(parseTime(stored.RetentionExpirationTime), parseTime(orZero(stored.Retention).RetainUntilTime))
	return Lock{Until: until, IsHeld: stored.TemporaryHold || stored.EventBasedHold}, nil
}

func (b *gcsBucket) Lifecycle(ctx context.Context) ([]LifecycleRule, error) {
	settings, err := b.settings(ctx)
	var rules []LifecycleRule
	for i, stored := range orZero(settings.Lifecycle).Rule {
		condition := orZero(stored.Condition)
		rule := gcsLifecycleRule(orZero(stored.Action).Type, condition)
		if !rule.deletes() {
			continue
		}
		rule.Name = fmt.Sprint("rule ", i+1)
		if len(condition.MatchesPrefix) == 0 {
			rules = append(rules, rule)
		}
		for _, prefix := range condition.MatchesPrefix {
			rule.Prefix = prefix
			rules = append(rules, rule)
		}
	}
	return rules, err
}

// gcsLifecycleRule gives the longest that a rule can take. Its age counts from when a file was written, also for a noncurrent version.
func gcsLifecycleRule(action string, c storage.BucketLifecycleRuleCondition) LifecycleRule {
	hasOthers := cmp.Or(c.CreatedBefore, c.CustomTimeBefore, c.NoncurrentTimeBefore, c.MatchesPattern) != "" ||
		cmp.Or(c.DaysSinceCustomTime, c.NumNewerVersions, c.SizeAboveBytes, c.SizeBelowBytes) != 0 ||
		len(c.MatchesStorageClass)+len(c.MatchesSuffix) > 0
	rule := LifecycleRule{IsNarrowed: hasOthers}
	after := days(max(orZero(c.Age), c.DaysSinceNoncurrentTime, 1))
	switch action {
	case "AbortIncompleteMultipartUpload":
		rule.AbortUploadsAfter = after
	case "Delete":
		isForNoncurrent := c.DaysSinceNoncurrentTime > 0 || c.NumNewerVersions > 0 || c.NoncurrentTimeBefore != ""
		if !isForNoncurrent && (c.IsLive == nil || *c.IsLive) {
			rule.ExpireAfter = after
		}
		if !orZero(c.IsLive) {
			rule.NoncurrentAfter = after
		}
	}
	return rule
}
