package lower

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/x448/float16"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/norm"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// HalfPrecision returns the pass that runs float32 products, convolutions and attention in float16,
// and stores as float16 the values that lead into them. Sums, softmax, the statistics of norms,
// masks and the graph's inputs and outputs stay float32. Run it last; accept is asked about each
// node that would result.
func HalfPrecision(accept func(*graph.Node) bool) rewrite.Pass {
	return rewrite.Pass{
		Name:     "half-precision",
		Summary:  "stores the weights and activations of products as float16",
		Required: true,
		Run: func(e *rewrite.Editor) error {
			h := &halver{Editor: e, accept: accept, wanted: map[*graph.Value]bool{}, halves: map[halfKey]*graph.Value{}}
			nodes := slices.Collect(e.Nodes())
			for _, n := range slices.Backward(nodes) {
				h.noteWanted(n)
			}
			for _, n := range nodes {
				h.convert(n)
			}
			return nil
		},
	}
}

// halver replaces a node by its float16 form and a Cast back to float32. Later nodes read past the
// Cast, which then remains only for readers that stay float32.
type halver struct {
	*rewrite.Editor
	accept func(*graph.Node) bool
	wanted map[*graph.Value]bool // a product reads it, perhaps after it has been moved around
	halves map[halfKey]*graph.Value
}

// halfKey is a float32 value, and the graph that has its float16 twin; nil for wherever it is itself.
type halfKey struct {
	value *graph.Value
	graph *graph.Graph
}

// factors returns how many leading operands of n are those of a product, which share one type.
func factors(n *graph.Node) int {
	if op, ok := compound.AsLowered(n).Base.(ops.HalfProduct); ok {
		return op.Factors()
	}
	return 0
}

// rearrangedOperands returns how many leading operands n only rearranges or averages.
func rearrangedOperands(n *graph.Node) int {
	op := n.Op
	if lowered, ok := op.(*compound.Lowered); ok {
		op = lowered.Base
	}
	count, _ := ops.Carries(op, len(n.Inputs))
	return count
}

func (h *halver) noteWanted(n *graph.Node) {
	count := factors(n)
	if slices.ContainsFunc(n.Outputs, h.storesHalf) {
		count = max(count, rearrangedOperands(n))
	}
	for _, v := range n.Inputs[:count] {
		h.wanted[v] = query.IsFloat32(v)
	}
}

// needsRange reports whether v must stay float32. Scores may have had a mask of the lowest float added.
func needsRange(v *graph.Value) bool { return v.IsOutput() || isScores(v, query.MaxChain) }

// isScores reports whether a Softmax reads v, perhaps through some views.
func isScores(v *graph.Value, depth int) bool {
	return v != nil && slices.ContainsFunc(v.Uses(), func(use graph.Use) bool {
		switch use.Node.Op.(type) {
		case *norm.Softmax:
			return true
		case ops.Viewer:
			return depth > 0 && slices.ContainsFunc(use.Node.Outputs, func(view *graph.Value) bool { return isScores(view, depth-1) })
		default:
			return false
		}
	})
}

func (h *halver) storesHalf(v *graph.Value) bool { return h.wanted[v] && !needsRange(v) }

func (h *halver) isHalf(v *graph.Value) bool {
	return h.halves[halfKey{value: v}] != nil && v.Const() == nil
}

// halving is the patch of one node.
type halving struct {
	*halver
	patch  *rewrite.Patch
	node   *graph.Node
	inputs []*graph.Value
	made   map[halfKey]*graph.Value
}

func (h *halver) convert(n *graph.Node) {
	c := &halving{h, h.Patch("to-float16", n), n, slices.Clone(n.Inputs), map[halfKey]*graph.Value{}}
	var results []*graph.Value
	_, isNorm := n.Op.(*norm.LayerNorm)
	_, readsShape := n.Op.(ops.ShapeReader)
	switch program := ops.ProgramOf(n); {
	case n.Graph == nil || len(n.Outputs) == 0 || n.Outputs[0] == nil:
	case factors(n) > 0 && query.IsFloat32(n.Inputs[0]):
		results = c.product()
	case rearrangedOperands(n) > 0 && slices.ContainsFunc(n.Inputs[:rearrangedOperands(n)], h.isHalf):
		results = c.mover()
	case readsShape && c.takeWhatIsHalf():
		results = c.patch.Copy(n, c.inputs...)
	case isNorm:
		results = c.norm()
	case program != nil:
		results = c.elementwise(program)
	}
	if results == nil {
		return
	}
	candidate := results[0].Producer
	for i, old := range n.Outputs {
		if old == nil {
			continue
		}
		result := results[i]
		if query.IsFloat32(old) && result.Type.DType == tensor.Float16 {
			result = c.cast(result, tensor.Float32)
			c.made[halfKey{value: result}] = results[i]
		}
		c.patch.Replace(old, result)
	}
	if c.patch.ApplyIf(func(n *graph.Node) bool { return needsNoKernel(n) || h.accept(n) }, candidate) {
		for key, v := range c.made {
			h.halves[key] = v
		}
	}
}

func needsNoKernel(n *graph.Node) bool {
	switch n.Op.(type) {
	case ops.Viewer, ops.ShapeReader:
		return true
	default:
		return false
	}
}

func (c *halving) cast(v *graph.Value, to tensor.DType) *graph.Value {
	return c.patch.OpAt(ops.MaxOpset, "Cast", graph.Attrs{"to": int64(to)}, v)
}

