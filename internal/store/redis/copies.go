package redis

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
)

// copyID is a digest of a key, its value and a label, such as an archive's name.
type copyID [8]byte

func newCopyID(label, key string, data []byte) copyID {
	sum := sha256.New()
	sum.Write(fmt.Appendf(nil, "%q %q ", label, key))
	sum.Write(data)
	return copyID(sum.Sum(nil))
}

// joinIDs makes the value of a memo.
func joinIDs(ids []copyID) string {
	var data []byte
	for _, id := range ids {
		data = append(data, id[:]...)
	}
	return string(data)
}

// copies are the values that are in an archive already, so that a key is copied again only when it has changed.
type copies map[copyID]bool

// add takes the value of a memo.
func (c copies) add(ids string) {
	for size := len(copyID{}); len(ids) >= size; ids = ids[size:] {
		c[copyID([]byte(ids[:size]))] = true
	}
}

// A memo under copiesPrefix holds one batch's copyIDs. Its name goes on with the time by which their keys expire.
const copiesPrefix = "copies/"

// loadCopies also returns the changes that would remove the memos whose time is past.
func loadCopies(ctx context.Context, run retention.Run) (known copies, stale map[string]string, err error) {
	memos, err := run.Memos.Load(ctx, copiesPrefix)
	known, stale = copies{}, map[string]string{}
	for name, ids := range memos {
		if strings.TrimPrefix(name, copiesPrefix) < retention.FormatTime(run.Now) {
			stale[name] = ""
			continue
		}
		known.add(ids)
	}
	return known, stale, err
}

func saveCopies(ctx context.Context, memos retention.Memos, until time.Time, ids []copyID) error {
	return memos.Save(ctx, map[string]string{copiesPrefix + retention.FormatTime(until) + "/" + rand.Text(): joinIDs(ids)})
}

// eachUncopied visits the keys whose present value is not in the rule's archive.
func (s *store) eachUncopied(ctx context.Context, r *rule, known copies, keys []string, visit func(retention.Record, copyID) error) error {
	return s.eachValue(ctx, keys, func(key string, v value) error {
		data, err := json.Marshal(v)
		if err != nil {
			return err
		}
		id, name := newCopyID(r.Archive.To, key, data), retention.ID(key)
		if known[id] {
			return nil
		}
		return visit(retention.Record{Item: name, ID: name, Name: name, Data: data}, id)
	})
}
