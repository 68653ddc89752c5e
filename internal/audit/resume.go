package audit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"time"

	"github.com/keeptil/keeptil/internal/state"
)

// Summarizer makes something of the log's records. Its JSON has all that it has taken from them.
type Summarizer interface{ Add(Record) }

// Verification says which records were verified when.
type Verification struct {
	Records int64 `json:"records"`
	// Earlier is how many of them, from the start, were not read again. They were verified between EarlierFrom
	// and EarlierTo, and the log's checkpoint has been shown to sign the same records still.
	Earlier     int64     `json:"verified_earlier"`
	EarlierFrom time.Time `json:"earlier_from,omitzero"`
	EarlierTo   time.Time `json:"earlier_to,omitzero"`
}

// bookmarkEvery is how many records are worth a new bookmark. A shorter log is always read in full.
const bookmarkEvery = 256

// bookmark is how far a replay has verified the log, and what it had made of it by then.
type bookmark struct {
	Tree      edge            `json:"tree"`
	Handovers Handovers       `json:"handovers"`
	From      time.Time       `json:"from"`
	To        time.Time       `json:"to"`
	Made      json.RawMessage `json:"made"`
}

// Replay gives a Summarizer the records in order, and fails unless they are those that the checkpoint signs. It reads no item list.
// It also returns the records of the repeats that are waiting.
//
// With a name, it goes on from where the last replay of that name left off. The name must change with all that the Summarizer rests on.
func (l *Log) Replay(ctx context.Context, db *state.DB, name string, into Summarizer, now time.Time) (v Verification, waiting []Record, err error) {
	mark := &bookmark{}
	err = db.Read(ctx, func(tx state.Tx) error {
		publicKey, err := l.KeyInForce(ctx, tx)
		if err == nil && name != "" {
			mark, err = resume(ctx, tx, publicKey, name, into)
		}
		if err != nil {
			return err
		}
		v = Verification{Earlier: mark.Tree.Size, EarlierFrom: mark.From, EarlierTo: mark.To}
		if err := mark.advance(ctx, tx, publicKey, into); err != nil {
			return err
		}
		v.Records = mark.Tree.Size
		waiting, err = AllWaiting(ctx, tx, publicKey)
		return err
	})
	if err != nil || name == "" || v.Records-v.Earlier < bookmarkEvery {
		return v, waiting, err
	}
	mark.From = cmp.Or(mark.From, now)
	mark.To = now
	mark.Made, err = json.Marshal(into)
	if err == nil {
		err = db.Write(ctx, func(tx state.Tx) error { return Seal(ctx, tx, l, name, mark) })
	}
	if _, retired := errors.AsType[RetiredKeyError](err); retired {
		err = nil // the log has verified all the same
	}
	return v, waiting, err
}

// resume gives the bookmark of the log's start if there is no other.
func resume(ctx context.Context, tx state.Tx, publicKey, name string, into Summarizer) (*bookmark, error) {
	mark, err := Unseal[bookmark](ctx, tx, publicKey, name)
	if err != nil || mark == nil {
		return &bookmark{}, err
	}
	return mark, json.Unmarshal(mark.Made, into)
}

// advance verifies the rest of the log. Its root comes out as the checkpoint's only if the records before the bookmark are signed too.
func (b *bookmark) advance(ctx context.Context, tx state.Tx, publicKey string, into Summarizer) error {
	own, err := tx.Checkpoint(ctx)
	if err != nil {
		return err
	}
	r, err := newReplay(publicKey, own, nil)
	if err != nil {
		return err
	}
	r.tree = b.Tree
	r.handovers = b.Handovers
	r.meetCheckpoints()
	err = tx.EachRecordIn(ctx, b.Tree.Size, math.MaxInt64, func(body []byte) error {
		record, err := r.add(body)
		into.Add(record)
		return err
	})
	if err != nil {
		return err
	}
	b.Tree = r.tree
	b.Handovers = r.handovers
	_, err = r.finish()
	return err
}
