package httpjson

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// Error is a request that the server refused.
type Error struct {
	Server  string
	Call    string
	Status  int
	Message string
	// RetryAfter is zero where the server gave none.
	RetryAfter time.Duration
}

func (e *Error) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("%s: %s answered %d %s", e.Call, e.Server, e.Status, e.Message))
	switch {
	case e.Status == http.StatusUnauthorized:
		return text + "; the access key is wrong, or lacks a permission"
	case e.Status/100 == 3:
		return text + "; that is a redirect, so give the address that it leads to as the endpoint"
	}
	return text
}

// IsBusy reports whether the server asked to be tried again later.
func IsBusy(err error) bool {
	return Refused(err, http.StatusTooManyRequests, "") || Refused(err, http.StatusServiceUnavailable, "")
}

// askedPause is the Retry-After of a busy server; zero if it gave none.
func askedPause(err error) time.Duration {
	if refusal, refused := errors.AsType[*Error](err); refused && IsBusy(err) {
		return min(refusal.RetryAfter, longestWait)
	}
	return 0
}

// isLost reports whether a reply went missing on the way, before the call had used up its time.
func isLost(err error) bool {
	if refusal, refused := errors.AsType[*Error](err); refused {
		return refusal.Status > http.StatusNotImplemented
	}
	return errors.As(err, &unreachableError{}) && !errors.Is(err, context.DeadlineExceeded)
}

// ChangedNothing reports whether a write surely did not happen. After any other error it may have.
func ChangedNothing(err error) bool {
	refusal, refused := errors.AsType[*Error](err)
	return refused && refusal.Status < http.StatusInternalServerError
}

// Refused reports whether err is a reply with the given status whose message holds the given words.
func Refused(err error, status int, words string) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Status == status && strings.Contains(refusal.Message, words)
}

type unreachableError struct {
	server string
	cause  error
}

func (e unreachableError) Error() string { return "cannot reach " + e.server + ": " + e.cause.Error() }
func (e unreachableError) Unwrap() error { return e.cause }

// messageIn returns the first line of a JSON error. Any other body could be anything, and is left out.
func messageIn(body []byte) string {
	var reply struct {
		Message string `json:"message"`
	}
	if json.Unmarshal(body, &reply) != nil {
		return ""
	}
	line, _, _ := strings.Cut(reply.Message, "\n")
	return line
}
