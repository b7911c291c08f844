package command

import (
	"encoding/json"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/ops"
)

var digitsModel = ops.Must(filepath.Abs("../../../models/digits.onnx"))

// invoke runs a command line, checks its exit status, and returns what it printed.
func invoke(t *testing.T, status int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, messages strings.Builder
	if got := execute(t.Context(), args, &out, &messages); got != status {
		t.Fatalf("%q: got status %d, want %d\n%s%s", args, got, status, &out, &messages)
	}
	return out.String(), messages.String()
}

func invokeJSON[T any](t *testing.T, args ...string) (parsed T) {
	t.Helper()
	stdout, _ := invoke(t, exitDone, append(args, "--json")...)
	if err := json.Unmarshal([]byte(stdout), &parsed); err != nil {
		t.Fatalf("%v in %s", err, stdout)
	}
	return parsed
}

// wantWords checks that text has each phrase, with any run of spaces counting as one.
func wantWords(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			t.Errorf("want %q in\n%s", phrase, text)
		}
	}
}

func write(path string, data []byte) {
	ops.Must0(os.MkdirAll(filepath.Dir(path), 0o750))
	ops.Must0(os.WriteFile(path, data, 0o600))
}

func writeProto(path string, message proto.Message, text string) {
	ops.Must0(prototext.Unmarshal([]byte(text), message))
	write(path, ops.Must(proto.Marshal(message)))
}

func writeModel(path, graph string) {
	writeProto(path, &onnxpb.Model{}, `ir_version: 10 opsets {version: 21} graph {`+graph+`}`)
}

func writePair(path, name, values string) {
	writeProto(path, &onnxpb.Tensor{}, fmt.Sprintf(`name: %q data_type: 1 dims: [1, 2] floats: [%s]`, name, values))
}

const pairs = `type {tensor {data_type: 1 shape {dims {name: "batch"} dims {size: 2}}}}`

// quotient is the graph y = a / b.
const quotient = `inputs {name: "a" ` + pairs + `} inputs {name: "b" ` + pairs + `} outputs {name: "y"}
	nodes {op_type: "Div" inputs: ["a", "b"] outputs: "y"}`

const unsupported = `inputs {name: "a" ` + pairs + `} outputs {name: "y"}
	nodes {op_type: "Frob" inputs: "a" outputs: "b"} nodes {op_type: "Twiddle" domain: "acme" inputs: "b" outputs: "y"}`

// inScratchFolder moves to a new folder with div.onnx and odd.onnx.
func inScratchFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	writeModel("div.onnx", quotient)
	writeModel("odd.onnx", unsupported)
}

func TestDemoAndWhatItSuggests(t *testing.T) {
	t.Chdir("../../..")
	stdout, _ := invoke(t, exitDone)
	wantWords(t, stdout, "Prediction: 7 (probability 0.99", "dropout", "elementwise-fusion")
	suggested := 0
	for line := range strings.Lines(stdout) {
		if command, ok := strings.CutPrefix(line, "  kiln "); ok {
			invoke(t, exitDone, strings.Fields(strings.Replace(command, "bench", "bench --runs 1", 1))...)
			suggested++
		}
	}
	if suggested == 0 {
		t.Error("the demo suggests nothing")
	}
}

func TestRunOutputs(t *testing.T) {
	inScratchFolder(t)
	stdout, _ := invoke(t, exitDone, "run", "div.onnx", "-i", "a=[1,0]", "-i", "b=[4,0]", "--json")
	if want := `{"y":[[0.25,"NaN"]]}` + "\n"; stdout != want {
		t.Errorf("got %s, want %s", stdout, want)
	}
	stdout, _ = invoke(t, exitDone, "run", "div.onnx", "-i", "a=[1,6]", "b=[4,2]", "-o", "out.npz")
	wantWords(t, stdout, "y: float32[1,2] = [0.25, 3]")
	write("labels.txt", []byte("low\r\nvery high\r\n"))
	stdout, _ = invoke(t, exitDone, "run", "div.onnx", "-i", "a=out.npz", "-i", "[1,2]", "--top", "2", "--labels", "labels.txt")
	wantWords(t, stdout, "1.5 1 very high 0.25 0 low")
}

