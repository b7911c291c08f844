package serve

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/kiln/kiln/cmd/internal/serve/wire"
	"github.com/kiln/kiln/internal/batch"
	"github.com/kiln/kiln/ops"
)

func TestRoutes(t *testing.T) {
	s := start(t, tens, nil)
	const metadata = `{"name":"m","versions":["1"],"platform":"onnx_onnxv1",` +
		`"inputs":[{"name":"x","datatype":"INT64","shape":[-1,-1]}],"outputs":[{"name":"y","datatype":"INT64","shape":[-1,-1]}]}`
	for path, want := range map[string]string{
		"/v2":                           `{"extensions":["binary_tensor_data"],"name":"kiln","version":"v1.2.3"}`,
		"/v2/":                          `"name":"kiln"`,
		"/v2/health/live":               `{"live":true}`,
		"/v2/health/ready":              `"ready":true`,
		"/v2/models/m":                  metadata,
		"/v2/models/m/versions/1":       metadata,
		"/v2/models/m/ready":            `{"name":"m","ready":true}`,
		"/v2/models/m/versions/1/ready": `{"name":"m","ready":true}`,
		"/metrics":                      `kiln_requests_total{code="200",model="m"} 0`,
	} {
		s.get(path).want(t, 200, want)
	}
	s.get("/v2/models/n/ready").want(t, 404, `there is no model "n": the models are ["m"]`)
	s.get("/v2/models/m/versions/2").want(t, 404, `no version "2"`)
	s.get("/v2/models/m/config").want(t, 404, "there is no route /v2/models/m/config")
	s.get(inferPath).want(t, 405, "takes POST, not GET")
	s.call(t.Context(), http.MethodPost, "/v2", "{}").want(t, 405, "takes GET, not POST")
	s.call(t.Context(), http.MethodPost, "/v2/models/m/versions/1/infer", indices(4, 2)).want(t, 200,
		`{"model_name":"m","model_version":"1","outputs":[{"name":"y","datatype":"INT64","shape":[1,2],"data":[40,20]}]}`)
}

func with(request, fields string) string { return "{" + fields + "," + request[1:] }

func TestRequestedOutputs(t *testing.T) {
	s := start(t, tens+node("z = Neg x")+`outputs {name: "z"}`, nil)
	const y, z = `{"name":"y","datatype":"INT64","shape":[1,1],"data":[30]}`, `{"name":"z","datatype":"INT64","shape":[1,1],"data":[-3]}`
	s.post(with(indices(3), `"id": "a\"b"`)).want(t, 200, `"id":"a\"b","outputs":[`+y+","+z+"]")
	s.post(with(indices(3), `"outputs": [{"name": "z"}]`)).want(t, 200, "["+z+"]")
	s.post(with(indices(3), `"outputs": [{"name": "w"}]`)).want(t, 400, `output "w": the model has no such output; it gives ["y" "z"]`)

	mixed := s.post(with(indices(3), `"outputs": [{"name": "z", "parameters": {"binary_data": true}}, {"name": "y"}]`))
	mixed.want(t, 200, `"parameters":{"binary_data_size":8}},`+y)
	length := ops.Must(strconv.Atoi(mixed.header.Get(wire.JSONLengthHeader)))
	if data := mixed.body[length:]; data != "\xfd\xff\xff\xff\xff\xff\xff\xff" || mixed.header.Get("Content-Type") != "application/octet-stream" {
		t.Errorf("got binary data %q and header %v", data, mixed.header)
	}
}

func TestStatusesAndTheirMetrics(t *testing.T) {
	s := start(t, tens, nil)
	s.post("{").want(t, 400, "not valid JSON")
	s.post(`{"inputs": []}`).want(t, 400, `input "x": missing`)
	s.post(row("FP32", 1)).want(t, 400, `input "x": wrong element type`)
	s.post(strings.Replace(indices(1), `"x"`, `"`+strings.Repeat("w", 1<<16)+`"`, 1)).want(t, 400, `input "www`)
	s.post(indices(10)).want(t, 400, "Gather")
	s.post(indices(1)).want(t, 200, `"data":[10]`)
	page := s.get("/metrics")
	for _, line := range []string{
		`kiln_requests_total{code="400",model="m"} 5`, `kiln_requests_total{code="200",model="m"} 1`,
		`kiln_request_duration_seconds_count{model="m"} 1`, `kiln_queue_duration_seconds_count{model="m"} 2`,
		`kiln_run_duration_seconds_count{model="m"} 2`, `kiln_batch_size_sum{model="m"} 2`, `kiln_requests_in_flight{model="m"} 0`,
	} {
		page.want(t, 200, line+"\n")
	}
}

