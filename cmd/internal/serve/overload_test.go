package serve

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln/ops"
)

func TestAFullQueueRefusesAndRecovers(t *testing.T) {
	s := start(t, tens, func(c *Config) { c.MaxQueue, c.Concurrency = 3, 2 })
	s.hold()
	var accepted []pending
	for i := range 5 {
		accepted = append(accepted, s.begin(indices(i)))
	}
	s.awaitInFlight(5)
	refused := s.post(indices(9))
	refused.want(t, 503, `model "m" is overloaded`)
	if refused.header.Get("Retry-After") == "" || len(s.runs) > 2 {
		t.Errorf("got header %v, and %d runs at once", refused.header, len(s.runs))
	}
	s.get("/v2/health/ready").want(t, 200, "true")
	for range accepted {
		close((<-s.runs).release)
	}
	for i, p := range accepted {
		(<-p.reply).want(t, 200, fmt.Sprintf(`"data":[%d]`, 10*i))
	}
	again := s.begin(indices(9))
	close((<-s.runs).release)
	(<-again.reply).want(t, 200, `"data":[90]`)
}

// Many more clients than places send good and bad requests of two shapes, and some leave.
func TestEveryReplyUnderOverloadIsItsOwn(t *testing.T) {
	for _, size := range []int{1, 4} {
		s := start(t, tens, func(c *Config) { c.MaxQueue, c.Concurrency, c.Batch, c.BatchDelay = 2, 2, size, time.Millisecond })
		var clients sync.WaitGroup
		for client := range 32 {
			clients.Go(func() {
				random := rand.New(rand.NewPCG(uint64(client), 0))
				for answered := 0; answered < 10; {
					a, b := 1+random.IntN(10), 1+random.IntN(9)
					request, want := indices(a, b), fmt.Sprintf(`"data":[%d0,%d0]`, a, b)
					if b%2 == 0 {
						request, want = indices(a), fmt.Sprintf(`"data":[%d0]`, a)
					}
					p := s.begin(request)
					if random.IntN(8) == 0 {
						time.AfterFunc(time.Duration(random.IntN(2000))*time.Microsecond, p.leave)
						<-p.reply
						continue
					}
					switch got := <-p.reply; {
					case got.status == 503:
						got.want(t, 503, "overloaded")
					case a == 10:
						got.want(t, 400, "Gather")
					default:
						got.want(t, 200, want)
						answered++
					}
				}
			})
		}
		clients.Wait()
		s.awaitInFlight(0)
		s.awaitRoom(0, 0)
		eventually(t, "every buffer's release", func() bool { return s.models["m"].buffered.Load() == 0 })
	}
}

func TestBodyLimit(t *testing.T) {
	request := indices(1)
	s := start(t, tens, func(c *Config) { c.MaxBody = len(request) })
	s.post(request).want(t, 200, "[10]")
	s.post(request+" ").want(t, 413, "--max-body")
	ofUnknownLength := io.MultiReader(strings.NewReader(request), strings.NewReader(" "))
	replyOf(s.client.Post("http://"+s.address+inferPath, "", ofUnknownLength)).want(t, 413, "--max-body")

	announced := s.dial()
	fmt.Fprint(announced, postHeader(1<<40))
	readReply(announced).want(t, 413, "--max-body")

	const moreThanSocketsHold = 16 << 20
	readsLast := s.dial()
	ops.Must(fmt.Fprint(readsLast, postHeader(moreThanSocketsHold), strings.Repeat(" ", moreThanSocketsHold)))
	readReply(readsLast).want(t, 413, "--max-body")
}

func TestAModelsBodiesShareOneBoundOnMemory(t *testing.T) {
	s := start(t, tens, func(c *Config) { c.MaxBuffered = 1000 })
	uploader := s.dial()
	fmt.Fprint(uploader, postHeader(1000), strings.Repeat(" ", 990))
	eventually(t, "the upload", func() bool { return s.models["m"].buffered.Load() == 990 })
	s.post(indices(1)).want(t, 503, `model "m" is overloaded: it holds`)
	uploader.Close()
	eventually(t, "its release", func() bool { return s.models["m"].buffered.Load() == 0 })
	s.post(indices(1)).want(t, 200, "[10]")
}

func TestStalledUploadsTakeNoPlace(t *testing.T) {
	s := start(t, tens, func(c *Config) { c.MaxQueue = 0 })
	for range 5 {
		fmt.Fprint(s.dial(), postHeader(1000), "{")
	}
	eventually(t, "the uploads", func() bool { return s.models["m"].buffered.Load() == 5 })
	s.post(indices(1)).want(t, 200, "[10]")
}

func TestTimeouts(t *testing.T) {
	t.Parallel()
	s := start(t, wide, func(c *Config) { c.Timeout = 2 * time.Second })
	s.deaf()
	s.awaitMetric(`kiln_run_duration_seconds_count{model="m"} 1`)

	s.hold()
	silent, stalled, running, waiting := s.dial(), s.dial(), s.begin(indices(1)), s.begin(indices(2))
	fmt.Fprint(stalled, postHeader(100), "{")
	readReply(stalled).want(t, http.StatusRequestTimeout, "did not arrive within 2s")
	(<-running.reply).want(t, http.StatusGatewayTimeout, "no result within 2s")
	(<-waiting.reply).want(t, http.StatusGatewayTimeout, "no result within 2s")
	if _, err := silent.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("a connection with no request gives %v, want its end", err)
	}
	s.awaitRoom(0, 0) // of the reply that nobody reads
}

func TestLeavingCancelsARunAndFreesAPlace(t *testing.T) {
	for _, size := range []int{1, 2} {
		s := start(t, tens, func(c *Config) { c.Batch = size })
		s.hold()
		running := s.begin(indices(1))
		run := s.nextRun("int64[1,1]")
		waiting := s.begin(indices(1, 2))
		s.awaitInFlight(2)
		waiting.leave()
		s.awaitInFlight(1)
		running.leave()
		<-run.ctx.Done()
		s.awaitMetric(`kiln_requests_total{code="499",model="m"} 2`)

		next := s.begin(indices(1, 2, 3))
		close(s.nextRun("int64[1,3]").release) // and not the request that left the queue
		(<-next.reply).want(t, 200, "[10,20,30]")
	}
}
