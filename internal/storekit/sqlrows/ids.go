package sqlrows

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// IDs are values of a table's key, in rising order. Their text, which plans and memos store, is run-length encoded: "3..7,9".
type IDs []int64

// Has reports whether an id is among them.
func (s IDs) Has(id int64) bool {
	_, found := slices.BinarySearch(s, id)
	return found
}

// Without returns a copy that lacks the others.
func (s IDs) Without(others IDs) IDs { return slices.DeleteFunc(slices.Clone(s), others.Has) }

// MarshalText implements encoding.TextMarshaler.
func (s IDs) MarshalText() ([]byte, error) {
	var text []byte
	for i := 0; i < len(s); i++ {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, s[i], 10)
		first := i
		for i+1 < len(s) && s[i+1] == s[i]+1 {
			i++
		}
		if i > first {
			text = strconv.AppendInt(append(text, ".."...), s[i], 10)
		}
	}
	return text, nil
}

// UnmarshalText refuses more ids than a batch can have, so that a damaged plan cannot fill the memory.
func (s *IDs) UnmarshalText(text []byte) error {
	var ids IDs
	for span := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == ',' }) {
		from, to, isRun := strings.Cut(span, "..")
		if !isRun {
			to = from
		}
		first, badFirst := strconv.ParseInt(from, 10, 64)
		last, badLast := strconv.ParseInt(to, 10, 64)
		rises := first <= last && (len(ids) == 0 || first > ids[len(ids)-1])
		more := last - first // negative if it overflows
		fits := more >= 0 && more < int64(retention.MaxBatchItems-len(ids))
		if badFirst != nil || badLast != nil || !rises || !fits {
			return fmt.Errorf("%q does not belong in a rising list of at most %d row ids", span, retention.MaxBatchItems)
		}
		for i := range more + 1 {
			ids = append(ids, first+i)
		}
	}
	*s = ids
	return nil
}
