// Package ops says what each operator means: its attributes, its shape rule and a plain reference
// kernel, side by side. The reference kernels fold constants, run whatever no device does, and are
// the oracle for every tuned kernel.
//
// An operator is a [graph.Op] that is also one of [Kernel], [Viewer], [Elementwise] or [Dynamic].
// Its operand list always has the full length that its [Def] allows, with omitted operands as the
// zero Type or a nil value.
// It states what else passes may rely on through optional interfaces: [Multiplier], [Random],
// [RowKeeper], [LayoutUser] and others. The operators live in subpackages, one for each family.
//
// Of all these, only [Edit] and the methods of [Builder] that docs/graph.md shows are promised.
package ops

import (
	"context"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/internal/num/philox"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// Kernel is an operator whose output shapes follow from its shape rule.
type Kernel interface {
	graph.Op
	// Eval fills the outputs, which arrive zeroed and shaped by Infer, one for each type that it
	// returned; those that the node omits are nil, apart from the first. All tensors are
	// contiguous. Eval never writes an input.
	Eval(env *Env, in, out []*tensor.Tensor) error
}

// Viewer is an operator whose outputs are strided views of its first operand. The executor makes
// an alias where the view is contiguous, and a copy where it is not. Other operands are never
// read as data, so a Viewer that has any is also a [ValueReader].
type Viewer interface {
	graph.Op
	// Views places each output in the first operand. It gets the known types that Infer accepted
	// and returned.
	Views(in, out []graph.Type) []View
}

// View places the elements of an output in a contiguous operand, counting in elements.
type View struct {
	Offset  int
	Strides []int // one for each axis of the output; nil if it is contiguous
}

// Elementwise is an operator that applies a program to its operands, broadcast together.
// Every output has the broadcast shape. Such operators are what fusion joins.
type Elementwise interface {
	graph.Op
	// Program returns the program for operands of these types, of which it reads only the element
	// types. It has one input for each operand that is present. A nil program without an error
	// means that these types need the operator's Eval, as strings do.
	Program(in []graph.Type) (*region.Program, error)
}

// Dynamic is an operator that makes its own outputs, because their shapes depend on data or they
// are not tensors. Its Infer gives what can be known at load, and is not called at run time.
// An operator that is also of another kind is Dynamic only for operands that are not tensors.
type Dynamic interface {
	graph.Op
	// Compute returns the outputs. Values are immutable, so an output may be or contain an input.
	Compute(env *Env, in []tensor.Value) ([]tensor.Value, error)
}

// ValueReader is an operator whose shape rule reads the contents of some operands. At load they
// may be unknown; when a plan is bound, Infer and the device's kernel find them in Type.Const.
type ValueReader interface {
	ValueInputs() []int
}

// ShapeReader marks an operator that reads no operand's contents, only its type. Given known
// shapes, its Infer returns the contents of every output.
type ShapeReader interface {
	ReadsOnlyShapes()
}

// Random is an operator that may draw random numbers. Such a node is never folded, merged or hoisted.
type Random interface {
	IsRandom(in []graph.Type) bool
}

// AnyRank is embedded by operators whose Infer accepts operands of unknown rank. Others are not
// asked, and their outputs are taken to have an unknown rank and the first operand's element type;
// so an operator with any other output type must embed it.
type AnyRank struct{}

func (AnyRank) acceptsAnyRank() {}

// Env is what a kernel knows of the run that it is part of.
type Env struct {
	Context context.Context
	Seed    uint64
	Nonce   uint64 // the run number, mixed with the iteration of each loop around the node
	Stream  uint64 // the running node's
	Graphs  GraphRunner
	Limits  *limit.Limits // nil for the defaults
}

// GraphRunner runs the subgraphs of the running node. The executor supplies it.
type GraphRunner interface {
	// RunGraph runs g on its inputs. Each iteration of a loop draws different random numbers.
	RunGraph(g *graph.Graph, iteration int, in []tensor.Value) ([]tensor.Value, error)
}

// Source returns the running node's random numbers. A seed of its own replaces the model's seed
// and the node's stream.
func (e *Env) Source(ownSeed *uint64) philox.Source {
	if ownSeed != nil {
		return philox.Source{Key: philox.Mix(*ownSeed, 0), Nonce: e.Nonce}
	}
	return philox.Source{Key: philox.Mix(e.Seed, e.Stream), Nonce: e.Nonce}
}

// IsRandom reports whether n, or a node in its subgraphs, may draw random numbers.
func IsRandom(n *graph.Node) bool {
	if op, ok := n.Op.(Random); ok && op.IsRandom(n.InputTypes()) {
		return true
	}
	for _, sub := range n.Subgraphs() {
		for _, inner := range sub.Nodes {
			if inner.Graph == sub && IsRandom(inner) {
				return true
			}
		}
	}
	return false
}

// ValueInputs returns the operands whose contents the shape rule of op reads.
func ValueInputs(op graph.Op) []int {
	if reader, ok := op.(ValueReader); ok {
		return reader.ValueInputs()
	}
	return nil
}

// IsStatic reports whether the outputs of op can be laid out before it runs.
func IsStatic(op graph.Op) bool {
	switch op.(type) {
	case Kernel, Viewer, Elementwise, ShapeReader:
		return true
	default:
		return false
	}
}

// ProgramOf returns the program of an elementwise node whose operand types are known, or nil.
func ProgramOf(n *graph.Node) *region.Program {
	op, ok := n.Op.(Elementwise)
	in := n.InputTypes()
	if !ok || !AllTensors(in) {
		return nil
	}
	program, _ := op.Program(in) // inference reports a type error where it counts
	return program
}

// MayDivideByZero reports whether an elementwise node can fail. Such a node keeps its place and its
// operands, so that the error comes for the same values, and names it.
func MayDivideByZero(n *graph.Node) bool {
	p := ProgramOf(n)
	return p != nil && slices.ContainsFunc(p.Divisors(), func(by region.Ref) bool {
		if p.Instrs[by].Func != region.Input {
			return true
		}
		divisor := n.Inputs[p.Instrs[by].Index].Const()
		return divisor == nil || slices.Contains(Ints(divisor), 0)
	})
}

// AllTensors reports whether the operands that are present are tensors.
func AllTensors(types []graph.Type) bool {
	for _, t := range types {
		if t.Present() && t.Kind != graph.TensorKind {
			return false
		}
	}
	return true
}
