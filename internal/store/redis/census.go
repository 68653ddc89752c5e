package redis

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/keeptil/keeptil/internal/retention"
)

// census tells a key that lost its TTL from a new one, by remembering which keys the last apply left with one.
type census struct {
	rule string
	// last is nil before the rule's first apply.
	last, next *sample
	// bare counts the keys without a TTL, and lost those of them that are in last.
	bare, lost int
}

// sample holds the checksums of key names that start with `shift` zero bits: all of them, until there are too many.
type sample struct {
	shift uint32
	sums  []uint32
}

// sampleSize keeps a rule's memo to a megabyte or two.
const sampleSize = 250_000

func (s *sample) takes(sum uint32) bool { return sum<<s.shift>>s.shift == sum }

func (s *sample) add(sum uint32) {
	if s.takes(sum) {
		s.sums = append(s.sums, sum)
	}
	for len(s.sums) > sampleSize && s.shift < 32 {
		s.shift++
		s.sums = slices.DeleteFunc(s.sums, func(sum uint32) bool { return !s.takes(sum) })
	}
}

func (c *census) name() string { return "census/" + c.rule }

func loadCensus(ctx context.Context, memos retention.Memos, r *rule) (*census, error) {
	c := &census{rule: r.Name, next: &sample{}}
	found, err := memos.Load(ctx, c.name())
	if err != nil || found[c.name()] == "" {
		return c, err
	}
	data, err := base64.StdEncoding.DecodeString(found[c.name()])
	words := make([]uint32, max(len(data)/4, 1))
	if err == nil {
		_, err = binary.Decode(data, binary.BigEndian, words)
	}
	if err != nil {
		return nil, fmt.Errorf("read the memo %s: %w", c.name(), err)
	}
	c.last = &sample{shift: words[0], sums: words[1:]}
	return c, nil
}

func (c *census) memo() map[string]string {
	slices.Sort(c.next.sums)
	data := binary.BigEndian.AppendUint32(nil, c.next.shift)
	for _, sum := range slices.Compact(c.next.sums) {
		data = binary.BigEndian.AppendUint32(data, sum)
	}
	return map[string]string{c.name(): base64.StdEncoding.EncodeToString(data)}
}

func (c *census) add(key string, expires bool) {
	digest := sha256.Sum256([]byte(key)) // a CRC would sample numbered keys unevenly
	sum := binary.BigEndian.Uint32(digest[:])
	if c.next.add(sum); expires || c.last == nil {
		return
	}
	c.bare++
	if _, found := slices.BinarySearch(c.last.sums, sum); found {
		c.lost++
	}
}

// lostSome is false where chance could have given that many new keys the checksum of an old one.
func (c *census) lostSome() bool {
	return c.lost > 0 && float64(c.lost) > 100*float64(c.bare)*float64(len(c.last.sums))/(1<<32)
}

// ttlLoss is the Data of a lost_ttl note.
type ttlLoss struct {
	Rule      string `json:"rule"`
	Lost      int    `json:"lost"`
	New       int    `json:"new"`
	Estimated bool   `json:"estimated"`
}

func (c *census) report(run retention.Run) {
	if c.last == nil {
		return
	}
	loss := ttlLoss{Rule: c.rule, Lost: min(c.lost<<c.last.shift, c.bare), Estimated: c.last.shift > 0}
	loss.New = c.bare - loss.Lost
	note := retention.Note{Level: retention.Info, Topic: "lost_ttl", Data: encode(loss), Text: c.rule + ": "}
	if loss.Estimated {
		note.Text += "about "
	}
	if loss.Lost == 1 {
		note.Text += "1 key had lost its TTL since the last run"
	} else {
		note.Text += count(loss.Lost) + " had lost their TTL since the last run"
	}
	if loss.Lost > 0 {
		note.Level, note.Text = retention.Warning, note.Text+" (a plain SET drops it)"
	}
	if loss.New > 0 {
		note.Text += fmt.Sprintf(", and %d came new without one", loss.New)
	}
	run.Note(note)
}
