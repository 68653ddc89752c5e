package stall

import (
	"context"
	"errors"
	"io"
	"net"
)

type unansweredError struct{ error }

func (e unansweredError) Unwrap() error { return e.error }

// MarkUnanswered wraps an error so that Unanswered is true for it. It is for a client that hides the network's own error.
func MarkUnanswered(err error) error { return unansweredError{err} }

// Unanswered reports whether a request got no answer, so that the server may yet carry it out.
func Unanswered(err error) bool {
	_, marked := errors.AsType[unansweredError](err)
	_, network := errors.AsType[*net.OpError](err)
	return marked || network || errors.Is(err, Err) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
