package retention

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// holdIndex finds the few holds that could match a name. It errs towards more, and Hold.Covers has the last word.
//
// Every name that a pattern matches has each of the pattern's literal pieces in it. So a hold is filed under a gram,
// a few bytes of one piece, and a name is looked up by each of its own grams. The gram is the one that the fewest holds
// share, so that it tells them apart. ASCII letters are filed in lower case.
type holdIndex struct {
	every []int
	ids   map[string]bool
	// always are the holds whose patterns have no literal text, such as "*".
	always []int
	byPin  map[string][]int
	byGram map[gram][]int
	// masks has one entry for each length of the filed grams, with that many low bytes set.
	masks []gram
	// filed has a bit for the hash of each filed gram. It spares the map most lookups, which matters over millions of names.
	filed []uint64
	ascii bool
}

// gram is up to gramBytes bytes of text, the last one lowest.
type gram uint64

const (
	gramBytes  = 8
	filterBits = 20
	// fewHolds are quicker to try one by one.
	fewHolds = 4
)

func (g gram) followedBy(b byte) gram {
	if 'A' <= b && b <= 'Z' {
		b += 'a' - 'A'
	}
	return g<<8 | gram(b)
}

// bit is the gram's place in holdIndex.filed, by Fibonacci hashing.
func (g gram) bit() (word uint64, mask uint64) {
	hash := uint64(g) * 0x9e3779b97f4a7c15 >> (64 - filterBits)
	return hash / 64, 1 << (hash % 64)
}

// sizedGram is a gram with the mask of its length.
type sizedGram struct{ gram, mask gram }

// gramsOf lists the grams of some pieces. A short piece is one gram.
func gramsOf(pieces []string) (grams []sizedGram) {
	for _, piece := range pieces {
		length := min(len(piece), gramBytes)
		mask := ^gram(0) >> (64 - 8*length)
		var last gram
		for i := range len(piece) {
			last = last.followedBy(piece[i])
			if i+1 >= length {
				grams = append(grams, sizedGram{last, mask})
			}
		}
	}
	return grams
}

func newHoldIndex(holds []Hold) *holdIndex {
	index := &holdIndex{ids: map[string]bool{}, byPin: map[string][]int{}, byGram: map[gram][]int{}, ascii: true}
	if len(holds) > fewHolds {
		index.filed = make([]uint64, 1<<filterBits/64)
	}
	uses := map[sizedGram]int{}
	for _, h := range holds {
		for _, g := range gramsOf(h.Match.pieces) {
			uses[g]++
		}
	}
	for i, h := range holds {
		index.every = append(index.every, i)
		index.ids[h.ID] = true
		index.ascii = index.ascii && isASCII(h.Match.text)
		for _, pin := range h.Pins {
			index.byPin[pin] = append(index.byPin[pin], i)
		}
		if len(h.Match.pieces) == 0 || index.filed == nil {
			index.always = append(index.always, i)
			continue
		}
		index.file(rarest(h.Match.pieces, uses), i)
		// A pattern matches its own text too, which has a piece in it only if that is spelled without a backslash.
		if strings.Contains(h.Match.text, `\`) {
			index.file(rarest([]string{h.Match.text}, uses), i)
		}
	}
	return index
}

// rarest takes, of the grams that are used least, the longest, and of those the last. Names mostly differ towards their ends.
func rarest(pieces []string, uses map[sizedGram]int) sizedGram {
	grams := gramsOf(pieces)
	best := grams[0]
	for _, g := range grams {
		if uses[g] < uses[best] || uses[g] == uses[best] && g.mask >= best.mask {
			best = g
		}
	}
	return best
}

func (x *holdIndex) file(g sizedGram, hold int) {
	x.byGram[g.gram] = append(x.byGram[g.gram], hold)
	word, mask := g.gram.bit()
	x.filed[word] |= mask
	if !slices.Contains(x.masks, g.mask) {
		x.masks = append(x.masks, g.mask)
	}
}

// candidates returns positions in order. The caller must not change the slice.
func (x *holdIndex) candidates(names []Name) []int {
	if len(x.every) <= fewHolds {
		return x.every
	}
	var found []int
	for _, name := range names {
		// Outside ASCII, letters that differ only in case can have different bytes.
		if name.IgnoreCase && (!x.ascii || !isASCII(name.Text)) {
			return x.every
		}
		if name.Pin != "" {
			found = append(found, x.byPin[name.Pin]...)
		}
		found = x.appendFiled(found, name.Text)
	}
	if len(found) == 0 {
		return x.always
	}
	found = append(found, x.always...)
	slices.Sort(found)
	return slices.Compact(found)
}

// appendFiled adds the holds that are filed under a gram of the text.
func (x *holdIndex) appendFiled(found []int, text string) []int {
	var last gram
	for i := range len(text) {
		last = last.followedBy(text[i])
		for _, length := range x.masks {
			word, mask := (last & length).bit()
			if x.filed[word]&mask != 0 {
				found = append(found, x.byGram[last&length]...)
			}
		}
		// A long name can have one gram many times.
		if len(found) > 2*len(x.every) {
			slices.Sort(found)
			found = slices.Compact(found)
		}
	}
	return found
}

func isASCII(text string) bool { return utf8.RuneCountInString(text) == len(text) }
