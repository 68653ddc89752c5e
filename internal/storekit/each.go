package storekit

import "iter"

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
