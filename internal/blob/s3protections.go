package blob

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/keeptil/keeptil/internal/retention"
)

func days[N int32 | int64](count N) time.Duration { return time.Duration(count) * retention.Day }

func (b *s3Bucket) Versioning(ctx context.Context) (Versioning, error) {
	if b.isDirectoryBucket() {
		return VersioningOff, nil
	}
	reply, err := send(ctx, b, (*s3.Client).GetBucketVersioning, &s3.GetBucketVersioningInput{Bucket: b.name})
	switch {
	case err != nil:
		return "", err
	case reply.Status == "":
		return VersioningOff, nil
	case reply.Status == types.BucketVersioningStatusSuspended:
		return VersioningSuspended, nil
	}
	return VersioningOn, nil
}

// SoftDelete is off, since S3 has none.
func (*s3Bucket) SoftDelete(context.Context) (time.Duration, error) { return 0, nil }

func (b *s3Bucket) Locking(ctx context.Context) (Locking, error) {
	if b.isDirectoryBucket() {
		return Locking{}, nil
	}
	reply, err := send(ctx, b, (*s3.Client).GetObjectLockConfiguration, &s3.GetObjectLockConfigurationInput{Bucket: b.name})
	if s3Code(err) == "ObjectLockConfigurationNotFoundError" {
		return Locking{}, nil
	} else if err != nil {
		return Locking{}, err
	}
	settings := orZero(reply.ObjectLockConfiguration)
	period := orZero(orZero(settings.Rule).DefaultRetention)
	// A year is counted at its longest, so that no lock is taken to end before it does.
	return Locking{
		IsEnabled: settings.ObjectLockEnabled == types.ObjectLockEnabledEnabled,
		Default:   days(orZero(period.Days) + 365*orZero(period.Years) + (orZero(period.Years)+3)/4),
		Mode:      strings.ToLower(string(period.Mode)),
	}, nil
}

func (b *s3Bucket) lockOf(ctx context.Context, version Version) (Lock, error) {
	locking, err := b.Locking(ctx)
	if err != nil || !locking.IsEnabled {
		return Lock{}, err
	}
	const notLocked = "NoSuchObjectLockConfiguration"
	var lock Lock
	id := unlessZero(version.ID)
	period, err := send(ctx, b, (*s3.Client).GetObjectRetention, &s3.GetObjectRetentionInput{Bucket: b.name, Key: &version.Key, VersionId: id})
	if err == nil {
		lock.Until = orZero(orZero(period.Retention).RetainUntilDate).UTC()
	} else if s3Code(err) != notLocked {
		return Lock{}, s3KeyError(err)
	}
	hold, err := send(ctx, b, (*s3.Client).GetObjectLegalHold, &s3.GetObjectLegalHoldInput{Bucket: b.name, Key: &version.Key, VersionId: id})
	if err == nil {
		lock.IsHeld = orZero(hold.LegalHold).Status == types.ObjectLockLegalHoldStatusOn
	} else if s3Code(err) != notLocked {
		return Lock{}, s3KeyError(err)
	}
	return lock, nil
}

func (b *s3Bucket) Lifecycle(ctx context.Context) ([]LifecycleRule, error) {
	reply, err := send(ctx, b, (*s3.Client).GetBucketLifecycleConfiguration, &s3.GetBucketLifecycleConfigurationInput{Bucket: b.name})
	if s3Code(err) == "NoSuchLifecycleConfiguration" {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var rules []LifecycleRule
	for _, stored := range reply.Rules {
		rule := s3LifecycleRule(stored)
		if stored.Status == types.ExpirationStatusEnabled && rule.deletes() {
			rules = append(rules, rule)
		}
	}
	return rules, nil
}

func s3LifecycleRule(stored types.LifecycleRule) LifecycleRule {
	filter := orZero(stored.Filter)
	and := orZero(filter.And)
	noncurrent := orZero(stored.NoncurrentVersionExpiration)
	hasSizes := cmp.Or(filter.ObjectSizeGreaterThan, filter.ObjectSizeLessThan, and.ObjectSizeGreaterThan, and.ObjectSizeLessThan) != nil
	return LifecycleRule{
		Name:              orZero(stored.ID),
		Prefix:            cmp.Or(orZero(filter.Prefix), orZero(and.Prefix), orZero(stored.Prefix)), //nolint:staticcheck // older rules have only this prefix
		IsNarrowed:        hasSizes || filter.Tag != nil || len(and.Tags) > 0 || orZero(noncurrent.NewerNoncurrentVersions) > 0,
		ExpireAfter:       days(orZero(orZero(stored.Expiration).Days)),
		NoncurrentAfter:   days(orZero(noncurrent.NoncurrentDays)),
		AbortUploadsAfter: days(orZero(orZero(stored.AbortIncompleteMultipartUpload).DaysAfterInitiation)),
	}
}
