package spatial

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func init() {
	one := ops.Range{Min: 1, Max: 1}
	ops.Register(
		ops.Def{Name: "MaxPool", Since: 1, Inputs: one, Build: buildPool(MaxPool, false)},
		ops.Def{Name: "MaxPool", Since: 8, Inputs: one, Outputs: ops.Range{Min: 1, Max: 2}, Build: buildPool(MaxPool, false)},
		ops.Def{Name: "AveragePool", Since: 1, Inputs: one, Build: buildPool(AveragePool, false)},
		ops.Def{Name: "LpPool", Since: 1, Inputs: one, Build: buildPool(LpPool, false)},
		ops.Def{Name: "GlobalMaxPool", Since: 1, Inputs: one, Build: buildPool(MaxPool, true)},
		ops.Def{Name: "GlobalAveragePool", Since: 1, Inputs: one, Build: buildPool(AveragePool, true)},
		ops.Def{Name: "GlobalLpPool", Since: 1, Inputs: one, Build: buildPool(LpPool, true)},
	)
}

// PoolKind is what a pool makes of a window.
type PoolKind uint8

// The kinds of pool.
const (
	MaxPool     PoolKind = iota // padding never wins, NaN always does, and a window of only padding gives -Inf
	AveragePool                 // a window with nothing to count gives 0
	LpPool
)

// Pool reduces each window of each channel of X [N,C,...]. A MaxPool's optional second output holds
// the position in X of each maximum, the first if several tie.
type Pool struct {
	ops.AnyRank
	Window
	Kind            PoolKind
	Global          bool    // one window covers the image, and Window is empty
	CountIncludePad bool    // of an AveragePool
	P               float64 // of an LpPool
	ColumnMajor     bool    // how a MaxPool's indices count the spatial axes
}

func buildPool(kind PoolKind, global bool) func(*ops.Attrs) graph.Op {
	return func(a *ops.Attrs) graph.Op {
		op := &Pool{Kind: kind, Global: global}
		if !global {
			a.Require("kernel_shape")
			op.Window = BuildWindow(a, true)
		}
		switch {
		case kind == LpPool && a.Opset < 2:
			op.P = a.Float("p", 2)
		case kind == LpPool:
			op.P = float64(a.Int("p", 2))
		case kind == AveragePool && !global:
			op.CountIncludePad = a.Bool("count_include_pad", false)
		case kind == MaxPool && !global:
			op.ColumnMajor = a.Bool("storage_order", false)
		}
		if kind == LpPool && op.P <= 0 {
			a.Failf("p is %v, want more than 0", op.P)
		}
		return op
	}
}

// Geometry resolves the windows for a shape of X, channels first, that Infer accepted.
func (op *Pool) Geometry(x []int) Geometry {
	if op.Global {
		return op.Slide(x[2:], x[2:])
	}
	return op.Slide(x[2:], op.Kernel)
}

// Infer implements graph.Op.
func (op *Pool) Infer(in []graph.Type) ([]graph.Type, error) {
	x := in[0]
	if !x.Ranked {
		return ops.Types(x.Bare(), x.As(tensor.Int64))
	}
	if bytes := x.DType == tensor.Int8 || x.DType == tensor.Uint8; !bytes || op.Kind != MaxPool {
		if err := ops.SameFloat(x); err != nil {
			return nil, err
		}
	}
	if x.Rank() < 3 {
		return nil, errors.New("the input must have rank 3 or more")
	}
	image := slices.Repeat(graph.KnownShape(1), x.Rank()-2)
	if !op.Global {
		if len(op.Kernel) != len(image) {
			return nil, fmt.Errorf("kernel_shape %v does not suit %d spatial axes", op.Kernel, len(image))
		}
		var err error
		if image, err = op.OutputShape(x.Shape[2:], graph.KnownShape(op.Kernel...)); err != nil {
			return nil, err
		}
	}
	y := graph.TensorOf(x.DType, slices.Concat(x.Shape[:2], image))
	if op.Kind == MaxPool && !op.Global {
		return ops.Types(y, y.As(tensor.Int64))
	}
	return ops.Types(y)
}

