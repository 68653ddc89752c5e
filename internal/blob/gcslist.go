package blob

import (
	"cmp"
	"context"
	"iter"
	"net/http"
	"strings"

	storage "google.golang.org/api/storage/v1"

	"github.com/keeptil/keeptil/internal/retention"
)

const gcsListedFields = "nextPageToken,prefixes,items(name,size,generation,updated,timeCreated,timeDeleted,softDeleteTime,hardDeleteTime)"

func (b *gcsBucket) listCall(ctx context.Context, q query) *storage.ObjectsListCall {
	call := b.service.Objects.List(b.name).Prefix(q.prefix).MaxResults(int64(q.pageSize())).Fields(gcsListedFields).Context(ctx)
	if q.isOneLevel {
		call.Delimiter(q.delimiter())
	}
	if q.after != "" {
		call.StartOffset(q.after)
	}
	return call
}

// gcsPages yields what entries makes of each page.
func gcsPages[T any](ctx context.Context, call *storage.ObjectsListCall, entries func(*storage.Objects) []T) iter.Seq2[T, error] {
	return paged(func() ([]T, bool, error) {
		reply, err := gcsSend(ctx, call.Do)
		if err != nil {
			return nil, false, err
		}
		call.PageToken(reply.NextPageToken)
		return entries(reply), reply.NextPageToken != "", nil
	})
}

func (b *gcsBucket) files(ctx context.Context, q query) iter.Seq2[Object, error] {
	return gcsPages(ctx, b.listCall(ctx, q), func(reply *storage.Objects) (page []Object) {
		for _, stored := range reply.Items {
			page = append(page, gcsObject(stored))
		}
		for _, folder := range reply.Prefixes {
			page = append(page, Object{Key: folder})
		}
		return page
	})
}

func gcsVersions(reply *storage.Objects) (page []Version) {
	for _, stored := range reply.Items {
		version := Version{
			Object:          gcsObject(stored),
			IsSoftDeleted:   stored.SoftDeleteTime != "",
			NoncurrentSince: parseTime(cmp.Or(stored.TimeDeleted, stored.SoftDeleteTime)),
			PurgedAt:        parseTime(stored.HardDeleteTime),
		}
		version.ID = version.Tag
		version.IsCurrent = version.NoncurrentSince.IsZero() && !version.IsSoftDeleted
		if !version.IsCurrent {
			version.Modified = parseTime(stored.TimeCreated)
		}
		page = append(page, version)
	}
	return page
}

// softDeleted has nothing where soft delete is off, since GCS then refuses to list.
func (b *gcsBucket) softDeleted(ctx context.Context, q query) iter.Seq2[Version, error] {
	return func(yield func(Version, error) bool) {
		for version, err := range gcsPages(ctx, b.listCall(ctx, q).SoftDeleted(true), gcsVersions) {
			refusal := gcsRefusal(err)
			if refusal.Code == http.StatusBadRequest && strings.Contains(refusal.Message, "Soft delete policy is required") {
				return
			}
			// A server that does not know soft delete lists the live files.
			if (err != nil || version.IsSoftDeleted) && !yield(version, err) {
				return
			}
		}
	}
}

// versions merges two listings, since GCS gives soft-deleted versions only by themselves.
func (b *gcsBucket) versions(ctx context.Context, q query) iter.Seq2[Version, error] {
	return retention.Walking(func(emit func(Version) error) error {
		nextKept, stopKept := iter.Pull2(gcsPages(ctx, b.listCall(ctx, q).Versions(true), gcsVersions))
		defer stopKept()
		nextDeleted, stopDeleted := iter.Pull2(b.softDeleted(ctx, q))
		defer stopDeleted()
		// In this order, a version that is deleted between the two requests shows in both, not in neither.
		kept, keptErr, hasKept := nextKept()
		deleted, deletedErr, hasDeleted := nextDeleted()
		for hasKept || hasDeleted {
			err := cmp.Or(keptErr, deletedErr)
			switch {
			case err != nil:
			case hasKept && (!hasDeleted || kept.Key <= deleted.Key):
				err = emit(kept)
				kept, keptErr, hasKept = nextKept()
			default:
				err = emit(deleted)
				deleted, deletedErr, hasDeleted = nextDeleted()
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
