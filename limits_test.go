package kiln

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// ints is an initializer that lists int64s, as "1, 2".
func ints(name, values string) string {
	return fmt.Sprintf(`initializers {name: %q data_type: 7 dims: %d int64_data: [%s]}`, name, strings.Count(values, ",")+1, values)
}

func count(name string, value int) string {
	return fmt.Sprintf(`initializers {name: %q data_type: 7 int64_data: %d}`, name, value)
}

// spread makes a value of some shape from the input x, which has one element.
func spread(name, shape string) string {
	return ints(name+"_shape", shape) + node(name+" = Expand x "+name+"_shape")
}

// repeated joins count copies of a text, with %[1]d as the copy's number and %[2]d as the next.
func repeated(count int, format string) string {
	var text strings.Builder
	for i := range count {
		text.WriteString(strings.ReplaceAll(strings.ReplaceAll(format, "%[1]d", fmt.Sprint(i)), "%[2]d", fmt.Sprint(i+1)))
	}
	return text.String()
}

// beside ends a graph's parts, and adds other fields to the model. file closes the last brace.
func beside(fields string) string { return "} " + fields + " properties {" }

func loopBody(parts ...string) string {
	return `name: "body" graph {inputs {name: "i"} inputs {name: "go"} outputs {name: "go"} ` + strings.Join(parts, " ") + "}"
}

// doubling has functions F0 to F<levels>, of which each calls the next twice.
func doubling(levels int, last string) string {
	return `nodes {op_type: "F0"}` + node("y = Relu x") + beside(
		repeated(levels, `functions {name: "F%[1]d" nodes {op_type: "F%[2]d"} nodes {op_type: "F%[2]d"}}`)+
			fmt.Sprintf(`functions {name: "F%d" %s}`, levels, last))
}

func sparse(size int) string {
	return fmt.Sprintf(`dims: %d values {name: "s%%[1]d" data_type: 1 dims: 0}`, size)
}

const tera = "1000000, 1000000"

