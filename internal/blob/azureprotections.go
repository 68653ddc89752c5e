package blob

import (
	"context"
	"errors"
	"time"
)

// unsupportedError is errors.ErrUnsupported with a reason.
type unsupportedError string

func (e unsupportedError) Error() string { return string(e) }
func (unsupportedError) Unwrap() error   { return errors.ErrUnsupported }

// isHierarchical is false too if the account cannot be asked.
func (c *azureContainer) isHierarchical(ctx context.Context) bool {
	reply, err := c.container.GetAccountInfo(ctx, nil)
	return err == nil && orZero(reply.IsHierarchicalNamespaceEnabled)
}

// Versioning goes by the first blobs, since the setting is only in the management API.
// That none has a version proves nothing: they may be older than the setting.
func (c *azureContainer) Versioning(ctx context.Context) (Versioning, error) {
	seen := 0
	for version, err := range c.versions(ctx, query{}) {
		if err != nil {
			return "", err
		}
		if version.ID != "" && !version.IsSnapshot {
			return VersioningOn, nil
		}
		seen++
		if seen == longPage {
			break
		}
	}
	if c.isHierarchical(ctx) {
		return VersioningOff, nil
	}
	return "", unsupportedError("only Azure's management API tells whether versioning is on")
}

func (c *azureContainer) SoftDelete(ctx context.Context) (time.Duration, error) {
	reply, err := c.account.GetProperties(ctx, nil)
	policy := orZero(reply.DeleteRetentionPolicy)
	if !orZero(policy.Enabled) {
		return 0, azureError(err)
	}
	return days(orZero(policy.Days)), nil
}

func (c *azureContainer) Locking(ctx context.Context) (Locking, error) {
	reply, err := c.container.GetProperties(ctx, nil)
	isEnabled := orZero(reply.HasImmutabilityPolicy) || orZero(reply.HasLegalHold) || orZero(reply.IsImmutableStorageWithVersioningEnabled)
	return Locking{IsEnabled: isEnabled}, azureError(err)
}

func (c *azureContainer) lockOf(ctx context.Context, version Version) (Lock, error) {
	whole, err := c.container.GetProperties(ctx, nil)
	if err != nil {
		return Lock{}, azureError(err)
	}
	client, err := c.blob(version.Key, version.ID)
	if err != nil {
		return Lock{}, azureError(err)
	}
	own, err := client.GetProperties(ctx, nil)
	if err != nil {
		return Lock{}, azureKeyError(err)
	}
	lock := Lock{Until: orZero(own.ImmutabilityPolicyExpiresOn).UTC(), IsHeld: orZero(own.LegalHold) || orZero(whole.HasLegalHold)}
	if lock == (Lock{}) && orZero(whole.HasImmutabilityPolicy) {
		return Lock{}, unsupportedError("only Azure's management API tells how long the container's immutability policy lasts")
	}
	return lock, nil
}

func (*azureContainer) Lifecycle(context.Context) ([]LifecycleRule, error) {
	return nil, unsupportedError("only Azure's management API tells the lifecycle rules")
}
