package audit

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"slices"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/keeptil/keeptil/internal/state"
)

// Excerpt is some records, with proofs that they are in the log that a checkpoint signs.
type Excerpt struct {
	Checkpoint string   `json:"checkpoint"`
	Records    []Proved `json:"records"`
	// Handovers lead from each of the log's earlier keys to the one that signed the checkpoint.
	Handovers Handovers `json:"handovers,omitempty"`
}

// Proved is a record, byte for byte, and its inclusion proof (RFC 6962).
type Proved struct {
	Seq    int64            `json:"seq"`
	Record json.RawMessage  `json:"record"`
	Proof  tlog.RecordProof `json:"proof"`
}

// Excerpt proves some records, and the newest one. It leaves out any that names items.
func (l *Log) Excerpt(ctx context.Context, tx state.Tx, records []int64) (Excerpt, error) {
	e := Excerpt{Records: []Proved{}}
	hashes := storedHashes(ctx, tx)
	tree, signer, err := l.head(ctx, tx, hashes)
	if err != nil || tree.N == 0 {
		return e, err
	}
	checkpoint, err := tx.Checkpoint(ctx)
	if err != nil {
		return e, err
	}
	e.Checkpoint = string(checkpoint)
	known, err := readLedger(ctx, tx, signer.public)
	if err != nil {
		return e, err
	}
	e.Handovers = known.handovers
	for _, seq := range slices.Compact(slices.Sorted(slices.Values(append(records, tree.N-1)))) {
		body, err := tx.Record(ctx, seq)
		if err != nil {
			return e, err
		}
		var record Record
		if err := json.Unmarshal(body, &record); err != nil {
			return e, tampered("record %d cannot be read (%v)", seq, err)
		}
		if record.namesItems() {
			continue
		}
		proof, err := tlog.ProveRecord(tree.N, seq, hashes)
		if err != nil {
			return e, err
		}
		e.Records = append(e.Records, Proved{Seq: seq, Record: body, Proof: proof})
	}
	return e, e.Verify(signer.public)
}

// Verify checks the checkpoint's signature and each proof. The key is the one that signed the checkpoint.
func (e Excerpt) Verify(publicKey string) error {
	verifier, err := parsePublicKey(publicKey)
	if err != nil || e.Checkpoint == "" && len(e.Records) == 0 {
		return err
	}
	tree, err := openCheckpoint([]byte(e.Checkpoint), verifier)
	for _, r := range e.Records {
		if err == nil && tlog.CheckRecord(r.Proof, tree.N, tree.Hash, r.Seq, tlog.RecordHash(r.Record)) != nil {
			err = tampered("record %d is not in the log that the checkpoint signs", r.Seq)
		}
	}
	return err
}

func labelled(purpose string, message []byte) []byte {
	return append([]byte(purpose+"\x00"), message...)
}

func (k *key) signFor(purpose string, message []byte) []byte {
	return ed25519.Sign(k.private, labelled(purpose, message))
}

// Sign signs something other than a checkpoint with the log's key.
func (l *Log) Sign(purpose string, message []byte) []byte {
	return l.key.Load().signFor(purpose, message)
}

// Signed checks what Sign gave.
func Signed(publicKey, purpose string, message, signature []byte) (bool, error) {
	verifier, err := parsePublicKey(publicKey)
	return err == nil && verifier.Verify(labelled(purpose, message), signature), err
}
