package serve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cmd/internal/serve/wire"
	"github.com/kiln/kiln/ops"
)

// statusClientLeft is not HTTP's, but is what proxies record when a client closes its connection.
const statusClientLeft = 499

// refusal is an error that knows its HTTP status.
type refusal struct {
	error
	status int
}

func refuse(status int, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), status}
}

func statusOf(err error) int {
	if r, ok := errors.AsType[refusal](err); ok {
		return r.status
	}
	switch {
	case err == nil:
		return http.StatusOK
	case errors.Is(err, context.Canceled):
		return statusClientLeft
	case errors.As(err, new(*kiln.ValueError)), errors.Is(err, wire.ErrNotText),
		errors.As(err, new(*kiln.LimitError)), errors.As(err, new(*kiln.BudgetError)):
		return http.StatusBadRequest
	case errors.As(err, new(*ops.NodeError)) && !strings.Contains(err.Error(), "internal error: "):
		return http.StatusBadRequest // the model loaded, so these inputs are what its node cannot take
	default:
		return http.StatusInternalServerError
	}
}

func (s *Server) sendError(w http.ResponseWriter, err error) {
	status := statusOf(err)
	if status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	// A message may repeat a name of any length from the request.
	s.sendJSON(w, status, map[string]string{"error": fmt.Sprintf("%.4096s", err)})
}

// discardTimeout is how long a refused upload may go on.
const discardTimeout = 5 * time.Second

// refuseUnread refuses a request whose body may still be on its way. Many clients read nothing until
// they have sent everything, and would see only a reset if the connection closed at once.
func (s *Server) refuseUnread(w http.ResponseWriter, r *http.Request, err error) {
	if r.ContentLength == 0 {
		s.sendError(w, err)
		return
	}
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	w.Header().Set("Connection", "close")
	s.sendError(w, err)
	if control.Flush() == nil && statusOf(err) != http.StatusRequestTimeout && control.SetReadDeadline(time.Now().Add(discardTimeout)) == nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
}
