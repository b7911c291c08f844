package serve

import (
	"errors"
	"fmt"
	"io"
	"net"
	"testing"
	"time"
)

func (s *site) awaitClosedListener() {
	eventually(s.t, "the listener to close", func() bool {
		conn, err := net.Dial("tcp", s.address)
		if err == nil {
			conn.Close()
		}
		return err != nil
	})
}

func TestDrainAnswersEveryAcceptedRequest(t *testing.T) {
	for _, size := range []int{1, 3} {
		t.Run(fmt.Sprint("batch of ", size), func(t *testing.T) {
			t.Parallel()
			s := start(t, tens, func(c *Config) { c.Batch, c.LastCall = size, never })
			s.hold()
			request := indices(9)
			uploading, unread := s.dial(), s.dial()
			fmt.Fprint(uploading, postHeader(len(request)), request[:5])
			var accepted []pending
			for i := range 8 {
				accepted = append(accepted, s.begin(indices(i)))
			}
			s.awaitInFlight(8)

			s.stop()
			s.awaitClosedListener()
			fmt.Fprint(unread, postHeader(len(request)), request)
			fmt.Fprint(uploading, request[5:])
			s.awaitInFlight(10)
			go func() {
				for run := range s.runs {
					close(run.release)
				}
			}()
			for i, p := range accepted {
				(<-p.reply).want(t, 200, fmt.Sprintf(`"data":[%d]`, 10*i))
			}
			readReply(uploading).want(t, 200, `"data":[90]`)
			readReply(unread).want(t, 200, `"data":[90]`)
			close(s.runs)
		})
	}
}

func TestDrainDelayKeepsServingButIsNotReady(t *testing.T) {
	s := start(t, tens, func(c *Config) { c.DrainDelay = never })
	defer s.listener.Close()
	s.stop()
	eventually(t, "the drain", s.draining.Load)
	s.get("/v2/health/ready").want(t, 400, "stopping")
	s.get("/v2/models/m/ready").want(t, 400, "stopping")
	s.get("/v2/health/live").want(t, 200, "true")
	s.post(indices(1)).want(t, 200, "[10]")
}

func TestDrainEndsWithTheLastReply(t *testing.T) {
	s := start(t, tens, nil)
	s.hold()
	idle := s.dial()
	fmt.Fprint(idle, "GET /v2 HTTP/1.1\r\nHost: test\r\n\r\n")
	readReply(idle).want(t, 200, "kiln")
	slow := s.begin(indices(1))
	run := s.nextRun("int64[1,1]")
	s.stop()
	if _, err := idle.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("an idle connection gives %v, want its end", err)
	}
	close(run.release)
	if err := s.wait(); err != nil {
		t.Error(err)
	}
	(<-slow.reply).want(t, 200, "[10]")
}

// It ends only if Serve returns, with an hour of last call and connections that never finish.
func TestDrainEndsAtTheTimeout(t *testing.T) {
	s := start(t, tens, func(c *Config) { c.Timeout, c.LastCall = 500*time.Millisecond, never })
	idle := s.dial()
	fmt.Fprint(idle, "GET /v2 HTTP/1.1\r\nHost: test\r\n\r\n")
	readReply(idle)
	fmt.Fprint(s.dial(), postHeader(100), "{")
	s.stop()
	if err := s.wait(); err != nil {
		t.Error(err)
	}
}
