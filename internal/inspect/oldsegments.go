package inspect

import (
	"context"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/obligation"
	"github.com/keeptil/keeptil/internal/retention"
)

// inspectOldSegments reports what the archives' buckets keep of a rule's deleted segments.
func (in inspection) inspectOldSegments(ctx context.Context, wanted func(archivedBy string) bool, deadline retention.Deadline, found func(retention.Finding)) error {
	segments, err := in.oldSegments()
	if err != nil {
		return err
	}
	for _, segment := range segments {
		isEmpty := !slices.ContainsFunc(segment.Copies, func(version archive.Listed) bool { return version.Manifest == nil || version.Manifest.Records > 0 })
		if isEmpty || !wanted(archive.RuleOf(segment.Segment)) {
			continue
		}
		if err := segment.Inspect(ctx, in.LedgerOf(in.Run, segment.Archive), in.holding, deadline, found); err != nil {
			return err
		}
	}
	return nil
}

// addBucketWaits adds what follows a segment's delete to each longest chain that goes through an archive.
func (in inspection) addBucketWaits(ctx context.Context, q retention.Question, lifetimes []retention.Lifetime) error {
	for _, config := range in.Policy.Archives {
		if config.Keep == nil || config.Place.IsLocal() || !slices.Contains(in.Config.Archives, config.Name) {
			continue
		}
		versioning, err := in.VersioningOf(ctx, config.Name)
		if err != nil {
			return err
		}
		obligation.AddAfterExpiry(lifetimes, q, config, versioning.TermsAtAge(q, *config.Keep), versioning.Assumptions())
	}
	return nil
}

// traceOldCopies adds the old versions that have the item to its story.
func (in inspection) traceOldCopies(ctx context.Context, story *Story, holding archive.Holding) error {
	segments, _ := in.oldSegments() // traceCopies has told of the error
	unread := 0
	for _, segment := range segments {
		var f retention.Finding
		in.LedgerOf(in.Run, segment.Archive).Keep(ctx, &f, segment.Files[0])
		c := Copy{Archive: segment.Archive.Name, Segment: segment.File, OldVersion: true, Until: retention.FreeAt(f.Keepers, in.Run.Now)}
		skipped, err := segment.Copies.OfKind(in.Config.Kind).Each(ctx, func(_ archive.Listed, record retention.Record) {
			names := holding.Names(record)
			if names.Has(string(story.Item)) {
				c.count(in.Run.Holds.Keepers(names))
			}
		})
		if err != nil {
			return err
		}
		unread += skipped
		if c.Records > 0 {
			story.Archived = append(story.Archived, c)
		}
	}
	if unread > 0 {
		story.Details = append(story.Details, fmt.Sprintf("%d deleted segments are still in their bucket and cannot be read, and may have it", unread))
	}
	return nil
}
