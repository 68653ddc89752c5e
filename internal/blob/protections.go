package blob

import (
	"context"
	"strings"
	"time"
)

// Protections is the part of a Bucket that reads what it does with deleted files.
// A refused request is an error, never "off". A provider that cannot tell gives errors.ErrUnsupported.
type Protections interface {
	Versioning(ctx context.Context) (Versioning, error)
	// SoftDelete is how long deleted bytes can still be restored. Nothing can remove them sooner. Zero is off.
	SoftDelete(ctx context.Context) (time.Duration, error)
	Locking(ctx context.Context) (Locking, error)
	// Lifecycle returns the bucket's own rules that are enabled and delete something.
	Lifecycle(ctx context.Context) ([]LifecycleRule, error)
}

// Versioning says whether a bucket keeps deleted files as old versions.
type Versioning string

// A suspended bucket keeps the versions that it has, and a delete still adds a marker.
// In GCS, old versions can be left from before versioning was turned off. Only a listing shows them.
const (
	VersioningOff       Versioning = "off"
	VersioningOn        Versioning = "on"
	VersioningSuspended Versioning = "suspended"
)

// Locking is S3's Object Lock, a retention policy in GCS, or immutable storage in Azure.
type Locking struct {
	IsEnabled bool
	// Default is how long a file is locked from when it is written. It is zero if there is none, or the provider does not tell.
	Default time.Duration
	// Mode is the provider's word for how firm the lock is, such as compliance or governance.
	Mode string
}

// LifecycleRule is one of a bucket's own rules. A period of zero means that the rule does not do that.
type LifecycleRule struct {
	Name, Prefix string
	// IsNarrowed says that the rule has more conditions, such as tags or sizes, and so may leave files under Prefix.
	IsNarrowed bool

	ExpireAfter       time.Duration
	NoncurrentAfter   time.Duration
	AbortUploadsAfter time.Duration
}

// Covers reports whether the rule applies to every file under a prefix.
func (r LifecycleRule) Covers(prefix string) bool {
	return !r.IsNarrowed && strings.HasPrefix(prefix, r.Prefix)
}

func (r LifecycleRule) deletes() bool {
	return r.ExpireAfter > 0 || r.NoncurrentAfter > 0 || r.AbortUploadsAfter > 0
}

func (c *cloud) Versioning(ctx context.Context) (Versioning, error) {
	return watch(ctx, c, "", c.provider.Versioning)
}

func (c *cloud) SoftDelete(ctx context.Context) (time.Duration, error) {
	return watch(ctx, c, "", c.provider.SoftDelete)
}

func (c *cloud) Locking(ctx context.Context) (Locking, error) {
	return watch(ctx, c, "", c.provider.Locking)
}

func (c *cloud) Lifecycle(ctx context.Context) ([]LifecycleRule, error) {
	return watch(ctx, c, "", c.provider.Lifecycle)
}
