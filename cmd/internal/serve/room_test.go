package serve

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"
)

// wide gives, for each index, a reply that is larger than sockets hold.
var wide = intRows + ints("shape", "4000000,1") + node("y = Expand x shape") + givesY

const wideBytes = 8 * 4000000

func (s *site) awaitRoom(held, waiting int) {
	s.t.Helper()
	r := s.models["m"].queue.room
	eventually(s.t, fmt.Sprintf("%d bytes of results and %d waiting", held, waiting), func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.held == held && len(r.waiting) == waiting
	})
}

// deaf sends a request, and reads nothing.
func (s *site) deaf() net.Conn {
	conn, request := s.dial(), with(indices(1), `"parameters": {"binary_data_output": true}`)
	fmt.Fprint(conn, postHeader(len(request)), request)
	return conn
}

func TestAReplyCountsBeforeItsRun(t *testing.T) {
	s := start(t, wide, func(c *Config) { c.Concurrency, c.MaxResults = 4, wideBytes*3/2 })
	s.hold()
	first, second := s.begin(indices(1)), s.begin(indices(2))
	s.awaitRoom(wideBytes, 1)
	first.leave()
	second.leave()
	s.awaitRoom(0, 0)
}

func TestRepliesThatNobodyReadsSpareOtherModels(t *testing.T) {
	s := start(t, wide, func(c *Config) { c.MaxResults, c.MaxBuffered = 1000, 1000 }, tens)
	clients := []net.Conn{s.deaf(), s.deaf(), s.deaf(), s.dial()}
	s.awaitInFlight(2)
	s.awaitRoom(wideBytes, 1)
	fmt.Fprint(clients[3], postHeader(1000), strings.Repeat(" ", 700))
	eventually(t, "the upload", func() bool { return s.models["m"].buffered.Load() > 700 })
	s.call(t.Context(), "POST", "/v2/models/other/infer", indices(1)+strings.Repeat(" ", 500)).want(t, 200, "[10]")
	for _, conn := range clients {
		conn.Close()
	}
	s.awaitRoom(0, 0)
}

func TestAStalledReplyMakesWay(t *testing.T) {
	s := start(t, wide, func(c *Config) { c.MaxResults, c.Stall = 1000, time.Millisecond })
	deaf := s.deaf()
	s.awaitRoom(wideBytes, 0)
	s.post(with(indices(7), `"parameters": {"binary_data_output": true}`)).want(t, 200, "binary_data_size")
	if got := readReply(deaf); got.status != 0 {
		t.Errorf("a reply that was cut short reads as whole, with status %d", got.status)
	}
}

func TestSizesThatDependOnValuesAreLearnt(t *testing.T) {
	s := start(t, intRows+node("y = NonZero x")+givesY, nil)
	s.hold()
	for _, forecast := range []int{0, 2 * 3 * 8} {
		p := s.begin(indices(1, 2, 3))
		run := <-s.runs
		s.awaitRoom(forecast, 0)
		close(run.release)
		(<-p.reply).want(t, 200, "[0,0,0,0,1,2]")
	}
}
