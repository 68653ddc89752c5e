package storekit

import (
	"iter"

	"github.com/keeptil/keeptil/internal/retention"
)

// Each visits the values of a listing, and stops at the first error of either.
func Each[T any](values iter.Seq2[T, error], visit func(T) error) error {
	for value, err := range values {
		if err != nil {
			return err
		}
		if err := visit(value); err != nil {
			return err
		}
	}
	return nil
}

// Collect returns all the values of a listing, or none.
func Collect[T any](values iter.Seq2[T, error]) (all []T, err error) {
	for value, err := range values {
		if err != nil {
			return nil, err
		}
		all = append(all, value)
	}
	return all, nil
}

// Paged makes one listing of a server's pages. page gives the values after a token, and the next token.
// The first token is empty, and so is the one after the last page.
func Paged[T any](page func(after string) (values []T, next string, err error)) iter.Seq2[T, error] {
	return retention.Walking(func(emit func(T) error) error {
		for after := ""; ; {
			values, next, err := page(after)
			for i := 0; err == nil && i < len(values); i++ {
				err = emit(values[i])
			}
			if err != nil || next == "" {
				return err
			}
			after = next
		}
	})
}
