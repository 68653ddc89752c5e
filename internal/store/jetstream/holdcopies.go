package jetstream

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/storekit"
)

const (
	heldMemo = "held/"
	// watermarkMemo goes on with STREAM/CREATED.
	watermarkMemo = heldMemo + "stream/"
	// holdListMemo goes on with a digest, and lists the ids of some holds. The watermarks of all streams can share one.
	holdListMemo = heldMemo + "holds/"
)

// watermark is how far a stream has been copied for some holds.
type watermark struct {
	Copied uint64 `json:"copied"`
	// Time is that of the message at Copied.
	Time time.Time `json:"time,omitzero"`
	// Holds is the digest of their list.
	Holds string `json:"holds"`
	storekit.Author
}

func (s *stream) watermarkKey() string { return s.Name + "/" + s.version() }

// watermarks are those of all streams.
type watermarks struct {
	streams *storekit.MemoTable[watermark]
	// lists have the sorted ids of holds, by their digests.
	lists map[string][]string
}

func loadWatermarks(ctx context.Context, run retention.Run) (w watermarks, err error) {
	w.streams, err = storekit.LoadMemoTable[watermark](ctx, run.Memos, watermarkMemo)
	if err == nil {
		w.lists, err = storekit.LoadJSON[[]string](ctx, run.Memos, holdListMemo)
	}
	return w, err
}

// progress is what has been copied of one stream.
type progress struct {
	// copied is the sequence up to which the messages of the served holds have their copies. The other holds have none yet.
	copied          uint64
	served, waiting retention.Holds
}

// progressOf takes the holds that may match the stream's messages.
func (s *store) progressOf(ctx context.Context, w watermarks, c covered, holds retention.Holds) (progress, error) {
	mark, known := w.streams.Rows[c.watermarkKey()]
	if !known {
		return progress{waiting: holds}, nil
	}
	reset, err := s.wasReset(ctx, c, cursor{Seen: mark.Copied, Time: mark.Time})
	if reset || err != nil {
		return progress{waiting: holds}, err
	}
	isServed := func(hold retention.Hold) bool {
		_, listed := slices.BinarySearch(w.lists[mark.Holds], hold.ID)
		return listed
	}
	isWaiting := func(hold retention.Hold) bool { return !isServed(hold) }
	return progress{copied: mark.Copied, served: holds.Where(isServed), waiting: holds.Where(isWaiting)}, nil
}

// eachUncopied visits the held messages that have no copy yet, each with a hold that covers it. It reads the stream once.
func (s *store) eachUncopied(ctx context.Context, c covered, p progress, headersOnly bool, visit func(message, retention.Hold) error) error {
	holds := p.served.With(p.waiting)
	pass := reading{client: s.client, stream: c.stream, after: c.before(), upTo: c.State.LastSeq, headersOnly: headersOnly}
	if p.waiting.Len() == 0 {
		pass.after = max(pass.after, p.copied)
	}
	pass.visit = func(m message) error {
		names := c.names(m)
		hold, held := holds.Covering(names...)
		if !held || m.seq <= p.copied && p.served.Cover(names...) {
			return nil
		}
		return visit(m, hold)
	}
	return pass.readVersions(ctx, holds)
}

// copyHeld copies the messages that are new, or newly held. A stream that fails keeps its watermark, and does not stop the others.
func (s *store) copyHeld(ctx context.Context, run retention.Run, holds retention.Holds, copies retention.HoldCopies) error {
	if copies.Lost() {
		if err := storekit.ForgetUnder(ctx, run.Memos, heldMemo); err != nil {
			return err
		}
	}
	w, err := loadWatermarks(ctx, run)
	if err != nil {
		return err
	}
	ids := storekit.Map(holds.All(), func(hold retention.Hold) string { return hold.ID })
	slices.Sort(ids)
	sum := sha256.Sum256([]byte(strings.Join(ids, " ")))
	list := hex.EncodeToString(sum[:16])

	reached := map[string]watermark{}
	// pending has the holds on each stream, by its name, until the stream has been copied.
	pending := map[string]retention.Holds{}
	isWanted := func(name string, _ *rule) bool {
		pending[name] = holdsOn(holds, name)
		return pending[name].Len() > 0
	}
	err = s.visit(ctx, run, isWanted, func(c covered) error {
		if c.isRestored() {
			return nil // keeptil itself deletes those messages, and spares the held ones
		}
		if err := s.copyHeldOf(ctx, run, w, c, pending[c.Name], copies); err != nil {
			return err
		}
		reached[c.watermarkKey()] = watermark{Copied: c.State.LastSeq, Time: c.State.LastTime, Holds: list, Author: s.author(run)}
		delete(pending, c.Name)
		return nil
	})
	if err == nil {
		err = copies.Flush()
	}
	if err != nil {
		return err
	}
	// Only a stream that failed keeps its old watermark. Another store with the same identity keeps its own.
	maps.DeleteFunc(w.streams.Rows, func(key string, mark watermark) bool {
		name, _, _ := strings.Cut(key, "/")
		return pending[name].Len() == 0 && mark.IsAuthor(s.author(run))
	})
	maps.Copy(w.streams.Rows, reached)
	return w.save(context.WithoutCancel(ctx), run, list, ids)
}

func (s *store) copyHeldOf(ctx context.Context, run retention.Run, w watermarks, c covered, holds retention.Holds, copies retention.HoldCopies) error {
	p, err := s.progressOf(ctx, w, c, holds)
	if err != nil {
		return err
	}
	if p.served.Len() > 0 && p.copied < c.before() {
		run.Warnf("held_gap", "Stream %s lost sequence %d to %d before a run read them, so any held messages among them have no copy. Run `apply` more often, or raise the stream's limits.", c.Name, p.copied+1, c.before())
	}
	if p.waiting.Len() == 0 && p.copied >= c.State.LastSeq {
		return nil
	}
	err = s.eachUncopied(ctx, c, p, false, func(m message, hold retention.Hold) error {
		return copies.Append(c.rule.orZero().Name, hold, c.record(m))
	})
	if err != nil {
		return err
	}
	// Had the stream been replaced meanwhile, the watermark would be that of neither.
	_, err = s.reload(ctx, c.stream)
	return err
}

// save writes the watermarks and the list of holds that they name, and forgets the lists that none does.
// A watermark without its list serves no hold, so a crash in between only makes the copies again.
func (w watermarks) save(ctx context.Context, run retention.Run, list string, ids []string) error {
	named := map[string]bool{}
	for _, mark := range w.streams.Rows {
		named[mark.Holds] = true
	}
	changes := map[string]string{}
	for digest := range w.lists {
		if !named[digest] {
			changes[holdListMemo+digest] = ""
		}
	}
	if named[list] && w.lists[list] == nil {
		changes[holdListMemo+list] = string(storekit.Encode(ids))
	}
	if err := run.Memos.Save(ctx, changes); err != nil {
		return err
	}
	return w.streams.Save(ctx)
}
