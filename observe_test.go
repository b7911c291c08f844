package kiln_test

import (
	"errors"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestObservingARun(t *testing.T) {
	model := ops.Must(kiln.Load("models/digits.onnx"))
	defer model.Close()
	if err := model.CheckInputs(kiln.Values{"pixels": tensor.Scalar[int64](1)}); !errors.As(err, new(*kiln.ValueError)) {
		t.Errorf("a wrong input gives %v", err)
	}
	in := kiln.Values{"pixels": ops.Must(tensor.New(tensor.Float32, 2, 1, 8, 8))}
	ops.Must0(model.CheckInputs(in))
	ops.Must(model.Run(t.Context(), in))
	for _, rebind := range []bool{false, true} {
		seen, footprint := map[*exec.Placement]bool{}, 0
		observer := func(e exec.Event) { seen[e.Node] = true }
		ops.Must(model.Run(t.Context(), in, kiln.WithObserver(observer, rebind), kiln.WithFootprint(&footprint), kiln.WithRunNumber(3)))
		if seen[nil] != rebind || !seen[model.Plan().Report().Nodes[0]] || footprint < 1 {
			t.Errorf("rebind is %v: saw %v, and a footprint of %d", rebind, seen, footprint)
		}
	}
}