// greedy are tiny models from x to y that ask for far too much, by the limit that each exceeds.
var greedy = map[string]map[string]string{
	"nodes": {"functions that double": doubling(60, "")},
	"nesting": {
		"subgraphs": strings.Repeat(`nodes {op_type: "If" attributes {name: "g" graph {`, 200) + strings.Repeat("}}}", 200),
		"types":     `inputs {name: "s" type {` + strings.Repeat(`sequence {element {`, 200) + strings.Repeat("}}", 201),
		"a default that contains itself": `nodes {op_type: "F"}` + beside(`functions {name: "F" nodes {op_type: "If" attributes {name: "g" reference: "g"}}
			defaults {name: "g" graph {nodes {op_type: "If" attributes {name: "g" reference: "g"}}}}}`),
	},
	"rank": {
		"a weight": `initializers {name: "y" data_type: 1 floats: 1 dims: [` + strings.Repeat("1, ", 40) + `1]}`,
		"a result": spread("y", strings.Repeat("1, ", 40)+"1"),
		"a loop that adds axes": count("n", 1e6) + ints("first", "0") +
			node("y = Loop n _ x", loopBody(`inputs {name: "a"}`, node("b = Unsqueeze a first"), output("b"))),
	},
	"memory": {
		"a sparse initializer":     `sparse_initializers {` + sparse(1e12) + `}`,
		"many sparse initializers": repeated(5000, `sparse_initializers {`+sparse(1e8)+`}`),
		"a sparse attribute":       node("y = Constant", `name: "sparse_value" kind: SPARSE_TENSOR sparse_tensor {`+sparse(1e12)+`}`),
		"an attribute inlined many times": doubling(18, node("c = Constant",
			`name: "value_ints" ints: [`+strings.Repeat("1, ", 100_000)+`1]`)),
		"external data that overlaps": repeated(5000,
			`initializers {name: "w%[1]d" data_type: 1 dims: 100000000 external: true external_data {key: "location" value: "w.bin"}}`),
		"a constant":                ints("s", tera) + node("y = ConstantOfShape s"),
		"a product that wraps":      spread("y", "4294967296, 4294967296"),
		"repeats that wrap":         spread("a", "4") + ints("r", "4611686018427387904") + node("y = Tile a r"),
		"Expand":                    spread("y", tera),
		"Tile":                      ints("r", "1000000000000") + node("y = Tile x r"),
		"Range":                     count("a", 0) + count("b", 1e12) + count("c", 1) + node("y = Range a b c"),
		"Range by data":             scalar("b", 1e12) + node("c = Squeeze x") + node("y = Range c b c"),
		"Pad":                       ints("p", "0, 1000000000000") + node("y = Pad x p"),
		"RandomNormal":              node("y = RandomNormal", `name: "shape" ints: [`+tera+`]`),
		"a broadcast":               spread("a", "1000000, 1") + spread("b", "1, 1000000") + node("y = Add a b"),
		"a product of nothing":      spread("a", "1000000, 0") + spread("b", "0, 1000000") + node("y = MatMul a b"),
		"many outputs":              spread("y", "100000000") + repeated(5000, scalar("c%[1]d", 1)+node("y%[1]d = RandomUniformLike y")+output("y%[1]d")),
		"one value as many outputs": spread("y", "10000000") + repeated(30_000, output("y")),
		"a shape from a product":    ints("s", "1000000000000") + node("a = ConstantOfShape s", `name: "value" tensor {data_type: 7 dims: 1 int64_data: 1}`) + node("b = Shape a") + node("y = Expand x b"),
		"NonZero":                   spread("a", "4000000"+strings.Repeat(", 1", 31)) + node("y = NonZero a"),
		"a table for each tap": spread("a", "1, 1, 1, 1") + node("y = MaxPool a",
			`name: "kernel_shape" ints: [40001, 40001]`, `name: "pads" ints: [20000, 20000, 20000, 20000]`),
		"a table for each tap of a constant": `initializers {name: "a" data_type: 1 dims: [1, 1, 1, 1] floats: 1}` + node("y = AveragePool a",
			`name: "kernel_shape" ints: [40001, 40001]`, `name: "pads" ints: [20000, 20000, 20000, 20000]`, `name: "count_include_pad" int: 1`),
		"a table for each position":   ints("s", "100000000") + node("y = Resize x _ _ s", `name: "mode" text: "cubic"`),
		"between two axes of Resize":  spread("a", "1, 1000000") + ints("s", "1000000, 1") + node("y = Resize a _ _ s", `name: "mode" text: "linear"`),
		"float64 temporaries":         node("y = EyeLike e", `name: "dtype" int: 9`) + ints("t", "20000, 20000") + node("b = Cast x", `name: "to" int: 9`) + node("e = Expand b t"),
		"inside Einsum":               spread("a", "1000000") + node("y = Einsum a a a a", `name: "equation" text: "i,j,i,j->"`),
		"the scores of an attention":  spread("a", "1, 1, 1000000, 1") + node("d = Cast a", `name: "to" int: 11`) + node("y = Attention d d d") + beside(`opsets {version: 23}`),
		"a sequence of empty tensors": spread("a", "1000000000000, 0") + node("y = SplitToSequence a"),
		"a sequence of one tensor":    spread("a", "10000000") + node("s = SequenceConstruct"+strings.Repeat(" a", 30_000)) + node("y = ConcatFromSequence s", `name: "axis" int: 0`),
		"a loop's outputs":            count("n", 1e12) + node("y = Loop n _", loopBody(output("x"))),
		"a scan's outputs": spread("a", "1000000") + node("y = Scan a", `name: "num_scan_inputs" int: 1`,
			`name: "body" graph {inputs {name: "e"} outputs {name: "a"}}`),
		"a loop that doubles": count("n", 60) + node("y = Loop n _ x", loopBody(`inputs {name: "a"}`, node("b = Concat a a", `name: "axis" int: 0`), output("b"))),
		"a string that doubles": `initializers {name: "t0" data_type: 8 strings: "text"}` + repeated(60, node("t%[2]d = StringConcat t%[1]d t%[1]d")) +
			node("y = Identity t60"),
	},
}

// gradual models have to run for a while before their size shows.
var gradual = map[string]bool{"a loop that doubles": true, "a string that doubles": true}

func loadAndRun(t *testing.T, parts string, options ...Option) error {
	t.Helper()
	m, err := LoadBytes(file(input("x"), output("y"), parts), options...)
	if err == nil {
		_, err = closing(t, m, err).Run(t.Context(), Values{"x": list(1)})
	}
	return err
}

func allocated() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.TotalAlloc
}

func TestGreedyModelsAreRefusedBeforeTheyAllocate(t *testing.T) {
	if !underCap(t) {
		return
	}
	for limit, models := range greedy {
		for name, parts := range models {
			t.Run(name, func(t *testing.T) {
				var limits Limits
				if gradual[name] {
					limits.Memory = 16 << 20
				} else if limit == "memory" {
					limits.Memory = 512 << 20
				}
				for _, option := range []Option{{}, WithoutOptimization()} {
					before := allocated()
					err := loadAndRun(t, parts, option, WithLimits(limits))
					if got := wantError[*LimitError](t, err, "limit of").Limit; got != limit {
						t.Errorf("got the %s limit, want the %s limit: %v", got, limit, err)
					}
					if bytes := allocated() - before; bytes > 400<<20 {
						t.Errorf("it allocated %d MiB first", bytes>>20)
					}
				}
			})
		}
	}
	for _, name := range []string{"a sparse initializer", "a constant", "Range by data", "a loop's outputs", "a scan's outputs", "many outputs"} {
		_ = wantError[*LimitError](t, loadAndRun(t, greedy["memory"][name]), "above the memory limit")
	}
}

