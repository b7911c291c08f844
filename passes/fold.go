package passes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/control"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// Limits on what folding adds to a model, in bytes.
const (
	maxNodeGrowth = 4 << 20  // of a result over its operands
	maxPassGrowth = 64 << 20 // in all, beyond one more copy of the weights
)

// What a kernel may allocate while it folds. A node that needs more is left to the run.
const foldingRoom, roomPerOperandByte = 256 << 20, 32

// ConstantFolding is the pass that computes what does not depend on the inputs.
var ConstantFolding = rewrite.Pass{
	Name:    "constant-folding",
	Summary: "computes what does not depend on the inputs, and picks the branch of a constant If",
	Run: func(e *rewrite.Editor) error {
		f := &folder{editor: e}
		weights := rewrite.WeightBytes(e.Graph)
		f.allowance = min(maxPassGrowth+weights, max(float64(e.Graph.Limits.MaxMemory())-weights, 0))
		f.foldGraph(e.Graph)
		return nil
	},
}

type folder struct {
	editor    *rewrite.Editor
	allowance float64
	changed   bool
}

func (f *folder) foldGraph(g *graph.Graph) {
	for _, n := range g.Nodes {
		if n.Graph != g || n.Op == nil {
			continue
		}
		// New constants can tell more about every type that follows them.
		if f.changed && ops.InferNode(n) != nil {
			continue
		}
		if branch := takenBranch(n); branch != nil {
			f.foldGraph(branch)
			f.apply(f.editor.Patch("inline-branch", n).Inline(branch))
			continue
		}
		for _, sub := range n.Subgraphs() {
			f.foldGraph(sub)
		}
		if rewrite.Typed(n) && n.Subgraphs() == nil && !rewrite.IsDead(n) {
			f.foldNode(n)
		}
	}
}

func (f *folder) apply(p *rewrite.Patch) { f.changed = p.Apply() || f.changed }

func takenBranch(n *graph.Node) *graph.Graph {
	if op, ok := n.Op.(*control.If); ok {
		return op.Taken(n.Inputs[0].Type)
	}
	return nil
}

func (f *folder) foldNode(n *graph.Node) {
	rule, results := "known-contents", knownContents(n)
	if results == nil {
		if slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return v != nil && v.Const() == nil }) {
			return
		}
		var err error
		rule = "evaluate"
		if results, err = f.evaluate(n); err != nil {
			f.editor.Refuse(rule, n, "%v", err)
			return
		}
	}
	p := f.editor.Patch(rule, n)
	for i, v := range n.Outputs {
		if v.IsUsed() {
			p.Replace(v, graph.Constant(v.Name, results[i]))
		}
	}
	f.apply(p)
}

// knownContents returns the results of n if inference has found all that are read, or nil.
func knownContents(n *graph.Node) []*tensor.Tensor {
	results := make([]*tensor.Tensor, len(n.Outputs))
	for i, v := range n.Outputs {
		if !v.IsUsed() {
			continue
		}
		if results[i] = v.Type.Contents(); results[i] == nil {
			return nil
		}
	}
	if ops.IsRandom(n) || widensWeights(n) {
		return nil
	}
	return results
}

func (f *folder) evaluate(n *graph.Node) ([]*tensor.Tensor, error) {
	switch {
	case ops.IsRandom(n):
		return nil, errors.New("it draws random numbers")
	case widensWeights(n):
		return nil, errors.New("it would widen quantised or 16-bit weights")
	}
	growth, err := f.growth(n)
	if err != nil {
		return nil, err
	}
	if query.IsReshape(n) || n.Kind() == "Identity" {
		shape, _ := n.Outputs[0].Type.Shape.Ints()
		alias, err := n.Inputs[0].Const().Reshape(shape...)
		return []*tensor.Tensor{alias}, err
	}
	operands := make([]tensor.Value, len(n.Inputs))
	for i, v := range n.Inputs {
		if v != nil {
			operands[i] = v.Const()
		}
	}
	room := float64(foldingRoom)
	for _, v := range operands {
		room += roomPerOperandByte * ops.ValueBytes(v)
	}
	limits := limit.Limits{Memory: int(min(room, float64(n.Limits().MaxMemory())))}
	values, err := ops.Run(&ops.Env{Context: context.Background(), Limits: &limits}, n, operands)
	if err != nil {
		return nil, err
	}
	results := make([]*tensor.Tensor, len(values))
	for i, v := range values {
		results[i], _ = v.(*tensor.Tensor) // growth has seen that they are tensors
	}
	f.allowance -= growth
	return results, nil
}

// growth returns how many bytes folding n adds to the model, or why that is too many.
func (f *folder) growth(n *graph.Node) (float64, error) {
	var read, freed, made float64
	for i, v := range n.Inputs {
		if v == nil || slices.Contains(n.Inputs[:min(i, maxOperands)], v) {
			continue
		}
		size, _ := sizeOf(v.Type)
		if read += size; len(v.Uses()) == 1 {
			freed += size
		}
	}
	for _, v := range n.Outputs {
		if v == nil {
			continue
		}
		size, known := sizeOf(v.Type)
		if !known && (n.Kind() != "NonZero" || read > maxNodeGrowth/64) {
			return 0, errors.New("a result is not a tensor whose size is known beforehand")
		}
		made += size
	}
	if n.Kind() == "StringConcat" {
		return 0, errors.New("the length of its strings is not known beforehand")
	}
	if made-read > maxNodeGrowth || made-freed > f.allowance {
		return 0, fmt.Errorf("it would add %.1f MiB to the model", (made-freed)/(1<<20))
	}
	return made - freed, nil
}

// sizeOf returns the bytes of a tensor of known shape, as a float so that it cannot overflow.
func sizeOf(t graph.Type) (float64, bool) {
	dims, known := t.Shape.Ints()
	if !known || t.Kind != graph.TensorKind || !t.Ranked {
		return 0, false
	}
	size := float64(graph.ElementBytes(t.DType))
	for _, d := range dims {
		size *= float64(d)
	}
	return size, true
}

func widensWeights(n *graph.Node) bool {
	if n.OpType == "DequantizeLinear" {
		return true
	}
	if _, shapeOnly := n.Op.(ops.ShapeReader); shapeOnly {
		return false
	}
	return slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool {
		t := v.Const()
		return t != nil && t.Len() > 1 && t.DType().Bits() < 32 && (t.DType().IsFloat() || t.DType().IsInteger()) &&
			slices.ContainsFunc(n.Outputs, func(out *graph.Value) bool { return out != nil && out.Type.DType.Bits() > t.DType().Bits() })
	})
}
