package sweep

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

// Old is what a bucket keeps of a file that was deleted or overwritten.
type Old struct {
	Place   blob.Place
	History blob.History
	// Versions are its OldVersions, newest first. There is at least one.
	Versions []blob.Version
	// IsOwn is set where keeptil deleted the file, and nobody has put it back. Note is then what was recorded with that.
	IsOwn bool
	Note  json.RawMessage
	// Since is when the newest of them stopped being current. It is zero where nothing tells.
	Since time.Time
}

// File is the file as it last was, with the size of all its old versions.
func (o Old) File() blob.Object {
	file := o.Versions[0].Object
	file.Size = blob.History{Versions: o.Versions}.Bytes()
	return file
}

// Deletable leaves out the versions that are soft-deleted, which only the bucket can remove.
func (o Old) Deletable() []blob.Version {
	return storekit.Filter(o.Versions, func(version blob.Version) bool { return !version.IsSoftDeleted })
}

// Keep completes the finding of a file's old versions with what the policy and the bucket say of them.
func (l *Ledger) Keep(ctx context.Context, f *retention.Finding, old Old) {
	v := l.versioning(ctx)
	f.Keepers = slices.Clip(f.Keepers)
	f.Expires = v.expiryOfAll(old.Versions)
	switch {
	case len(old.Deletable()) == 0:
		f.Keepers = append(f.Keepers, l.Storage.Locks(ctx, old.Place, old.Versions...)...)
	case old.IsOwn && v.OlderThan != nil:
		earlier := len(f.Keepers)
		storekit.KeepForWindow(f, l.run, v.Setting, *v.OlderThan, old.Since)
		if len(f.Keepers) == earlier { // a lock takes requests for each version, so it is read only once it is in the way
			f.Keepers = append(f.Keepers, l.Storage.Locks(ctx, old.Place, old.Deletable()...)...)
		}
	case !f.Expires.IsZero():
		f.Keepers = append(f.Keepers, retention.Doubt("the lifecycle rules of bucket "+v.Bucket).Till(f.Expires.Add(lifecycleDelay)))
	case old.IsOwn:
		f.Keepers = append(f.Keepers, retention.Doubt("versioned bucket "+v.Bucket))
	default:
		f.Keepers = append(f.Keepers, retention.Doubt("versioned bucket "+v.Bucket+", where keeptil has no record of deleting the file"))
	}
	f.Standing = retention.Unreferenced
}

// expiryOfAll is zero unless the bucket removes every one of the versions by itself.
func (v Versioning) expiryOfAll(versions []blob.Version) (last time.Time) {
	for _, version := range versions {
		expires := v.Expires(version)
		if expires.IsZero() {
			return time.Time{}
		}
		if !version.IsSoftDeleted {
			expires = expires.Add(v.softDelete.value)
		}
		last = retention.Latest(last, expires)
	}
	return last
}

// Unlisted stands for the old versions in a folder that could not be listed. It has no time, so nothing is proved or gone.
func Unlisted(folder blob.Place, name string, rules []string) retention.Finding {
	doubt := retention.Doubt("bucket " + folder.Bucket + ", which may be versioned, and whose versions could not be listed")
	return retention.Finding{
		Names: retention.Named(name, time.Time{}), Rules: rules, Standing: retention.Unreferenced, Part: true, Keepers: []retention.Keeper{doubt},
	}
}