// Eval implements Kernel.
func (op *Pool) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	g, x, planes := op.Geometry(in[0].Shape()), ops.Floats(in[0]), in[0].Dim(0)*in[0].Dim(1)
	switch op.Kind {
	case MaxPool:
		y, indices := poolMaxima(env, g, x, planes)
		if dtype := in[0].DType(); dtype.IsInteger() {
			saturateTo(dtype, y)
		}
		ops.Store(out[0], y)
		if len(out) > 1 && out[1] != nil {
			if op.ColumnMajor {
				toColumnMajor(g, indices)
			}
			ops.Store(out[1], indices)
		}
	case AveragePool:
		y, counts := poolSums(env, g, x, planes), op.counts(env, g)
		for i := range y {
			y[i] /= float64(max(counts[i%len(counts)], 1))
		}
		ops.Store(out[0], y)
	case LpPool:
		for i, v := range x {
			x[i] = math.Pow(math.Abs(v), op.P)
		}
		y := poolSums(env, g, x, planes)
		for i, v := range y {
			y[i] = math.Pow(v, 1/op.P)
		}
		ops.Store(out[0], y)
	}
	return nil
}

func poolMaxima(env *ops.Env, g Geometry, x []float64, planes int) (y []float64, indices []int64) {
	pixels, windows, _ := g.Sizes()
	y, indices = slices.Repeat([]float64{math.Inf(-1)}, planes*windows), slices.Repeat([]int64{-1}, planes*windows)
	runs := g.Runs(env)
	for plane := range planes {
		for _, run := range runs {
			env.Poll()
			for i := range run.Count {
				from, to := plane*pixels+run.Pixel+i*run.Step, plane*windows+run.Window+i
				if v := x[from]; indices[to] < 0 || v > y[to] || math.IsNaN(v) && !math.IsNaN(y[to]) {
					y[to], indices[to] = v, int64(from)
				}
			}
		}
	}
	return y, indices
}

func toColumnMajor(g Geometry, indices []int64) {
	for i, index := range indices {
		if index < 0 {
			continue
		}
		rest, position, pixels := int(index), 0, 1
		for _, a := range slices.Backward(g) {
			rest, position, pixels = rest/a.In, position*a.In+rest%a.In, pixels*a.In
		}
		indices[i] = int64(rest*pixels + position)
	}
}

func poolSums(env *ops.Env, g Geometry, x []float64, planes int) []float64 {
	pixels, windows, _ := g.Sizes()
	y, runs := make([]float64, planes*windows), g.Runs(env)
	for plane := range planes {
		for _, run := range runs {
			env.Poll()
			for i := range run.Count {
				y[plane*windows+run.Window+i] += x[plane*pixels+run.Pixel+i*run.Step]
			}
		}
	}
	return y
}

// counts returns what an AveragePool divides each window by.
func (op *Pool) counts(env *ops.Env, g Geometry) []int {
	counted := slices.Clone(g)
	if op.CountIncludePad {
		for i, a := range g {
			counted[i].In, counted[i].PadBegin = a.PadBegin+a.In+a.PadEnd, 0
		}
	}
	_, windows, _ := g.Sizes()
	counts := make([]int, windows)
	for _, run := range counted.Runs(env) {
		for i := range run.Count {
			counts[run.Window+i]++
		}
	}
	return counts
}

// saturateTo rounds values to the nearest that an integer type holds.
func saturateTo(dtype tensor.DType, values []float64) {
	low, span := 0.0, math.Ldexp(1, dtype.Bits())
	if !dtype.IsUnsigned() {
		low = -span / 2
	}
	for i, v := range values {
		values[i] = min(max(math.RoundToEven(v), low), low+span-1)
	}
}

// TableBytes implements ops.Tabulator.
func (op *Pool) TableBytes(_, _ []graph.Type) (bytes float64) {
	return ops.TapBytes * limit.Product(op.Kernel...)
}

// Carries implements ops.Carrier.
func (op *Pool) Carries(int) (count int, exactly bool) { return 1, op.Kind == MaxPool }

// Layout implements ops.LayoutUser.
func (*Pool) Layout([]graph.Type) ops.Layout { return ops.ChannelsLast }

// KeepsRowsApart implements ops.RowKeeper. A MaxPool's indices count through the whole batch.
func (*Pool) KeepsRowsApart(r *ops.Rows) bool { return r.AreSamples() && r.Outputs == 1 }
