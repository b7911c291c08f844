package serve

import (
	"errors"
	"io"
	"net/http"
	"os"

	"github.com/dustin/go-humanize"
)

// intake reads the body of one request, and counts it among its model's buffered bytes. Only bytes
// that have arrived count, so a client that stalls keeps no other waiting.
type intake struct {
	server *Server
	model  *model
	held   int
}

func (in *intake) release() {
	in.model.buffered.Add(-int64(in.held))
	in.held = 0
}

func (in *intake) receive(r *http.Request) ([]byte, error) {
	if r.ContentLength > int64(in.server.config.MaxBody) {
		return nil, in.tooLarge()
	}
	body, err := in.readAll(r.Body)
	switch {
	case err == nil, errors.As(err, new(refusal)):
		return body, err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, refuse(http.StatusRequestTimeout, "the body did not arrive within %v (--timeout)", in.server.config.Timeout)
	default:
		return nil, refuse(http.StatusBadRequest, "reading the body: %w", err)
	}
}

func (in *intake) readAll(source io.Reader) ([]byte, error) {
	return io.ReadAll(&meteredReader{source: source, intake: in})
}

func (in *intake) tooLarge() error {
	return refuse(http.StatusRequestEntityTooLarge, "the body is larger than %s (--max-body)", humanize.IBytes(uint64(in.server.config.MaxBody)))
}

type meteredReader struct {
	source io.Reader
	intake *intake
	size   int
}

func (r *meteredReader) Read(p []byte) (int, error) {
	s := r.intake.server
	n, err := r.source.Read(p)
	r.size += n
	r.intake.held += n
	switch buffered := r.intake.model.buffered.Add(int64(n)); {
	case r.size > s.config.MaxBody:
		return n, r.intake.tooLarge()
	case n > 0 && buffered > int64(s.config.MaxBuffered):
		return n, refuse(http.StatusServiceUnavailable, "model %q is overloaded: it holds %s of requests", r.intake.model.name, humanize.IBytes(uint64(s.config.MaxBuffered)))
	default:
		return n, err
	}
}