func TestDeclaredSizesCostNothingAtLoad(t *testing.T) {
	if !underCap(t) {
		return
	}
	const huge = `inputs {name: "x" type {tensor {data_type: 1 shape {dims {size: 1} dims {size: 1000000000000} dims {size: 1} dims {size: 1}}}}}`
	load(t, file(huge, scalar("c", 2), node("a = Mul x c"), node("y = Add a c"), output("y")))
}

func TestPassesCannotCopyAWeightWithoutBound(t *testing.T) {
	parts := `sparse_initializers {dims: [256, 256, 1] values {name: "w" data_type: 1 dims: 0}}` + spread("a", "1, 256, 1") + node("y = Relu x") +
		repeated(100, scalar("k%[1]d", 2)+node("c%[1]d = Conv a w", `name: "strides" ints: 1%[1]d`)+node("m%[1]d = Mul c%[1]d k%[1]d")+output("m%[1]d"))
	_ = wantError[*LimitError](t, loadAndRun(t, parts, WithLimits(Limits{Memory: 4 << 20})), "pass ")
}

func TestLimitsCanBeRaisedAndLowered(t *testing.T) {
	if err := loadAndRun(t, greedy["rank"]["a result"], WithLimits(Limits{Rank: 41})); err != nil {
		t.Error(err)
	}
	for parts, c := range map[string]struct{ enough, tooLow Limits }{
		doubling(3, ""):        {Limits{Nodes: 14}, Limits{Nodes: 13}},
		doubling(4, ""):        {Limits{Nesting: 5}, Limits{Nesting: 4}},
		spread("y", "1000000"): {Limits{Memory: 5e6}, Limits{Memory: 3e6}},
	} {
		if err := loadAndRun(t, parts, WithLimits(c.enough)); err != nil {
			t.Error(err)
		}
		want := max(c.tooLow.Nodes, c.tooLow.Nesting, c.tooLow.Memory)
		if got := wantError[*LimitError](t, loadAndRun(t, parts, WithLimits(c.tooLow)), "limit").Max; got != want {
			t.Errorf("the error gives the limit as %d, want %d", got, want)
		}
	}
	_ = wantError[error](t, loadAndRun(t, spread("y", "1"), WithLimits(Limits{Nesting: 1e9})), "nesting at most 1000")
}

func TestMemoryThatARunHasFreedDoesNotCount(t *testing.T) {
	body := loopBody(`inputs {name: "a"}`, node("b = Neg a"), output("b"))
	if err := loadAndRun(t, count("n", 100)+spread("s", "100000")+node("y = Loop n _ s", body), WithLimits(Limits{Memory: 4e6})); err != nil {
		t.Error(err)
	}
}

func TestExternalDataMayFollowOnlySomeLinks(t *testing.T) {
	model := file(input("x"), node("y = Add x w"), output("y"),
		`initializers {name: "w" data_type: 1 dims: 1 external: true external_data {key: "location" value: "w.bin"}}`)
	root := t.TempDir()
	weights := ops.Must(tensor.Scalar[float32](10).Bytes())
	for name, data := range map[string][]byte{"blobs/1": model, "blobs/2": weights, "private/key": weights, "download/model.onnx": model} {
		ops.Must0(os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
		ops.Must0(os.WriteFile(filepath.Join(root, name), data, 0o600))
	}
	for name, target := range map[string]string{
		"snapshots/main/model.onnx": "../../blobs/1", "snapshots/main/w.bin": "../../blobs/2", "download/w.bin": "../private/key",
	} {
		ops.Must0(os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
		if err := os.Symlink(target, filepath.Join(root, name)); err != nil {
			t.Skip(err)
		}
	}
	cached, err := Load(filepath.Join(root, "snapshots/main/model.onnx"))
	wantValue(t, run(t, closing(t, cached, err), Values{"x": list(1)})["y"], list(11))

	_, err = Load(filepath.Join(root, "download/model.onnx"))
	_ = wantError[error](t, err, "leads out of the model's folder")
	ops.Must0(os.Remove(filepath.Join(root, "blobs/2")))
	if _, err = Load(filepath.Join(root, "snapshots/main/model.onnx")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v for a broken link", err)
	}
}
