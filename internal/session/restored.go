package session

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keeptil/keeptil/internal/archive"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// restoredChunk is a memo: some records that one restore put back in their own place.
type restoredChunk struct {
	Until   time.Time        `json:"until"`
	Records []restoredRecord `json:"records"`
}

type restoredRecord struct {
	ID retention.ID `json:"id"`
	// Digest is that of the record's data, and tells whether the application has changed it since.
	Digest     []byte    `json:"digest"`
	Segment    string    `json:"segment"`
	ArchivedAt time.Time `json:"archived_at,omitzero"`
}

// restoredRecords is what a session knows of its store's restored data.
type restoredRecords struct {
	byID map[retention.ID]restoredRecord
	// chunks has each memo's Until, by the memo's name.
	chunks map[string]time.Time
	// damaged has the answer for each segment that has been checked.
	damaged map[string]bool
}

// restoredMemos are kept apart from the kind's own.
func (e *Env) restoredMemos(identity string) retention.Memos {
	return e.State.Memos(restoredPrefix + identity)
}

func (s *Session) loadRestored(ctx context.Context) error {
	memos, err := s.restoredMemos(s.Identity).Load(ctx, "")
	if err != nil {
		return err
	}
	s.Run.Restored = retention.RestoredUntil{}
	s.Run.FirstDeleted = map[retention.ID]time.Time{}
	s.Run.ArchivedBy = map[retention.ID]string{}
	s.restored = restoredRecords{byID: map[retention.ID]restoredRecord{}, chunks: map[string]time.Time{}, damaged: map[string]bool{}}
	// A name starts with its run's id, so a later restore of a record replaces an earlier one.
	for _, name := range slices.Sorted(maps.Keys(memos)) {
		var chunk restoredChunk
		if err := json.Unmarshal([]byte(memos[name]), &chunk); err != nil {
			return fmt.Errorf("read the list of restored records: %w", retention.MemoError{Key: name})
		}
		s.restored.chunks[name] = chunk.Until
		for _, record := range chunk.Records {
			s.restored.byID[record.ID] = record
			s.Run.Restored[record.ID] = chunk.Until
			s.Run.FirstDeleted[record.ID] = record.ArchivedAt
			s.Run.ArchivedBy[record.ID] = archive.RuleOf(record.Segment)
		}
	}
	return nil
}

// RememberRestored takes each record's segment from sources.
func (s *Session) RememberRestored(ctx context.Context, records []retention.Record, sources map[retention.ID]string, until time.Time) error {
	if len(records) == 0 {
		return nil
	}
	chunk := restoredChunk{Until: until}
	for _, record := range records {
		chunk.Records = append(chunk.Records, restoredRecord{ID: record.ID, Digest: dataDigest(record), Segment: sources[record.ID], ArchivedAt: record.ArchivedAt})
	}
	text, err := json.Marshal(chunk)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("%s/%d", s.Run.ID, len(s.restored.chunks))
	s.restored.chunks[name] = until
	return s.restoredMemos(s.Identity).Save(ctx, map[string]string{name: string(text)})
}

// dataDigest ignores white space, which a segment does not keep.
func dataDigest(record retention.Record) []byte {
	var compact bytes.Buffer
	_ = json.Compact(&compact, record.Data) // the archive refuses data that is not JSON
	sum := sha256.Sum256(compact.Bytes())
	return sum[:16]
}

// ArchivedBefore reports whether a record came out of the archive and is still as it was then.
// If its segment has been damaged since, the store has the only good copy, and it must be archived again.
func (s *Session) ArchivedBefore(ctx context.Context, record retention.Record) (bool, error) {
	restored, found := s.restored.byID[record.ID]
	// A hold's copy goes at its release, so it is no rule's archive.
	if !found || archive.IsHoldCopy(restored.Segment) || !bytes.Equal(restored.Digest, dataDigest(record)) {
		return false, nil
	}
	damaged, checked := s.restored.damaged[restored.Segment]
	if checked {
		return !damaged, nil
	}
	damaged, err := s.sourceDamaged(ctx, restored)
	if err != nil {
		return false, err
	}
	s.restored.damaged[restored.Segment] = damaged
	return !damaged, nil
}

// sourceDamaged is false for a record that keeptil has expired.
func (s *Session) sourceDamaged(ctx context.Context, record restoredRecord) (bool, error) {
	for _, config := range s.Policy.Archives {
		sources, err := s.sourcesIn(ctx, config.Name, record)
		if err != nil {
			return false, err
		}
		for _, segment := range sources {
			err := s.checkSegment(ctx, segment)
			if _, damaged := errors.AsType[archive.DamageError](err); damaged {
				return true, nil
			}
			if err != nil {
				return false, err
			}
		}
	}
	return false, nil
}

// sourcesIn returns the segment that a record was restored from, or else the merged ones that may have it by now.
func (s *Session) sourcesIn(ctx context.Context, archiveName string, record restoredRecord) (sources []state.Segment, err error) {
	known, err := s.knownAmong(ctx, archiveName, record.Segment)
	if err != nil || len(known) > 0 {
		return slices.Collect(maps.Values(known)), err
	}
	err = s.State.Read(ctx, func(tx state.Tx) error {
		sources, err = tx.MergedSegmentsAt(ctx, archiveName, record.ArchivedAt)
		return err
	})
	return storekit.Filter(sources, func(merged state.Segment) bool {
		return archive.FolderOf(merged.Name) == archive.FolderOf(record.Segment)
	}), err
}

// ForgetRestored follows a run that removed all that was due. Restored records whose time
// is over have gone in it, or else no rule has them due and they are ordinary data again.
func (s *Session) ForgetRestored(ctx context.Context) error {
	over := map[string]string{}
	for name, until := range s.restored.chunks {
		if until.Before(s.Run.Now) {
			over[name] = ""
		}
	}
	return s.restoredMemos(s.Identity).Save(ctx, over)
}

// forgetRestoredRecords takes erased records out of the lists of restored ones, since an id can be personal.
// A record that was only cleared is false in erased, and stays.
// It takes one transaction, since other workers may be changing the same lists.
func (e *Env) forgetRestoredRecords(ctx context.Context, identity string, erased map[retention.ID]bool) error {
	return e.State.Write(ctx, func(tx state.Tx) error {
		memos, err := tx.LoadMemos(ctx, restoredPrefix+identity, "")
		if err != nil {
			return err
		}
		for name, text := range memos {
			var chunk restoredChunk
			if err := json.Unmarshal([]byte(text), &chunk); err != nil {
				return fmt.Errorf("read the list of restored records: %w", retention.MemoError{Key: name})
			}
			before := len(chunk.Records)
			chunk.Records = slices.DeleteFunc(chunk.Records, func(record restoredRecord) bool { return erased[record.ID] })
			if len(chunk.Records) == before {
				continue
			}
			if err := tx.SaveMemo(ctx, restoredPrefix+identity, name, string(storekit.Encode(chunk))); err != nil {
				return err
			}
		}
		return nil
	})
}
