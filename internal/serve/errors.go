package serve

import (
	"context"
	"encoding/xml"
	"errors"
	"io"
	"net/http"
	"syscall"

	"tensorfs/internal/source/remote"
	"tensorfs/internal/vfs"
)

// An apiError is an error reply, in the form that S3 gives it.
type apiError struct {
	XMLName xml.Name `xml:"Error"`
	Code    string
	Message string
	status  int
}

func (e *apiError) Error() string { return e.Message }

func newError(status int, code, message string) *apiError {
	return &apiError{Code: code, Message: message, status: status}
}

var (
	errAccessDenied = newError(http.StatusForbidden, "AccessDenied",
		"the path must start with the name that tensorfs serve printed")
	errReadOnly     = newError(http.StatusMethodNotAllowed, "MethodNotAllowed", "this server is read-only")
	errNoSuchKey    = newError(http.StatusNotFound, "NoSuchKey", "there is no such file")
	errChanged      = newError(http.StatusServiceUnavailable, "SlowDown", "the model has just changed; ask again")
	errInvalidRange = newError(http.StatusRequestedRangeNotSatisfiable, "InvalidRange",
		"the range lies outside the file")
	errPrecondition = newError(http.StatusPreconditionFailed, "PreconditionFailed",
		"the file is not the version that was asked for")
)

// cutShort is a failure after the reply has begun, which the client can learn of only by losing the connection.
type cutShort struct {
	error
	isClientGone bool
}

func (e cutShort) Unwrap() error { return e.error }

// explain is the one place where errors become statuses. The reason for a failure also goes into status.json.
func (h *handler) explain(ctx context.Context, key string, err error) *apiError {
	if reply, isReply := errors.AsType[*apiError](err); isReply {
		return reply
	}
	if errno, isOrdinary := vfs.Errno(err); isOrdinary && errno == syscall.ESTALE {
		return errChanged
	} else if isOrdinary {
		return errNoSuchKey
	}
	if cut, _ := errors.AsType[cutShort](err); !cut.isClientGone && ctx.Err() == nil {
		h.fs.Report(key, err)
	}
	return newError(http.StatusInternalServerError, "ReadFailed", remote.Redact(err.Error()))
}

func writeError(w http.ResponseWriter, e *apiError) { writeXML(w, e.status, e) }

func writeXML(w http.ResponseWriter, status int, document any) {
	w.Header().Set("Content-Type", "application/xml")
	w.WriteHeader(status)
	// Writing fails only if the client has gone.
	_, _ = io.WriteString(w, xml.Header)
	_ = xml.NewEncoder(w).Encode(document)
	_, _ = io.WriteString(w, "\n")
}
