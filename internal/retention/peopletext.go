package retention

import (
	"iter"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// wordIndex finds people's values in any text, where no field says what they are.
type wordIndex struct {
	// byLower has the values by their spelling in lower case.
	byLower map[string][]Who
	// lengths are those of the values in characters, longest first. Lower case can change a text's length in bytes.
	lengths []int
}

func newWordIndex(ps People) *wordIndex {
	index := &wordIndex{byLower: map[string][]Who{}}
	for _, identifier := range ps.Identifiers() {
		for _, value := range ps.Values(identifier) {
			lower := strings.ToLower(value)
			index.byLower[lower] = append(index.byLower[lower], Who{Identifier: identifier, Value: value})
			index.lengths = append(index.lengths, utf8.RuneCountInString(value))
		}
	}
	slices.Sort(index.lengths)
	index.lengths = slices.Compact(index.lengths)
	slices.Reverse(index.lengths)
	return index
}

// mention is a value that a text has from start to end.
type mention struct {
	Who
	start, end int
}

func isWordPart(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

// mentions yields the values that stand in a text as words: u7 is in "ctx_u7.png", and not in "u70".
func (ps People) mentions(text string) iter.Seq[mention] {
	return func(yield func(mention) bool) {
		if len(ps.having) == 0 || text == "" {
			return
		}
		index := ps.words()
		offsets, isEdge := characterEdges(text)
		for first := range offsets {
			for _, length := range index.lengths {
				last := first + length
				if !isEdge[first] || last >= len(offsets) || !isEdge[last] {
					continue
				}
				word := text[offsets[first]:offsets[last]]
				for _, who := range index.byLower[strings.ToLower(word)] {
					isSame := ps.Fold(Who{Identifier: who.Identifier, Value: word}) == who
					if isSame && !yield(mention{Who: who, start: offsets[first], end: offsets[last]}) {
						return
					}
				}
			}
		}
	}
}

// characterEdges gives the offset of each character and of the text's end, and whether a word can start or end there.
func characterEdges(text string) (offsets []int, isEdge []bool) {
	inWord := false
	for offset, r := range text {
		offsets = append(offsets, offset)
		isEdge = append(isEdge, !inWord || !isWordPart(r))
		inWord = isWordPart(r)
	}
	return append(offsets, len(text)), append(isEdge, true)
}

// MentionedIn reports whether a text has one of the people's values as a word. It is for searching, and never a reason to delete their data.
func (ps People) MentionedIn(text string) bool {
	for range ps.mentions(text) {
		return true
	}
	return false
}

// Redact puts each identifier's name, in braces, in the place of its values.
func (ps People) Redact(text string) string {
	var redacted strings.Builder
	done := 0
	for found := range ps.mentions(text) {
		if found.start >= done {
			redacted.WriteString(text[done:found.start] + "{" + found.Identifier + "}")
		}
		done = max(done, found.end)
	}
	return redacted.String() + text[done:]
}

// Mentioned lists those whom a text mentions, perhaps more than once.
func (ps People) Mentioned(text string) (mentioned []PersonValue) {
	for found := range ps.mentions(text) {
		mentioned = append(mentioned, ps.having[found.Who]...)
	}
	return mentioned
}
