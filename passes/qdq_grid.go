package passes

import (
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/quant"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// grid is the values that the bytes of a whole tensor stand for.
type grid struct {
	dtype tensor.DType
	scale float32
	zero  int
}

// isTame reports whether a scale is positive, and far enough from float32's limits that no product
// of two overflows or loses precision.
func isTame(scale float32) bool { return scale > 0x1p-60 && scale < 0x1p40 }

// hasConstantScales reports whether a QuantizeLinear or a DequantizeLinear, which may be nil, works
// in float32 with constants that are not in blocks.
func hasConstantScales(n *graph.Node) bool {
	if n == nil || n.Outputs[0] == nil {
		return false
	}
	float, plain := n.Outputs[0], false
	switch op := n.Op.(type) {
	case *quant.Quantize:
		float, plain = n.Inputs[0], op.Block == 0 && (op.Precision == 0 || op.Precision == tensor.Float32)
	case *quant.Dequantize:
		plain = op.Block == 0
	}
	scale, zero := n.Inputs[1], n.Inputs[2]
	return plain && float.Type.DType == tensor.Float32 && scale.Type.DType == tensor.Float32 && scale.Const() != nil &&
		(zero == nil || zero.Const() != nil)
}

// gridOf returns the grid of a QuantizeLinear or a DequantizeLinear, which may be nil, if it has one.
func gridOf(n *graph.Node) (g grid, ok bool) {
	if !hasConstantScales(n) || !query.IsSingle(n.Inputs[1]) {
		return g, false
	}
	g = grid{dtype: n.Inputs[0].Type.DType, scale: float32s(n.Inputs[1])[0]}
	if n.OpType == "QuantizeLinear" {
		g.dtype = n.Outputs[0].Type.DType
	}
	if !quant.IsByte(g.dtype) || !isTame(g.scale) {
		return g, false
	}
	if zero := n.Inputs[2]; zero != nil {
		g.zero = int(ops.Ints(zero.Const())[0])
	}
	return g, true
}

func (g grid) zeroPoint(p *rewrite.Patch) *graph.Value {
	return p.Const(ops.Make(g.dtype, []int64{int64(g.zero)}))
}

// operands returns the scale and the zero point.
func (g grid) operands(p *rewrite.Patch) []*graph.Value {
	return []*graph.Value{p.Const(ops.Make(tensor.Float32, []float32{g.scale})), g.zeroPoint(p)}
}

// dequantized returns the bytes of which v is the dequantised form, or nil.
func dequantized(v *graph.Value) (*graph.Value, grid) {
	n := query.Producer(v, "DequantizeLinear")
	if g, ok := gridOf(n); ok && query.IsRanked(n.Inputs[0]) {
		return n.Inputs[0], g
	}
	return nil, grid{}
}

// bounds are what a Relu or a Clip keeps a value between.
type bounds struct{ low, high float32 }

var unbounded = bounds{float32(math.Inf(-1)), float32(math.Inf(1))}

// on returns the limits that do to quantised values what the bounds did before. Quantising keeps order.
func (b bounds) on(g grid) quant.Clamp {
	whole := quant.NoClamp.Within(g.dtype)
	if l := (quant.Clamp{Low: whole.Round(b.low/g.scale, g.zero), High: whole.Round(b.high/g.scale, g.zero)}); l != whole {
		return l
	}
	return quant.NoClamp
}

// clamped is an elementwise node as something that is then kept within bounds.
type clamped struct {
	bounds
	function region.Func    // region.Input if the node only clamps
	operands []*graph.Value // of the function
}

// asClamped returns n, which may be nil, as a clamped operand or a clamped function of operands.
func asClamped(n *graph.Node) (c clamped, ok bool) {
	if n == nil || len(n.Outputs) != 1 || FusibleProgram(n) == nil {
		return c, false
	}
	var j query.Joiner
	j.Add(n, FusibleProgram(n))
	program, err := j.Finish(n.Outputs[0])
	if err != nil || program.OutputType(0) != tensor.Float32 {
		return c, false
	}
	c.bounds = unbounded
	in := program.Instrs[program.Outputs[0]]
	for in.Func == region.Max || in.Func == region.Min {
		at := slices.IndexFunc(in.Operands(), func(r region.Ref) bool { return program.Instrs[r].Func == region.Const })
		if at < 0 {
			return c, false
		}
		if bound := float32(program.Instrs[in.Args[at]].Float); in.Func == region.Max {
			c.low = max(c.low, bound)
		} else {
			c.high = min(c.high, bound)
		}
		in = program.Instrs[in.Args[1-at]]
	}
	if c.function = in.Func; in.Func == region.Input {
		c.operands = append(c.operands, j.Operands[in.Index])
	}
	for _, r := range in.Operands() {
		if program.Instrs[r].Func != region.Input {
			return c, false
		}
		c.operands = append(c.operands, j.Operands[program.Instrs[r].Index])
	}
	keepsShape := !slices.ContainsFunc(c.operands, func(v *graph.Value) bool { return !query.SameShape(v.Type, n.Outputs[0].Type) })
	return c, c.low <= c.high && keepsShape // bounds that cross, or are NaN, depend on their order
}