func TestRunClassifiesAPicture(t *testing.T) {
	var sample digit
	ops.Must0(json.Unmarshal(ops.Must(os.ReadFile("../../../models/digit.json")), &sample))
	const zoom = 4
	picture := image.NewGray(image.Rect(0, 0, zoom*digitSide, zoom*digitSide))
	for i := range picture.Pix {
		x, y := i%picture.Stride, i/picture.Stride
		picture.Set(x, y, color.Gray{Y: uint8(15 * sample.Pixels[y/zoom*digitSide+x/zoom])})
	}
	var file strings.Builder
	ops.Must0(png.Encode(&file, picture))
	inScratchFolder(t)
	write("digit.png", []byte(file.String()))
	top := invokeJSON[map[string][][]struct{ Index int }](t, "run", digitsModel, "-i", "digit.png", "--std", "0.06", "--top", "1")
	if got := top["probabilities"][0][0].Index; got != sample.Label {
		t.Errorf("got class %d, want %d", got, sample.Label)
	}
}

func TestSeedFixesRandomNumbers(t *testing.T) {
	inScratchFolder(t)
	writeModel("random.onnx", `outputs {name: "y"} nodes {op_type: "RandomUniform" outputs: "y" attributes {name: "shape" ints: 4}}`)
	draw := func(flags ...string) string {
		stdout, _ := invoke(t, exitDone, append([]string{"run", "random.onnx", "--json"}, flags...)...)
		return stdout
	}
	if first := draw("--seed", "0"); first != draw("--seed", "0", "--no-optimize") || first == draw("--seed", "1") {
		t.Error("the numbers should follow the seed")
	}
	if first := draw(); first == draw() {
		t.Error("without a seed, each load should draw other numbers")
	}
}

func TestFailuresNameTheirCause(t *testing.T) {
	inScratchFolder(t)
	writeProto("text.pb", &onnxpb.Tensor{}, `data_type: 8 dims: [1, 2] strings: ["p", "q"]`)
	for line, want := range map[string][]string{
		"run gone.onnx":                         {"gone.onnx"},
		"run div.onnx -i a=gone.npy":            {"gone.npy"},
		"run div.onnx -i c=[1,2]":               {`no input "c"`, `"a"`, `"b"`},
		"run div.onnx -i a=[1,2]":               {`"b"`, "missing"},
		"run div.onnx -i a=text.pb b=[1,2]":     {`input "a"`, "string[1,2]", "float32"},
		"run div.onnx -i a=[[1,2,3]] b=[1,2]":   {`input "a"`, "[1,3]", "[batch,2]"},
		"run odd.onnx -i [1,2]":                 {"odd.onnx", "Frob", "acme.Twiddle"},
		"inspect text.pb":                       {"text.pb", "not an ONNX model"},
		"bench div.onnx --dim n=2":              {`dimension "n"`},
		"inspect div.onnx --skip-pass nonesuch": {"nonesuch"},
	} {
		_, stderr := invoke(t, exitFailed, strings.Fields(line)...)
		wantWords(t, stderr, want...)
	}
}

func TestWrongUsage(t *testing.T) {
	for _, line := range []string{
		"frobnicate", "run", "run a b", "test", "test . --rtol -1", "ops --json --markdown", "run m --wat",
		"run m --device tpu", "run m --precision int3", "run m --threads -1", "run m --seed x", "run m --std 0",
		"run m --resize 3x", "run m --top 0", "run m -o out.txt", "bench m --runs 0", "bench m --dim batch",
	} {
		if stdout, stderr := invoke(t, exitUsage, strings.Fields(line)...); stdout != "" || !strings.Contains(stderr, "--help") {
			t.Errorf("%s: got stdout %q and stderr %q", line, stdout, stderr)
		}
	}
}

// writeCase makes a test folder of the quotient of 1,6 and 4,2, with the input files in this order.
func writeCase(dir, output string, names ...string) {
	writeModel(dir+"/model.onnx", quotient)
	for i, name := range names {
		values := map[string]string{"a": "1, 6", "b": "4, 2", "first": "1, 6", "": "4, 2"}[name]
		writePair(fmt.Sprintf("%s/test_data_set_0/input_%d.pb", dir, i), name, values)
	}
	writePair(dir+"/test_data_set_0/output_0.pb", "", output)
}

