package server

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// maxItemsSearched bounds the time that one search spends in item lists.
const maxItemsSearched = 2_000_000

// itemSearch finds the batches that name an item. A record has only the digest of its list, so the list itself is read.
type itemSearch struct {
	db *state.DB
	// seesErasures is set for a caller who may know the items of an erasure.
	seesErasures bool
	read         int
	// expired is the time of the newest batch whose list has gone.
	expired time.Time
	// names are those in the list that was read last. An outcome and its intent often share one.
	names   []string
	namesOf *int64
}

// namesIn returns, in lower case, the names of the items that an intent was for, or that an outcome saw done.
func (s *itemSearch) namesIn(ctx context.Context, r audit.Record) ([]string, error) {
	if !s.seesErasures && retention.IsLineOf(r.Line(), retention.ErasureRule) {
		return nil, nil
	}
	switch {
	case r.Digest != "":
		return s.load(ctx, r.Seq)
	case r.Type == audit.Outcome && r.Intent != nil && r.Done != nil && r.Done.Items > 0:
		return s.load(ctx, *r.Intent)
	}
	return nil, nil
}

func (s *itemSearch) load(ctx context.Context, seq int64) ([]string, error) {
	if s.namesOf != nil && *s.namesOf == seq {
		return s.names, nil
	}
	s.names, s.namesOf = nil, &seq
	err := s.db.Read(ctx, func(tx state.Tx) error {
		listed, err := audit.Get(ctx, tx, seq)
		if err != nil {
			return err
		}
		batch, err := audit.Items(ctx, tx, listed)
		if errors.Is(err, audit.ErrItemsExpired) {
			s.expired = retention.Latest(s.expired, listed.Time)
			return nil
		}
		for _, item := range batch.Items {
			s.names = append(s.names, strings.ToLower(batch.Scope+"/"+string(item.ID)))
		}
		return err
	})
	s.read += len(s.names)
	return s.names, err
}

// hasName reports whether a word is one of the names, or whole parts of one between slashes. So snapshot/3 is not snapshot/30.
func hasName(names []string, word string) bool {
	parts := "/" + strings.Trim(word, "/") + "/"
	return slices.ContainsFunc(names, func(name string) bool {
		return strings.Contains(name, word) && strings.Contains("/"+name+"/", parts)
	})
}
