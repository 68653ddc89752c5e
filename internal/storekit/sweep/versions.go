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

// Versioning asks the bucket that a place is in.
func (s *Storage) Versioning(ctx context.Context, place blob.Place) Versioning {
	if place.IsLocal() {
		return Versioning{}
	}
	if place.Scheme != "s3" {
		return Versioning{Bucket: place.Bucket, Err: errors.New("keeptil can only ask S3")}
	}
	bucket, err := s.Bucket(ctx, place)
	if err != nil {
		return Versioning{Bucket: place.Bucket, Err: err}
	}
	on, err := bucket.Versioned(ctx)
	return Versioning{Bucket: place.Bucket, On: on, Err: err}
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