// takeHalf makes the node read the operands in a range as float16. It fails for a constant that overflows.
func (c *halving) takeHalf(from, to int) bool {
	for i, v := range c.inputs[from:to] {
		if !query.IsFloat32(v) {
			continue
		}
		anywhere, here := halfKey{value: v}, halfKey{v, c.node.Graph}
		switch {
		case c.halves[anywhere] != nil:
			v = c.halves[anywhere]
		case c.halves[here] != nil:
			v = c.halves[here]
		case c.made[here] != nil:
			v = c.made[here]
		case v.Const() == nil:
			v = c.cast(v, tensor.Float16)
			c.made[here] = v
		default:
			narrow := toHalf(v.Const())
			if narrow == nil {
				c.Refuse("to-float16", c.node, "%q is beyond the range of float16", v.Name)
				return false
			}
			v = c.patch.Const(narrow)
			c.made[anywhere] = v
		}
		c.inputs[from+i] = v
	}
	return true
}

// takeWhatIsHalf reads as float16 the operands that already are, and reports whether there were any.
func (c *halving) takeWhatIsHalf() (found bool) {
	for i, v := range c.inputs {
		if c.isHalf(v) {
			found = c.takeHalf(i, i+1)
		}
	}
	return found
}

func (c *halving) product() []*graph.Value {
	if !c.takeHalf(0, factors(c.node)) {
		return nil
	}
	lowered, out := compound.AsLowered(c.node), c.node.Outputs[0]
	if _, takes := lowered.Base.(ops.EpilogueTaker); !takes || lowered.Epilogue == nil && !needsRange(out) {
		return c.patch.Copy(c.node, c.inputs...)
	}
	c.takeWhatIsHalf()
	for i := lowered.BaseInputs; i < len(c.inputs); i++ {
		if c.inputs[i].Const() != nil && !needsRange(out) {
			c.takeHalf(i, i+1) // a bias of the product's own type costs it nothing
		}
	}
	if lowered.Epilogue == nil {
		var b region.Builder
		lowered.Epilogue = ops.Must(b.Finish(b.Input(tensor.Float32)))
	}
	operands := append([]*graph.Value{c.inputs[0]}, c.inputs[lowered.BaseInputs:]...)
	lowered.Epilogue = retyped(lowered.Epilogue, operands, []bool{query.IsFloat32(out) && !needsRange(out)})
	return c.patch.Add(lowered.Node(c.node, c.inputs), 1)
}

func (c *halving) mover() []*graph.Value {
	operands := c.inputs[:rearrangedOperands(c.node)]
	allHalf := !slices.ContainsFunc(operands, func(v *graph.Value) bool { return !c.isHalf(v) })
	if !allHalf && !c.storesHalf(c.node.Outputs[0]) || !c.takeHalf(0, len(operands)) {
		return nil
	}
	return c.patch.Copy(c.node, c.inputs...)
}

// norm relies on a LayerNorm's result having the type of its scale, whatever that of its data.
func (c *halving) norm() []*graph.Value {
	changed := c.isHalf(c.inputs[0]) && c.takeHalf(0, 1)
	if c.storesHalf(c.node.Outputs[0]) {
		changed = c.takeHalf(1, len(c.inputs))
	}
	if !changed {
		return nil
	}
	return c.patch.Copy(c.node, c.inputs...)
}

func (c *halving) elementwise(program *region.Program) []*graph.Value {
	narrow := make([]bool, len(program.Outputs))
	for i, v := range c.node.Outputs {
		narrow[i] = v != nil && c.storesHalf(v)
	}
	if !c.takeWhatIsHalf() && !slices.Contains(narrow, true) {
		return nil
	}
	operands := slices.DeleteFunc(c.inputs, func(v *graph.Value) bool { return v == nil })
	return c.patch.Add(&graph.Node{
		Name: c.node.Name, Domain: ops.KilnDomain, OpType: "Fused", Opset: 1,
		Attrs: graph.Attrs{"program": retyped(program, operands, narrow)}, Inputs: operands,
	}, len(narrow))
}

// retyped returns p for operands of these types, with the marked outputs as float16.
func retyped(p *region.Program, operands []*graph.Value, narrow []bool) *region.Program {
	var b region.Builder
	args := make([]region.Ref, len(operands))
	for i, v := range operands {
		args[i] = b.Cast(b.Input(v.Type.DType), p.Inputs[i])
	}
	outputs := b.Inline(p, args...)
	for i := range outputs {
		if narrow[i] {
			outputs[i] = b.Cast(outputs[i], tensor.Float16)
		}
	}
	return ops.Must(b.Finish(outputs...))
}

// toHalf converts weights on all cores, or returns nil if a finite one would overflow.
func toHalf(t *tensor.Tensor) *tensor.Tensor {
	wide := ops.Must(tensor.Data[float32](t))
	narrow := make([]float16.Float16, len(wide))
	share := max(len(wide)/runtime.GOMAXPROCS(0)+1, 1<<15)
	var overflows atomic.Bool
	var wg sync.WaitGroup
	for start := 0; start < len(wide); start += share {
		wg.Go(func() {
			for i := start; i < min(start+share, len(wide)); i++ {
				if narrow[i] = float16.Fromfloat32(wide[i]); narrow[i].IsInf(0) && narrow[i].Float32() != wide[i] {
					overflows.Store(true)
				}
			}
		})
	}
	if wg.Wait(); overflows.Load() {
		return nil
	}
	return ops.Must(tensor.FromSlice(narrow, t.Shape()...))
}
