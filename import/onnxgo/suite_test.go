package onnxgo

import (
	"math"
	"slices"
	"testing"

	"github.com/owulveryck/onnx-go"
	"github.com/owulveryck/onnx-go/backend/testbackend"
	_ "github.com/owulveryck/onnx-go/backend/testbackend/onnx" // registers the cases
	"google.golang.org/protobuf/proto"
	gorgonia "gorgonia.org/tensor"

	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/ops"
)

// cannotPass has a check of the cause for each case that docs/migrating.md lists as failing.
var cannotPass = map[string]func(*testing.T, *testbackend.TestCase){
	"TestScan9Sum":                                 decoderRefuses,
	"TestSize":                                     expectsListOfFloat,
	"TestSizeExample":                              expectsListOfFloat,
	"TestRoialign":                                 expectsFourDecimals,
	"TestPow":                                      differsInLastBit,
	"TestReduceL1DefaultAxesKeepdimsRandom":        differsInLastBit,
	"TestReduceSumDefaultAxesKeepdimsRandom":       differsInLastBit,
	"TestReduceProdDefaultAxesKeepdimsRandom":      differsInLastBit,
	"TestReduceSumSquareDefaultAxesKeepdimsRandom": differsInLastBit,
}

var needOpset = []string{
	"TestSoftmaxAxis0", "TestSoftmaxAxis1", "TestSoftmaxDefaultAxis",
	"TestLogsoftmaxAxis0", "TestLogsoftmaxAxis1", "TestLogsoftmaxDefaultAxis",
	"TestHardmaxAxis0", "TestHardmaxAxis1", "TestHardmaxDefaultAxis",
}

func TestBackendSuite(t *testing.T) {
	cases := testbackend.GetAllRegisteredTests()
	if len(cases) != 348 {
		t.Errorf("onnx-go has %d cases, but docs/migrating.md counts 348", len(cases))
	}
	for _, build := range cases {
		c := build()
		if check := cannotPass[c.Title]; check != nil {
			t.Run("cannot/"+c.Title, func(t *testing.T) { check(t, c) })
			continue
		}
		stated := NewGraph()
		stated.SetOpset(opsetOf(t, c.ModelB))
		mustPass(t, "stated/", c, stated)
		if c := build(); !slices.Contains(needOpset, c.Title) {
			mustPass(t, "inferred/", c, NewGraph())
		} else {
			t.Run("refused/"+c.Title, func(t *testing.T) { wantError(t, decode(t, c).try(c.Input...), c.OpType, "call SetOpset") })
		}
	}
}

func mustPass(t *testing.T, prefix string, c *testbackend.TestCase, backend *Graph) {
	t.Run(prefix+c.Title, c.RunTest(backend, false))
	if c.Skipped {
		t.Errorf("%s%s was skipped as not implemented", prefix, c.Title)
	}
}

func opsetOf(t *testing.T, data []byte) int {
	model := &onnxpb.Model{}
	if err := proto.Unmarshal(data, model); err != nil {
		t.Fatal(err)
	}
	for _, opset := range model.Opsets {
		if domain := opset.GetDomain(); domain == "" || domain == "ai.onnx" {
			return int(opset.GetVersion())
		}
	}
	return 0
}

func decode(t *testing.T, c *testbackend.TestCase) program {
	p := program{T: t, backend: NewGraph()}
	p.model = onnx.NewModel(p.backend)
	p.must(p.model.UnmarshalBinary(c.ModelB))
	return p
}

func decoderRefuses(t *testing.T, c *testbackend.TestCase) {
	wantError(t, onnx.NewModel(NewGraph()).UnmarshalBinary(c.ModelB), "GRAPH not handled yet")
}

// expectsListOfFloat is for a result that the specification makes an int64 scalar.
func expectsListOfFloat(t *testing.T, c *testbackend.TestCase) {
	size := c.ExpectedOutput[0].Data().([]float32)[0]
	decode(t, c).run(c.Input...).gives(gorgonia.New(gorgonia.FromScalar(int64(size))))
}

func expectsFourDecimals(t *testing.T, c *testbackend.TestCase) {
	p := decode(t, c)
	wantError(t, p.try(c.Input...), "RoiAlign", "opset 16", "call SetOpset")
	p.backend.SetOpset(opsetOf(t, c.ModelB))
	got, want := ops.Must(viewOf(p.run().outputs()[0])), ops.Must(viewOf(c.ExpectedOutput[0]))
	p.must(compare.Values(got, want, compare.Tolerance{Absolute: 1e-4}))
}

// differsInLastBit is for values so large that the suite's tolerance is less than one float32 step.
func differsInLastBit(t *testing.T, c *testbackend.TestCase) {
	got, want := decode(t, c).run(c.Input...).outputs()[0], c.ExpectedOutput[0]
	if !slices.Equal(got.Shape(), want.Shape()) {
		t.Fatalf("got shape %v, want %v", got.Shape(), want.Shape())
	}
	expected := ops.Floats(ops.Must(viewOf(want)))
	for i, value := range got.Data().([]float32) {
		if neighbour := float32(expected[i]); math.Nextafter32(value, neighbour) != neighbour {
			t.Errorf("element %d is %v, want %v or its neighbour", i, value, neighbour)
		}
	}
}
