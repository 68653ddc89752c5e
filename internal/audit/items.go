package audit

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"time"

	"github.com/klauspost/compress/snappy"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
)

// ErrItemsExpired means that a record's item list is past audit.keep_items, or the gone_within of its rule.
var ErrItemsExpired = errors.New("the record's item list has expired")

// The salt expires with the list, so that nobody can later test a guessed name against the digest.
func digest(list state.ItemList) string {
	mac := hmac.New(sha256.New, list.Salt)
	mac.Write(list.Data)
	return hex.EncodeToString(mac.Sum(nil))
}

func saveItems(ctx context.Context, tx state.Tx, record Record, items retention.Batch) (string, error) {
	text, err := items.Encode()
	if err != nil {
		return "", err
	}
	list := state.ItemList{Salt: []byte(rand.Text()), Data: snappy.Encode(nil, text)}
	return digest(list), tx.AddItemList(ctx, record.Seq, record.Time, list)
}

func checkedList(ctx context.Context, tx state.Tx, record Record) (state.ItemList, error) {
	list, found, err := tx.ItemList(ctx, record.Seq)
	switch {
	case err != nil:
	case !found:
		err = ErrItemsExpired
	case digest(list) != record.Digest:
		err = tampered("the item list of record %d does not match its digest", record.Seq)
	}
	return list, err
}

// Items returns the batch behind a record that has a digest.
func Items(ctx context.Context, tx state.Tx, record Record) (batch retention.Batch, err error) {
	list, err := checkedList(ctx, tx, record)
	if err != nil {
		return batch, err
	}
	text, err := snappy.Decode(nil, list.Data)
	if err != nil {
		return batch, err
	}
	return retention.DecodeBatch(text)
}

// EachListed visits the records that still have an item list which was made before a time.
func EachListed(ctx context.Context, tx state.Tx, before time.Time, visit func(Record) error) error {
	return tx.EachListedRecord(ctx, before, decoding(visit))
}