func TestTheServersOwnFaultsAre500(t *testing.T) {
	s := ops.Must(load(t, testConfig(), tens))
	m := s.models["m"]
	for _, fault := range []error{errors.New("device lost"), ops.Blame(m.compiled.Graph().Nodes[0], nil, ops.Recovered("a bug"))} {
		m.queue.model = func(context.Context, batch.Values) (batch.Values, error) { return nil, fault }
		if _, err := m.respond(t.Context(), t.Context(), ops.Must(wire.Decode([]byte(indices(1)), ""))); statusOf(err) != 500 {
			t.Errorf("%v has status %d", err, statusOf(err))
		}
	}
}

func packed(encoding, text string) string {
	var b bytes.Buffer
	w := map[string]io.WriteCloser{"gzip": gzip.NewWriter(&b), "deflate": zlib.NewWriter(&b)}[encoding]
	ops.Must(io.WriteString(w, text))
	ops.Must0(w.Close())
	return b.String()
}

func TestCompression(t *testing.T) {
	s := start(t, tens, nil)
	request := indices(make([]int, leastToCompress)...)
	plain := s.post(request)
	for encoding, open := range map[string]func(io.Reader) io.Reader{
		"gzip":    func(r io.Reader) io.Reader { return ops.Must(gzip.NewReader(r)) },
		"deflate": func(r io.Reader) io.Reader { return ops.Must(zlib.NewReader(r)) },
	} {
		body := packed(encoding, request)
		got := s.post(body, "Content-Encoding", encoding, "Accept-Encoding", encoding)
		if got.header.Get("Content-Encoding") != encoding || string(ops.Must(io.ReadAll(open(strings.NewReader(got.body))))) != plain.body {
			t.Errorf("%s: the reply differs from the plain one", encoding)
		}
		s.post(body[:len(body)-2], "Content-Encoding", encoding).want(t, 400, "not valid "+encoding)
		s.post(request, "Content-Encoding", encoding).want(t, 400, "not valid "+encoding)
		s.post(packed(encoding, strings.Repeat(" ", 2<<20)), "Content-Encoding", encoding).want(t, 413, "--max-body")
	}
	s.post(request, "Content-Encoding", "br").want(t, 415, "want gzip, deflate or none")
	for accepted, want := range map[string]string{
		"": "identity", "br": "identity", "gzip;q=0": "identity", "br, gzip, deflate": "gzip",
		"gzip;q=0.5, deflate": "deflate", "identity, gzip; q=0.1": "identity",
	} {
		if got := preferredEncoding(accepted); got != want {
			t.Errorf("for %q got %s, want %s", accepted, got, want)
		}
	}
}

func TestOutputsThatAreNotPlainTensors(t *testing.T) {
	const scores = `{"name":"y","datatype":"FP32","shape":[1,2],"parameters":{"labels":`
	for name, test := range map[string]struct{ graph, metadata, reply string }{
		"ZipMap": {
			node("maps = ml.ZipMap x", `name: "classlabels_strings" kind: STRINGS texts: ["cat", "dog"]`) + node("y = Identity maps"),
			`"shape":[-1,-1],"parameters":{"labels":"[\"cat\",\"dog\"]"}`, scores + `"[\"cat\",\"dog\"]"},"data":[3,4]}`,
		},
		"ZipMap of numbers": {
			node("y = ml.ZipMap x", `name: "classlabels_int64s" kind: INTS ints: [7, 5]`), `"labels":"[7,5]"`, scores + `"[7,5]"},"data":[3,4]}`,
		},
		"sequence": {
			node("n = Neg x") + node("y = SequenceConstruct x n"), `"onnx_type":"sequence`,
			`[{"name":"y/0","datatype":"FP32","shape":[1,2],"data":[3,4]},{"name":"y/1","datatype":"FP32","shape":[1,2],"data":[-3,-4]}]`,
		},
		"optional": {node("y = Optional x"), `"onnx_type":"optional`, `{"name":"y","datatype":"FP32","shape":[1,2],"data":[3,4]}`},
		"int4":     {node("y = Cast x", intAttribute("to", 22)), `"name":"y","datatype":"INT8"`, `"datatype":"INT8","shape":[1,2],"data":[3,4]`},
		"float8":   {node("y = Cast x", intAttribute("to", 17)), `"name":"y","datatype":"FP32"`, `"datatype":"FP32","shape":[1,2],"data":[3,4]`},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t, floatRows+test.graph+givesY, nil)
			s.get("/v2/models/m").want(t, 200, test.metadata)
			s.post(with(row("FP32", 3, 4), `"outputs": [{"name": "y"}]`)).want(t, 200, test.reply)
		})
	}
}

func TestInputsThatTheProtocolCannotCarry(t *testing.T) {
	for _, declared := range []string{`sequence {element {tensor {data_type: 1}}}`, `tensor {data_type: 14}`} {
		_, err := load(t, testConfig(), `inputs {name: "x" type {`+declared+`}}`+node("y = Identity x")+givesY)
		if err == nil || !strings.Contains(err.Error(), `input "x" is `) || !strings.Contains(err.Error(), "cannot carry") {
			t.Errorf("%s: got error %v", declared, err)
		}
	}
}
