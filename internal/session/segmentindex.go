package session

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// The index is the state's copy of each manifest, with a filter of the segment's names. It never says what an
// archive has: only a listing does. It saves opening a segment whose files are listed with the size that was written.

// AddSegment makes a verified segment known to the state, and indexes it. owner is the name that its store has now.
func AddSegment(ctx context.Context, tx state.Tx, archiveName string, m archive.Manifest, owner string) error {
	row := state.Segment{
		Archive: archiveName, Name: m.Segment, Store: owner, Identity: m.Identity, Scope: m.Scope,
		FirstSeq: m.FirstSeq, LastSeq: m.LastSeq, SHA256: m.SHA256, ArchivedAt: m.ArchivedAt,
	}
	if m.Merged != nil {
		row.Parts = m.Merged.Parts
		row.MergedFrom = m.Merged.FirstArchivedAt
	}
	if err := tx.AddSegment(ctx, row); err != nil {
		return err
	}
	return indexSegment(ctx, tx, row, m)
}

func indexSegment(ctx context.Context, tx state.Tx, row state.Segment, m archive.Manifest) error {
	bytes, err := m.StoredBytes()
	if err != nil {
		return err
	}
	// The row has these already.
	m.Segment = ""
	m.Identity = ""
	m.Scope = ""
	m.SHA256 = ""
	summary, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return tx.IndexSegment(ctx, state.IndexedSegment{Segment: row, Bytes: bytes, Summary: string(summary)}, m.Names)
}

// indexedManifest returns none for a segment that is not indexed.
func indexedManifest(row state.IndexedSegment) *archive.Manifest {
	var m archive.Manifest
	if json.Unmarshal([]byte(row.Summary), &m) != nil {
		return nil
	}
	m.Segment = row.Name
	m.Identity = row.Identity
	m.Scope = row.Scope
	m.SHA256 = row.SHA256
	return &m
}

// indexedAtOnce bounds what one run spends on the segments that were written without an index.
const indexedAtOnce = 50_000

// indexEarlierSegments reads the manifests of segments that the index lacks. They get no filter of names until they are merged.
func (s *Session) indexEarlierSegments(ctx context.Context, a *archive.Archive) error {
	var rows []state.Segment
	err := s.State.Read(ctx, func(tx state.Tx) (err error) {
		rows, err = tx.UnindexedSegments(ctx, a.Name, s.Identity, indexedAtOnce)
		return err
	})
	if err != nil {
		return err
	}
	for some := range slices.Chunk(rows, expiryBatchSize) {
		// Only the manifests are read, so any name will do for the files.
		entries := storekit.Map(some, func(row state.Segment) archive.Entry {
			return archive.Entry{Segment: row.Name, File: row.Name, HasManifest: true}
		})
		listed, err := a.Describe(ctx, entries)
		if err != nil {
			return err
		}
		err = s.State.Write(ctx, func(tx state.Tx) error {
			for i, segment := range listed {
				if segment.Manifest == nil || segment.Manifest.SHA256 != some[i].SHA256 {
					continue
				}
				if err := indexSegment(ctx, tx, some[i], *segment.Manifest); err != nil {
					return err
				}
			}
			return nil
		})
		if err := errors.Join(err, Interrupted(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// knownAmong returns those of some segments that the state knows.
func (e *Env) knownAmong(ctx context.Context, archive string, names ...string) (known map[string]state.Segment, err error) {
	err = e.State.Read(ctx, func(tx state.Tx) error {
		known, err = tx.SegmentsNamed(ctx, archive, names)
		return err
	})
	return known, err
}

func namesOf(segments []archive.Listed) []string {
	return storekit.Map(segments, func(segment archive.Listed) string { return segment.Segment })
}

// checkAgainstLog marks a segment as damaged unless it is the one that the state has.
func checkAgainstLog(listed archive.Listed, row state.Segment) archive.Listed {
	listed.Owner = row.Store
	switch {
	case listed.Damage != nil:
	case listed.Manifest == nil:
		return listed.Damaged("its manifest is missing")
	case listed.Manifest.SHA256 != row.SHA256:
		return listed.Damaged("its SHA-256 is not the one in the audit log")
	}
	return listed
}