func TestTestRunsEveryCase(t *testing.T) {
	t.Chdir(t.TempDir())
	writeCase("all/good/by_name", "0.25, 3", "b", "a")
	writeCase("all/good/deep/by_position", "0.25, 3.002", "first", "")
	writeCase("all/corrupt", "0.25, 3", "a", "b")
	write("all/corrupt/model.onnx", []byte("<html>"))
	writeCase("all/odd", "0.25, 3", "a")
	writeModel("all/odd/model.onnx", unsupported)
	writeModel("all/no_data/model.onnx", quotient)
	writeCase("all/second_set", "0.25, 3", "a", "b")
	ops.Must0(os.CopyFS("all/second_set/test_data_set_1", os.DirFS("all/second_set/test_data_set_0")))
	writePair("all/second_set/test_data_set_1/output_0.pb", "y", "0.25, 4")
	writeCase("all/unchecked", "0.25, 3", "a", "b")
	ops.Must0(os.Remove("all/unchecked/test_data_set_0/output_0.pb"))

	if stdout, _ := invoke(t, exitDone, "test", "all/good"); stdout != "2 passed, 0 failed\n" {
		t.Errorf("got %q", stdout)
	}
	stdout, _ := invoke(t, exitFailed, "test", "all/good", "--rtol", "1e-4")
	wantWords(t, stdout, "FAIL by_position:", "1 passed, 1 failed")
	stdout, _ = invoke(t, exitFailed, "test", "gone", "all")
	wantWords(t, stdout, "FAIL gone:", "FAIL corrupt:", "FAIL odd:", "FAIL no_data:", "FAIL unchecked:",
		`FAIL second_set: test_data_set_1: output "y": 1 of 2 elements differ; at [0 1] got 3, want 4`, "2 passed, 6 failed")
}

func TestBench(t *testing.T) {
	inScratchFolder(t)
	writeCase("case", "0.25, 3", "a", "b")
	fields := invokeJSON[map[string]any](t, "bench", "case", "--runs", "3")
	for _, name := range []string{"median_ms", "p99_ms", "load_ms", "first_run_ms", "allocs_per_run"} {
		if _, ok := fields[name].(float64); !ok {
			t.Errorf("%s is %v, want a number", name, fields[name])
		}
	}
	result := invokeJSON[inspect.Benchmark](t, "bench", "div.onnx", "--runs", "3", "--dim", "batch=8", "--profile")
	if result.Runs != 3 || result.Inputs[1].Type != "float32[8,2]" || len(result.Profile) != 1 || result.Profile[0].Kernel == "" {
		t.Errorf("got %+v", result)
	}
	writeModel("slow.onnx", `inputs {name: "a" `+pairs+`} outputs {name: "y"} nodes {name: "n" domain: "com.microsoft" op_type: "MurmurHash3" inputs: "a" outputs: "y"}`)
	stdout, _ := invoke(t, exitDone, "bench", "slow.onnx", "--runs", "1", "--profile")
	wantWords(t, stdout, "cpu reference n", "Fallbacks: 1 node com.microsoft.MurmurHash3 at n:")
}

func TestInspect(t *testing.T) {
	type census struct {
		Nodes int
		Ops   map[string]int
	}
	type report struct {
		Before, After census
		Passes        []struct{ Name string }
		Placement     []struct{ Device, Kernel string }
		Unsupported   []string
	}
	r := invokeJSON[report](t, "inspect", digitsModel)
	if r.Before.Ops["Dropout"] != 2 || r.After.Ops["Dropout"] != 0 || r.After.Nodes >= r.Before.Nodes ||
		len(r.Passes) == 0 || len(r.Placement) != r.After.Nodes {
		t.Errorf("got %+v", r)
	}
	if r = invokeJSON[report](t, "inspect", digitsModel, "--skip-pass", "batch-norm"); slices.ContainsFunc(r.Passes,
		func(pass struct{ Name string }) bool { return pass.Name == "batch-norm" }) {
		t.Errorf("batch-norm ran: %+v", r.Passes)
	}
	if r = invokeJSON[report](t, "inspect", digitsModel, "--no-optimize"); r.After.Ops["Dropout"] != 2 {
		t.Errorf("without the optimiser, got %+v", r.After)
	}
	stdout, _ := invoke(t, exitDone, "inspect", digitsModel)
	wantWords(t, stdout, "pixels float32[batch,1,8,8]", "Dropout 2 0", "Placement nodes device kernel")

	inScratchFolder(t)
	if r = invokeJSON[report](t, "inspect", "odd.onnx"); len(r.Unsupported) != 2 || r.Before.Nodes != 2 {
		t.Errorf("with unsupported operators, got %+v", r)
	}
}

func TestOps(t *testing.T) {
	stdout, _ := invoke(t, exitDone, "ops")
	wantWords(t, stdout, " Conv 1 tuned ", "ai.kiln")
	stdout, _ = invoke(t, exitDone, "ops", "--markdown")
	wantWords(t, stdout, "DO NOT EDIT", "| Conv | 1 |")
}
