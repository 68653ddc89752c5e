package storekit

import (
	"errors"

	"github.com/keeptil/keeptil/internal/retention"
	"github.com/keeptil/keeptil/internal/stall"
)

// Final undoes retention.Transient, for an error after a write. A second try would take what the first deleted for someone else's work.
func Final(err error) error {
	if !retention.IsTransient(err) {
		return err
	}
	return stall.MarkUnanswered(errors.New(err.Error()))
}

// EndedEarly reports whether a walk found what it looked for, and said so with retention.ErrEnough.
func EndedEarly(err error) (bool, error) {
	if errors.Is(err, retention.ErrEnough) {
		return true, nil
	}
	return false, err
}
