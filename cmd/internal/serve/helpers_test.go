package serve

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/internal/batch"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/ops"
)

// never is a time that no test reaches.
const never = time.Hour

const (
	floatRows = `inputs {name: "x" type {tensor {data_type: 1 shape {dims {name: "batch"} dims {name: "width"}}}}} `
	intRows   = `inputs {name: "x" type {tensor {data_type: 7 shape {dims {name: "batch"} dims {name: "width"}}}}} `
	givesY    = ` outputs {name: "y"} `
)

// node turns "y = Op a b" into protobuf's text form.
func node(line string, attributes ...string) string {
	words := strings.Fields(line)
	text := fmt.Sprintf("name: %q outputs: %[1]q op_type: %q", words[0], strings.TrimPrefix(words[2], "ml."))
	if strings.HasPrefix(words[2], "ml.") {
		text += ` domain: "ai.onnx.ml"`
	}
	for _, name := range words[3:] {
		text += fmt.Sprintf(" inputs: %q", name)
	}
	for _, attribute := range attributes {
		text += " attributes {" + attribute + "}"
	}
	return " nodes {" + text + "} "
}

func intAttribute(name string, value int) string {
	return fmt.Sprintf("name: %q kind: INT int: %d", name, value)
}

func ints(name, values string) string {
	return fmt.Sprintf(` initializers {name: %q data_type: 7 dims: %d int64_data: [%s]} `, name, strings.Count(values, ",")+1, values)
}

// tens looks up ten times each index from 0 to 9, and fails on a larger one.
var tens = intRows + ints("table", "0,10,20,30,40,50,60,70,80,90") + node("y = Gather table x") + givesY

func testConfig() Config {
	return Config{
		Version: "v1.2.3", Log: log.New(io.Discard, "", 0), MaxBody: 1 << 20, MaxBuffered: 1 << 30, MaxResults: 1 << 30, Stall: never,
		MaxQueue: 64, Concurrency: 1, Timeout: never, Batch: 1,
	}
}

func read(graph string) *graph.Model {
	var file onnxpb.Model
	text := `ir_version: 10 opsets {version: 21} opsets {domain: "ai.onnx.ml" version: 3} graph {` + graph + `}`
	ops.Must0(prototext.Unmarshal([]byte(text), &file))
	return ops.Must(onnx.Read(ops.Must(proto.Marshal(&file)), onnx.Options{}))
}

// load returns a Server with a graph as its model "m".
func load(t *testing.T, config Config, graph string) (*Server, error) {
	t.Helper()
	s := New(config)
	t.Cleanup(s.Close)
	return s, s.Load("m", read(graph))
}

func listen() *net.TCPListener {
	return ops.Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
}

// site is a Server on a loopback port.
type site struct {
	*Server
	t        *testing.T
	address  string
	listener net.Listener
	client   *http.Client
	stop     context.CancelFunc
	wait     func() error // for Serve to return

	// Once hold has been called, each run announces itself here, and waits to be released.
	runs    chan heldRun
	holding chan struct{}
}

type heldRun struct {
	ctx     context.Context
	in      batch.Values
	release chan struct{}
}

// start serves a graph as "m", and any second one as "other".
func start(t *testing.T, graph string, change func(*Config), other ...string) *site {
	t.Helper()
	config := testConfig()
	if change != nil {
		change(&config)
	}
	server, err := load(t, config, graph)
	if err != nil {
		t.Fatal(err)
	}
	for _, graph := range other {
		ops.Must0(server.Load("other", read(graph)))
	}
	listener := listen()
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error, 1)
	s := &site{
		Server: server, t: t, listener: listener, address: listener.Addr().String(), client: &http.Client{Transport: &http.Transport{DisableCompression: true}},
		stop: stop, wait: sync.OnceValue(func() error { return <-served }), runs: make(chan heldRun, 64), holding: make(chan struct{}),
	}
	s.models["m"].queue.model = s.heldIfAsked
	go func() { served <- server.Serve(ctx, listener) }()
	t.Cleanup(func() {
		s.client.CloseIdleConnections()
		stop()
		if err := s.wait(); err != nil {
			t.Error(err)
		}
	})
	return s
}

