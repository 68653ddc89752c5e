package dagster

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// idSet is row ids in rising order. Its text is run-length encoded: "3..7,9".
type idSet []int64

func (s idSet) has(id int64) bool {
	_, found := slices.BinarySearch(s, id)
	return found
}

func (s idSet) MarshalText() ([]byte, error) {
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

func (s *idSet) UnmarshalText(text []byte) error {
	var ids idSet
	for span := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == ',' }) {
		from, to, isRun := strings.Cut(span, "..")
		if !isRun {
			to = from
		}
		first, badFirst := strconv.ParseInt(from, 10, 64)
		last, badLast := strconv.ParseInt(to, 10, 64)
		more := last - first
		if badFirst != nil || badLast != nil || last < first || len(ids) > 0 && first <= ids[len(ids)-1] ||
			more < 0 || more >= int64(retention.MaxBatchItems-len(ids)) {
			return fmt.Errorf("%q does not belong in a rising list of at most %d row ids", span, retention.MaxBatchItems)
		}
		for i := range more + 1 {
			ids = append(ids, first+i)
		}
	}
	*s = ids
	return nil
}

func idsOf(rows []row) idSet {
	ids := make(idSet, len(rows))
	for i, r := range rows {
		ids[i] = r.id
	}
	return ids
}
