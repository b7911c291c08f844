package serve

import (
	"bufio"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/kiln/kiln/cmd/internal/serve/wire"
)

// pieceSize is how much of a reply is encoded at a time, and what a client must take to make progress.
const pieceSize = 64 << 10

var pieces = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, pieceSize) }}

// sendResult encodes a reply as the client reads it. One that cannot be written has nobody left to be told so.
func (s *Server) sendResult(w http.ResponseWriter, r *http.Request, m *model, body *wire.Body) {
	header := w.Header()
	header.Set("Content-Type", "application/json")
	if length, binary := body.JSONLength(); binary {
		header.Set("Content-Type", "application/octet-stream")
		header.Set(wire.JSONLengthHeader, strconv.Itoa(length))
	}
	s.beginReply(w)
	out := &outlet{w: w, encoding: preferredEncoding(r.Header.Get("Accept-Encoding")), stall: s.config.Stall, room: m.queue.room}
	out.length, out.sized = body.Length()
	buffer := pieces.Get().(*bufio.Writer)
	defer pieces.Put(buffer)
	defer buffer.Reset(nil)
	buffer.Reset(out)
	body.Encode(buffer)
	if out.sink == nil { // the whole reply is in the buffer
		out.length, out.sized = buffer.Buffered(), true
	}
	if buffer.Flush() == nil && out.compressor != nil {
		out.watched(func() { _ = out.compressor.Close() })
	}
}

// outlet is the body of a reply. Its first write settles the header.
type outlet struct {
	w        http.ResponseWriter
	encoding string
	length   int
	sized    bool // length is valid
	stall    time.Duration
	room     *room

	sink       io.Writer
	compressor io.WriteCloser
}

func (o *outlet) open() {
	if o.encoding != "identity" && (!o.sized || o.length >= leastToCompress) {
		o.w.Header().Set("Content-Encoding", o.encoding)
		o.compressor = newCompressor(o.w, o.encoding)
		o.sink = o.compressor
	} else if o.sink = o.w; o.sized {
		o.w.Header().Set("Content-Length", strconv.Itoa(o.length))
	}
}

func (o *outlet) Write(p []byte) (written int, err error) {
	if o.sink == nil {
		o.open()
	}
	for n := 0; written < len(p) && err == nil; written += n {
		o.watched(func() { n, err = o.sink.Write(p[written:min(len(p), written+pieceSize)]) })
	}
	return written, err
}

// watched makes a write fail if it stalls while a run waits for the room that the reply holds.
func (o *outlet) watched(write func()) {
	var mu sync.Mutex
	var timer *time.Timer // nil once the write has ended
	mu.Lock()
	timer = time.AfterFunc(o.stall, func() {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case timer == nil:
		case o.room.isWanted():
			_ = http.NewResponseController(o.w).SetWriteDeadline(time.Now())
		default:
			timer.Reset(o.stall)
		}
	})
	mu.Unlock()
	write()
	mu.Lock()
	defer mu.Unlock()
	timer.Stop()
	timer = nil
}
