package sweep

import (
	"context"
	"errors"

	"github.com/keeptil/keeptil/internal/blob"
	"github.com/keeptil/keeptil/internal/retention"
)

// Versioning says whether a bucket keeps deleted files as old versions.
type Versioning struct {
	Bucket string
	On     bool
	// Err says why that cannot be told. Such a bucket must not be taken for one without versions.
	Err error
}

// Versioning asks the bucket that a place is in, once until Close.
func (s *Storage) Versioning(ctx context.Context, place blob.Place) Versioning {
	if place.IsLocal() {
		return Versioning{}
	}
	if s.versioning == nil {
		s.versioning = map[blob.Place]Versioning{}
	}
	if _, asked := s.versioning[place.Root()]; !asked {
		s.versioning[place.Root()] = s.askVersioning(ctx, place)
	}
	return s.versioning[place.Root()]
}

func (s *Storage) askVersioning(ctx context.Context, place blob.Place) Versioning {
	if place.Scheme != "s3" {
		return Versioning{Bucket: place.Bucket, Err: errors.New("keeptil can only ask S3")}
	}
	bucket, err := s.Bucket(ctx, place)
	if err != nil {
		return Versioning{Bucket: place.Bucket, Err: err}
	}
	versioning, err := bucket.Versioning(ctx)
	return Versioning{Bucket: place.Bucket, On: err == nil && versioning != blob.VersioningOff, Err: err}
}

// Warn adds a note to a plan whose deletes may free nothing.
func (v Versioning) Warn(run retention.Run) {
	switch {
	case v.Err != nil:
		run.Infof("versioning_unknown", "could not tell whether bucket %s keeps versions of deleted files: %v", v.Bucket, v.Err)
	case v.On:
		run.Warnf("versioned_bucket", "bucket %s is versioned, so a delete frees nothing until its lifecycle rule removes the old version", v.Bucket)
	}
}

// Terms has the wait that follows a delete, for a rule's longest chains. It is empty where a delete surely frees the bytes.
func (v Versioning) Terms(q retention.Question) []retention.Term {
	switch {
	case v.Err != nil:
		return []retention.Term{q.Unknown("keeptil cannot tell whether bucket "+v.Bucket+" keeps versions of deleted files", "")}
	case v.On:
		return []retention.Term{q.Unknown("bucket "+v.Bucket+" is versioned, so a deleted file stays until its lifecycle rule removes it", "")}
	}
	return nil
}

// Keepers has what keeps a file's bytes even after its delete. It is empty where nothing can.
func (v Versioning) Keepers() []retention.Keeper {
	switch {
	case v.Err != nil:
		return []retention.Keeper{{Kind: retention.ByDoubt, Name: "bucket " + v.Bucket + ", which may be versioned"}}
	case v.On:
		return []retention.Keeper{{Kind: retention.ByDoubt, Name: "versioned bucket " + v.Bucket}}
	}
	return nil
}
