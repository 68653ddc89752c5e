package blob

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/keeptil/keeptil/internal/retention"
)

// follows reports whether one key may come after another. ADLS and SeaweedFS sort a slash before all
// other characters, which moves whole folders and keeps the order inside each.
func follows(earlier, later string) bool {
	return earlier <= later || strings.ReplaceAll(earlier, "/", "\x00") <= strings.ReplaceAll(later, "/", "\x00")
}

// inOrder sorts the listing of a server that does not. That takes all of it into memory, so the first
// entries, as many as sample, decide whether it is needed. Disorder that shows only later is an error.
func inOrder[T any](listing iter.Seq2[T, error], keyOf func(T) string, sample int) iter.Seq2[T, error] {
	return retention.Walking(func(emit func(T) error) error {
		var held []T
		var last string
		isOrdered, isTrusted := true, false
		flush := func() error {
			for _, entry := range held {
				if err := emit(entry); err != nil {
					return err
				}
			}
			held = held[:0]
			return nil
		}
		for entry, err := range listing {
			if err != nil {
				return err
			}
			isOrdered = isOrdered && follows(last, keyOf(entry))
			if isTrusted && !isOrdered {
				return fmt.Errorf("the server listed %q after %q, out of order", keyOf(entry), last)
			}
			last = keyOf(entry)
			held = append(held, entry)
			isTrusted = isTrusted || isOrdered && len(held) >= sample
			if !isTrusted {
				continue
			}
			if err := flush(); err != nil {
				return err
			}
		}
		slices.SortStableFunc(held, func(a, b T) int { return strings.Compare(keyOf(a), keyOf(b)) })
		return flush()
	})
}
