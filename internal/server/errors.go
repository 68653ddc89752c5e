package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/keeptil/keeptil/internal/retention"
)

// statusError is an error with its HTTP status. It is also the body of every reply that is not a success.
type statusError struct {
	Message string `json:"error"`
	status  int
}

func (e statusError) Error() string { return e.Message }

// GetStatus implements huma.StatusError.
func (e statusError) GetStatus() int { return e.status }

func refuse(status int, format string, args ...any) error {
	return statusError{fmt.Sprintf(format, args...), status}
}

// huma has one hook, for the whole process, for the errors that it finds in a request.
func init() { huma.NewError = requestError }

// requestError gives huma's own errors the API's form. Whatever is wrong with a body or a parameter is a 400.
func requestError(status int, message string, causes ...error) huma.StatusError {
	if status == http.StatusUnprocessableEntity {
		status = http.StatusBadRequest
	}
	if detail, ok := errors.AsType[*huma.ErrorDetail](errors.Join(causes...)); ok {
		message = detail.Location + " cannot be read: " + detail.Message
	}
	return statusError{message, status}
}

// replyFor chooses the status for a handler's error, and takes the secrets out of its text.
// It redacts no person: an error can echo its request, and so would tell a reader who is being erased.
func (s *Server) replyFor(err error) statusError {
	reply := statusError{s.engine().ErrorText(err), http.StatusInternalServerError}
	known, hasStatus := errors.AsType[statusError](err)
	_, usage := errors.AsType[retention.UsageError](err)
	switch {
	case hasStatus:
		reply.status = known.status
	case usage:
		reply.status = http.StatusBadRequest
	case errors.Is(err, context.DeadlineExceeded):
		reply.status = http.StatusServiceUnavailable
	}
	return reply
}

func (s *Server) writeError(w http.ResponseWriter, err error) {
	reply := s.replyFor(err)
	if reply.status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.Header().Set("Content-Type", jsonType)
	w.WriteHeader(reply.status)
	_ = writeJSON(w, reply) // text always makes JSON
}
