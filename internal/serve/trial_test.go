package serve

import (
	"fmt"
	"strings"
	"testing"
)

func TestWhichModelsMayBeBatched(t *testing.T) {
	const proved, compared = "proved to keep rows apart, and batched runs match", "evidence but no proof"
	constants := ints("zero", "0") + ints("one", "1") + ints("back", "-1") + ints("far", "-99") +
		`initializers {name: "tiny" data_type: 1 floats: 1e-6}`
	axis := func(n int) string { return intAttribute("axis", n) }
	for name, test := range map[string]struct {
		graph   string
		batches bool
		reason  string
	}{
		"softmax in rows":  {node("y = Softmax x"), true, proved},
		"sums along a row": {node("y = CumSum x one"), true, compared},
		"turned and back":  {node("t = Transpose x") + node("s = Softmax t", axis(0)) + node("y = Transpose s"), true, compared},
		"scikit-learn": {
			ints("two", "2") + node("s = Slice x zero two one") + node("y = ml.ZipMap s", `name: "classlabels_int64s" kind: INTS ints: [0, 1]`), true, proved,
		},

		"softmax down columns": {node("y = Softmax x", axis(0)), false, `output "y" differs between a batch of 2 and a single run`},
		"reversed":             {node("y = Slice x back far zero back"), false, "differs between"},
		"summed":               {node("y = ReduceSum x zero"), false, "does not split into 2 rows"},
		"by the batch size, faintly": {
			node("s = Shape x") + node("n = Gather s zero") + node("f = CastLike n x") + node("q = Div x f") + node("y = Mul q tiny"), false, "differs between",
		},
		"a leak within rounding": {
			node("m = ReduceMax x") + node("leak = Mul m tiny") + node("y = Add x leak"), false, `output "y" changes with the other request`,
		},
		"only in a large batch": {
			ints("four", "4") + node("y = Slice x zero four zero"), false, "8 requests that run alone fail as a batch",
		},
		"dynamic quantisation": {
			`nodes {name: "q" op_type: "DynamicQuantizeLinear" inputs: "x" outputs: ["y", "scale", "point"]}`, false, "takes one scale from all the rows",
		},
		"random":      {node("r = RandomUniformLike x") + node("y = Add x r"), false, "draws random numbers"},
		"fixed input": {`inputs {name: "k" type {tensor {data_type: 1 shape {dims {size: 1}}}}}` + node("y = Mul x k"), false, `input "k" (float32[1]) has no dynamic first`},
		"mixes only values that no probe has": {
			`initializers {name: "big" data_type: 1 floats: 1e9}` + node("above = Greater x big") + node("f = CastLike above x") + node("y = CumSum f zero"), false, "shows nothing",
		},
	} {
		var messages strings.Builder
		config := testConfig()
		config.Batch = 8
		config.Log.SetOutput(&messages)
		graph := floatRows + constants + test.graph + givesY
		_, err := load(t, config, graph)
		if said := fmt.Sprint(messages.String(), err); (err == nil) != test.batches || !strings.Contains(said, test.reason) {
			t.Errorf("%s: got %q, want batches=%t and %q", name, said, test.batches, test.reason)
		}
		if _, err := load(t, testConfig(), graph); err != nil {
			t.Errorf("%s, without batching: %v", name, err)
		}
	}
}

func TestTheTrialTakesSizesThatItCannotGuess(t *testing.T) {
	graph := intRows + ints("one", "1") + ints("w", "1,2,3,4,5") + node("p = Mul x w") + ints("rows", "-1,5") +
		node("q = Reshape x rows") + node("s = Add p q") + node("y = CumSum s one") + givesY
	config := testConfig()
	config.Batch = 2
	if _, err := load(t, config, graph); err == nil || !strings.Contains(err.Error(), "--dim") {
		t.Errorf("got error %v, want one that suggests --dim", err)
	}
	config.Dims = map[string]int{"width": 5}
	if _, err := load(t, config, graph); err != nil {
		t.Error(err)
	}
}
