package inspect

import (
	"context"
	"errors"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/session"
)

// ArchiveCheck is the result of verifying segments.
type ArchiveCheck struct {
	// Segments, Records and Bytes count what is intact.
	Segments int64 `json:"segments"`
	Records  int64 `json:"records"`
	Bytes    int64 `json:"bytes"`
	// Locked are the intact segments that were checked by their SHA-256 alone, for want of a key.
	Locked int64 `json:"locked"`
	// Unfinished are what a killed run left. Nothing was deleted on the strength of them.
	Unfinished int64 `json:"unfinished"`
	archive.Caveats
}

// VerifyArchive reads every segment of a catalog to its end.
func VerifyArchive(ctx context.Context, e *session.Env, catalog archive.Catalog) (*ArchiveCheck, error) {
	check := &ArchiveCheck{Caveats: catalog.Caveats(archive.Query{})}
	for i, segment := range catalog {
		e.ShowProgress(session.Progress{Store: segment.Archive.Name, Stage: "verify", Done: int64(i), Total: int64(len(catalog))})
		m := segment.Manifest
		if m == nil {
			if segment.Damage == nil {
				check.Unfinished++
			}
			continue
		}
		err := segment.Archive.Read(ctx, *m, func(retention.Record) error { return nil })
		if errors.Is(err, archive.ErrNoKey) {
			err = segment.Archive.Check(ctx, *m)
			if err == nil {
				check.Locked++
			}
		}
		if damage, ok := errors.AsType[archive.DamageError](err); ok {
			check.Damaged = append(check.Damaged, damage)
			continue
		}
		err = errors.Join(err, session.Interrupted(ctx))
		if err != nil {
			return nil, err
		}
		check.Segments = check.Segments + 1
		check.Records = check.Records + m.Records
		check.Bytes = check.Bytes + m.Bytes
	}
	return check, nil
}
