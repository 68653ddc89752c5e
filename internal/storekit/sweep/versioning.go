package sweep

import (
	"cmp"
	"context"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
)

// Versioning says what becomes of the deleted files in one folder.
type Versioning struct {
	Bucket string
	// On is also set where versioning is suspended, since the versions stay.
	On bool
	// Err says why that cannot be told. Such a bucket must not be taken for one without versions.
	Err error
	// OlderThan is how long keeptil leaves an old version; nil for ever. Setting is its key under the store.
	OlderThan *retention.Duration
	Setting   string

	folder     blob.Place
	softDelete answer[time.Duration]
	locking    answer[blob.Locking]
	lifecycle  answer[[]blob.LifecycleRule]
}

const versionsSetting = "storage.versions.older_than"

// answer is a bucket's setting, or why it could not be read.
type answer[T any] struct {
	value T
	err   error
}

func answered[T any](value T, err error) answer[T] { return answer[T]{value, err} }

// Versioning asks the bucket that a folder or a file is in, once until Close.
func (s *Storage) Versioning(ctx context.Context, place blob.Place) Versioning {
	if place.IsLocal() {
		return Versioning{}
	}
	if s.versioning == nil {
		s.versioning = map[blob.Place]Versioning{}
	}
	v, isKnown := s.versioning[place.Root()]
	if !isKnown {
		v = s.askBucket(ctx, place)
		s.versioning[place.Root()] = v
	}
	v.folder = place
	v.OlderThan = s.Options.Versions.OlderThan
	v.Setting = cmp.Or(s.VersionsSetting, versionsSetting)
	return v
}

func (s *Storage) askBucket(ctx context.Context, place blob.Place) Versioning {
	v := Versioning{Bucket: place.Bucket}
	bucket, err := s.Bucket(ctx, place)
	if err != nil {
		v.Err = err
		v.softDelete.err = err
		v.locking.err = err
		v.lifecycle.err = err
		return v
	}
	versioning, err := bucket.Versioning(ctx)
	v.On = err == nil && versioning != blob.VersioningOff
	v.Err = err
	v.softDelete = answered(bucket.SoftDelete(ctx))
	v.lifecycle = answered(bucket.Lifecycle(ctx))
	// Object Lock needs versioning, so a plain S3 bucket is not asked, and needs no right for it.
	if place.Scheme != "s3" || v.mayBeOn() {
		v.locking = answered(bucket.Locking(ctx))
	}
	return v
}

func (v Versioning) mayBeOn() bool { return v.On || v.Err != nil }

// Frees reports whether a plain delete surely frees a file's bytes.
func (v Versioning) Frees() bool { return !v.mayBeOn() && v.freesVersions() }

// freesVersions reports whether deleting an old version does.
func (v Versioning) freesVersions() bool { return v.softDelete.err == nil && v.softDelete.value == 0 }

// Mark is for Scan and Check. It keeps a batch of plain deletes from counting as freed where the bytes stay.
func (v Versioning) Mark(batch retention.Batch) retention.Batch {
	if v.Frees() {
		return batch
	}
	return batch.FreeingNothing()
}

// markVersions is Mark for a batch of old versions.
func (v Versioning) markVersions(batch retention.Batch) retention.Batch {
	if v.freesVersions() {
		return batch
	}
	return batch.FreeingNothing()
}

// MayHaveVersions is false where no listing of versions is needed. Only in S3 does "off" mean that it never was on.
func (v Versioning) MayHaveVersions() bool {
	return v.mayBeOn() || !v.folder.IsLocal() && v.folder.Scheme != "s3"
}

// MayLock is false where no file can be locked.
func (v Versioning) MayLock() bool { return v.locking.err != nil || v.locking.value.IsEnabled }

// Warn adds a note to a plan whose deletes may free nothing.
func (v Versioning) Warn(run retention.Run) {
	rule, hasRule := v.versionsRule()
	switch {
	case v.Err != nil:
		run.Infof("versioning_unknown", "could not tell whether bucket %s keeps versions of deleted files, so no delete counts as freed: %v", v.Bucket, v.Err)
	case v.On && v.OlderThan != nil:
		run.Infof("versioned_bucket", "bucket %s is versioned, so a file's bytes are freed when its old version goes, %s after its delete", v.Bucket, v.OlderThan)
	case v.On && hasRule:
		run.Infof("versioned_bucket", "bucket %s is versioned, so a delete frees nothing until its lifecycle rule %q removes the old version", v.Bucket, rule.Name)
	case v.On:
		run.Warnf("versioned_bucket", "A delete will free nothing, since bucket %s is versioned. Set %s, or give the bucket a lifecycle rule.", v.Bucket, v.Setting)
	}
	if v.softDelete.value > 0 {
		run.Infof("soft_delete", "bucket %s has soft delete, so deleted bytes stay for another %s", v.Bucket, retention.Span(v.softDelete.value))
	}
}

// Keepers has what would keep a file's bytes after its delete, with no known end. It is empty where nothing does.
func (v Versioning) Keepers() []retention.Keeper {
	_, hasRule := v.versionsRule()
	isEnded := hasRule || v.OlderThan != nil
	switch {
	case v.Err != nil && !isEnded:
		return []retention.Keeper{retention.Doubt("bucket " + v.Bucket + ", which may be versioned")}
	case v.On && !isEnded:
		return []retention.Keeper{retention.Doubt("versioned bucket " + v.Bucket)}
	case v.softDelete.err != nil:
		return []retention.Keeper{retention.Doubt("bucket " + v.Bucket + ", which may have soft delete")}
	}
	return nil
}
