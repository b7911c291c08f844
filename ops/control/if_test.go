package control_test

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/all"
	"github.com/kiln/kiln/tensor"
)

func TestIfTypes(t *testing.T) {
	for _, c := range []struct {
		name            string
		then, otherwise []int64 // what each branch reshapes six elements to
		want            string
	}{
		{"the same shape", []int64{2, 3}, []int64{2, 3}, "float32[2,3]"},
		{"some dimensions", []int64{1, 2, 3}, []int64{1, 3, 2}, "float32[1,?,?]"},
		{"other ranks", []int64{2, 3}, []int64{6}, "float32[...]"},
		{"an invalid branch", []int64{2, 3}, []int64{5}, "float32[2,3]"},
	} {
		b := ops.NewBuilder()
		condition, x := b.Input("condition", tensor.Bool), b.Input("x", tensor.Float32, 6)
		branch := func(shape []int64) *graph.Graph {
			inner := ops.NewBuilder()
			g, _ := inner.Finish(inner.Op("Reshape", nil, x, inner.Ints(shape...)))
			return g
		}
		y := b.Op("If", graph.Attrs{"then_branch": branch(c.then), "else_branch": branch(c.otherwise)}, condition)
		g := ops.Must(b.Finish(y))
		if y.Type.String() != c.want {
			t.Errorf("%s: inferred %s, want %s", c.name, y.Type, c.want)
		}
		for _, taken := range []bool{true, false} {
			out, err := optest.Interpret(g, tensor.Scalar(taken), optest.Iota(6))
			if fails := !taken && c.otherwise[0] == 5; fails != (err != nil) || !fails && !optest.Admits(y.Type, out[0]) {
				t.Errorf("%s: with %v got %v, %v", c.name, taken, out, err)
			}
		}
	}
}