func (s *site) hold() { close(s.holding) }

func (s *site) heldIfAsked(ctx context.Context, in batch.Values) (batch.Values, error) {
	select {
	case <-s.holding:
		run := heldRun{ctx, in, make(chan struct{})}
		s.runs <- run
		select {
		case <-run.release:
		case <-ctx.Done():
		}
	default:
	}
	return s.models["m"].run(ctx, in)
}

// nextRun waits for a held run, and checks the type of its input.
func (s *site) nextRun(want string) heldRun {
	s.t.Helper()
	run := <-s.runs
	if got := run.in["x"].String(); got != want {
		s.t.Errorf("the model runs on %s, want %s", got, want)
	}
	return run
}

type reply struct {
	status int
	header http.Header
	body   string
}

func replyOf(response *http.Response, err error) reply {
	if err != nil {
		return reply{body: err.Error()}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return reply{body: err.Error()}
	}
	return reply{response.StatusCode, response.Header, string(body)}
}

// call takes headers as names and values in turn.
func (s *site) call(ctx context.Context, method, path, body string, headers ...string) reply {
	request := ops.Must(http.NewRequestWithContext(ctx, method, "http://"+s.address+path, strings.NewReader(body)))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	return replyOf(s.client.Do(request))
}

const inferPath = "/v2/models/m/infer"

func (s *site) get(path string) reply { return s.call(s.t.Context(), http.MethodGet, path, "") }

func (s *site) post(body string, headers ...string) reply {
	return s.call(s.t.Context(), http.MethodPost, inferPath, body, headers...)
}

// pending is a request in progress.
type pending struct {
	reply chan reply
	leave context.CancelFunc
}

func (s *site) begin(body string) pending {
	ctx, cancel := context.WithCancel(s.t.Context())
	p := pending{make(chan reply, 1), cancel}
	go func() { p.reply <- s.call(ctx, http.MethodPost, inferPath, body) }()
	return p
}

// dial opens a connection for a client that writes HTTP by hand.
func (s *site) dial() net.Conn {
	conn := ops.Must(net.Dial("tcp", s.address))
	s.t.Cleanup(func() { conn.Close() })
	return conn
}

func postHeader(length int) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n", inferPath, length)
}

func readReply(conn net.Conn) reply { return replyOf(http.ReadResponse(bufio.NewReader(conn), nil)) }

// row is a request with one row.
func row(datatype string, values ...int) string {
	return fmt.Sprintf(`{"inputs": [{"name": "x", "datatype": %q, "shape": [1, %d], "data": %s}]}`, datatype, len(values), ops.Must(json.Marshal(values)))
}

func indices(values ...int) string { return row("INT64", values...) }

// want checks a reply's status, and that its body or else its error has a text.
func (r reply) want(t *testing.T, status int, text string) {
	t.Helper()
	got := r.body
	if status != http.StatusOK {
		var failure struct{ Error string }
		if json.Unmarshal([]byte(r.body), &failure) != nil || r.header.Get("Content-Type") != "application/json" {
			t.Errorf("the error is not JSON: %.300s", r.body)
		}
		got = failure.Error
	}
	if r.status != status || !strings.Contains(got, text) {
		t.Errorf("got %d %.600s, want %d with %s", r.status, r.body, status, text)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (s *site) awaitMetric(line string) {
	s.t.Helper()
	eventually(s.t, line, func() bool {
		page := httptest.NewRecorder()
		s.metrics.handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		return strings.Contains(page.Body.String(), "\n"+line+"\n")
	})
}

func (s *site) awaitInFlight(n int) {
	s.t.Helper()
	s.awaitMetric(fmt.Sprintf(`kiln_requests_in_flight{model="m"} %d`, n))
}
