package bench

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/keeptil/keeptil/internal/audit"
	"github.com/keeptil/keeptil/internal/engine"
	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/state"
	"github.com/keeptil/keeptil/internal/storekit"
)

// recordsOfMinute are those of the first real run, with new times, ids and digests. As under serve, one run
// in each hour applies the policy, and the others only archive.
func (h *archivedStream) recordsOfMinute(at time.Time) []audit.Record {
	random := func() string { return strings.ToLower(rand.Text()[:8]) }
	run := at.Format("20060102-150405-") + random()
	segment := fmt.Sprintf("%s/%s/%s.%06dZ-%s", h.origin.Store, h.origin.Rule, at.Format("2006-01-02/20060102T150405"), mathrand.N(1_000_000), random())
	facts := map[string]string{"plan": at.Format("20060102-150405-") + random(), retention.SegmentFact: segment, "sha256": fmt.Sprintf("%x", sha256.Sum256([]byte(segment)))}
	if at.Minute() != 0 {
		facts["command"] = engine.CopyCommand
	}
	return storekit.Map(h.firstRun, func(r audit.Record) audit.Record {
		at = at.Add(mathrand.N(20 * time.Millisecond))
		r.Time = at
		r.Run = run
		r.Facts = maps.Clone(r.Facts)
		for name := range r.Facts {
			if facts[name] != "" {
				r.Facts[name] = facts[name]
			}
		}
		return r
	})
}

// appendMinutes logs some minutes as runs do.
func (h *archivedStream) appendMinutes(from time.Time, minutes int) {
	var records []audit.Record
	for minute := range minutes {
		records = append(records, h.recordsOfMinute(from.Add(time.Duration(minute)*time.Minute))...)
	}
	h.appendRecords(records)
}

func (h *archivedStream) appendRecords(records []audit.Record) {
	ctx := h.t.Context()
	log, err := audit.Open(ctx, h.state, "")
	must(h.t, err)
	must(h.t, h.state.Write(ctx, func(tx state.Tx) error {
		for _, record := range records {
			_, err := log.Append(ctx, tx, record, nil)
			must(h.t, err)
		}
		return nil
	}))
	must(h.t, audit.Pack(ctx, h.state))
}

// logMinutes leaves the state as appendMinutes would. For all but the first and last hours it writes the packs itself, and signs
// only their end, which is many times faster. The job ends with `audit verify`.
func (h *archivedStream) logMinutes(from time.Time, minutes int) {
	ctx := h.t.Context()
	var begun []audit.Record
	take := func(n int) (records []audit.Record) {
		for ; len(begun) < n; minutes-- {
			begun = append(begun, h.recordsOfMinute(from)...)
			from = from.Add(time.Minute)
		}
		records, begun = begun[:n], begun[n:]
		return records
	}
	_, logged := h.stateSize()
	h.appendRecords(take(state.PackRecords - int(logged)))
	must(h.t, h.state.Write(ctx, func(tx state.Tx) error {
		tree := logTree{}
		size := int64(0)
		must(h.t, tx.EachRecord(ctx, func(body []byte) error {
			tree.add(h, size, body)
			size++
			return nil
		}))
		same(h.t, "the records before the first pack", size, state.PackRecords)
		for minutes > minutesPerDay {
			var bodies [][]byte
			var hashes []tlog.Hash
			for _, record := range take(state.PackRecords) {
				record.Seq = size
				body, err := json.Marshal(record)
				must(h.t, err)
				bodies = append(bodies, body)
				hashes = tree.add(h, size, body)
				size++
			}
			first := size - state.PackRecords
			firstKept := tlog.StoredHashIndex(state.PackLevel, first/state.PackRecords)
			kept := storekit.Map(hashes[state.PackLevel:], func(hash tlog.Hash) []byte { return hash[:] })
			must(h.t, tx.AddRecord(ctx, size-1, bodies[len(bodies)-1], firstKept, kept, h.checkpoint(tx, tree, size)))
			must(h.t, tx.AddPack(ctx, first, bodies, firstKept, firstKept))
			for position := tlog.StoredHashIndex(0, first); position < firstKept; position++ {
				delete(tree, position)
			}
		}
		return tx.SavePackedUpTo(ctx, size)
	}))
	h.appendRecords(begun)
	h.appendMinutes(from, minutes)
}

// logTree has the stored hashes by their positions.
type logTree map[int64]tlog.Hash

func (tree logTree) ReadHashes(positions []int64) ([]tlog.Hash, error) {
	return storekit.Map(positions, func(position int64) tlog.Hash { return tree[position] }), nil
}

func (tree logTree) add(h *archivedStream, seq int64, body []byte) []tlog.Hash {
	hashes, err := tlog.StoredHashes(seq, body, tree)
	must(h.t, err)
	for i, hash := range hashes {
		tree[tlog.StoredHashIndex(0, seq)+int64(i)] = hash
	}
	return hashes
}

type logSigner struct {
	note.Verifier
	private ed25519.PrivateKey
}

func (s logSigner) Sign(message []byte) ([]byte, error) { return ed25519.Sign(s.private, message), nil }

func (h *archivedStream) checkpoint(tx state.Tx, tree logTree, size int64) []byte {
	text, err := tx.Key(h.t.Context())
	must(h.t, err)
	block, _ := pem.Decode(text)
	private, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	must(h.t, err)
	public, err := audit.FindPublicKey(h.t.Context(), tx, "")
	must(h.t, err)
	verifier, err := note.NewVerifier(public)
	must(h.t, err)
	root, err := tlog.TreeHash(size, tree)
	must(h.t, err)
	signed, err := note.Sign(&note.Note{Text: fmt.Sprintf("%s\n%d\n%s\n", verifier.Name(), size, root)}, logSigner{verifier, private.(ed25519.PrivateKey)})
	must(h.t, err)
	return signed
}
