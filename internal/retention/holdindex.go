package retention

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"
)

// holdIndex finds the few holds that could match a name. It errs towards more, and Hold.Covers has the last word.
//
// Every name that a pattern matches has each of the pattern's literal pieces in it. So a hold is filed in a trie under
// its rarest piece, and a name is looked up from each of its positions. ASCII letters are filed in lower case.
type holdIndex struct {
	every []int
	ids   map[string]bool
	// always are the holds whose patterns have no literal text, such as "*".
	always []int
	byPin  map[string][]int
	// first has the trie's first step, which most positions of a name do not get past.
	first [256]*trieNode
	ascii bool
}

type trieNode struct {
	bytes    []byte
	children []*trieNode
	holds    []int
}

const (
	// fewHolds are quicker to try one by one.
	fewHolds = 4
	// maxFiledBytes bounds the trie's depth. The end of a long piece tells names apart best.
	maxFiledBytes = 64
)

func newHoldIndex(holds []Hold) *holdIndex {
	index := &holdIndex{ids: map[string]bool{}, byPin: map[string][]int{}, ascii: true}
	uses := map[string]int{}
	for _, h := range holds {
		for _, piece := range h.Match.pieces {
			uses[piece]++
		}
	}
	rarest := func(a, b string) int { return cmp.Or(cmp.Compare(uses[a], uses[b]), cmp.Compare(len(b), len(a))) }
	for i, h := range holds {
		index.every = append(index.every, i)
		index.ids[h.ID] = true
		index.ascii = index.ascii && isASCII(h.Match.text)
		for _, pin := range h.Pins {
			index.byPin[pin] = append(index.byPin[pin], i)
		}
		if len(h.Match.pieces) == 0 {
			index.always = append(index.always, i)
			continue
		}
		index.file(slices.MinFunc(h.Match.pieces, rarest), i)
		// A pattern matches its own text too, which has a piece in it only if that is spelled without a backslash.
		if strings.Contains(h.Match.text, `\`) {
			index.file(h.Match.text, i)
		}
	}
	return index
}

func (x *holdIndex) file(piece string, hold int) {
	piece = piece[max(len(piece)-maxFiledBytes, 0):]
	start := lowerASCII(piece[0])
	if x.first[start] == nil {
		x.first[start] = &trieNode{}
	}
	node := x.first[start]
	for _, b := range []byte(piece[1:]) {
		next := node.child(b)
		if next == nil {
			next = &trieNode{}
			node.bytes = append(node.bytes, lowerASCII(b))
			node.children = append(node.children, next)
		}
		node = next
	}
	node.holds = append(node.holds, hold)
}

func (n *trieNode) child(b byte) *trieNode {
	i := slices.Index(n.bytes, lowerASCII(b))
	if i < 0 {
		return nil
	}
	return n.children[i]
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
		for start := range len(name.Text) {
			found = x.appendFiledAt(found, name.Text[start:])
		}
	}
	if len(found) == 0 {
		return x.always
	}
	found = append(found, x.always...)
	slices.Sort(found)
	return slices.Compact(found)
}

// appendFiledAt adds the holds that are filed under a start of the text.
func (x *holdIndex) appendFiledAt(found []int, text string) []int {
	node := x.first[lowerASCII(text[0])]
	for i := 1; node != nil; i++ {
		found = append(found, node.holds...)
		if i == len(text) {
			break
		}
		node = node.child(text[i])
	}
	return found
}

func lowerASCII(b byte) byte {
	if 'A' <= b && b <= 'Z' {
		return b + 'a' - 'A'
	}
	return b
}

func isASCII(text string) bool { return utf8.RuneCountInString(text) == len(text) }
