package device

import (
	"maps"
	"reflect"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/region"
)

// Tables says, for each kind of device that the program links, whether it has a kernel for some
// form of an operator. [NewRegistry] fills it, so asking needs no hardware.
var Tables = map[string]func(graph.Op) bool{}

// Kind describes a kind of device to its [Registry].
type Kind struct {
	Name string // the key in Tables
	Noun string // what a refusal calls its kernels
	// CheckEpilogue refuses the programs that no kernel of the device can end with.
	CheckEpilogue func(*region.Program) error
	// Rewrites, if not nil, reports the operators that the device's passes turn into registered ones.
	Rewrites func(graph.Op) bool
}

// Registry has the kernels of a kind of device whose sessions are of type S. Kernel files fill it from init.
type Registry[S any] struct {
	kind    Kind
	entries map[reflect.Type]entry[S]
}

type entry[S any] struct {
	lowers  bool // the operator may be the Base of a compound.Lowered
	calls   bool // the node may be a call
	check   func(S, *graph.Node) error
	compile func(S, *graph.Node) (*Kernel, error)
}

// NewRegistry returns an empty registry, and lists it in [Tables].
func NewRegistry[S any](kind Kind) *Registry[S] {
	r := &Registry[S]{kind: kind, entries: map[reflect.Type]entry[S]{}}
	Tables[kind.Name] = func(op graph.Op) bool {
		_, found := r.entries[keyOf(op)]
		return found || kind.Rewrites != nil && kind.Rewrites(op)
	}
	return r
}

// Register adds the kernel of an operator, or with Op as [ops.Elementwise], of all of those.
//
// check refuses the nodes that compile cannot take, and nil accepts all. The passes ask it about
// many candidates, so it must be cheap, and pack or upload nothing. compile may still refuse.
func Register[S any, Op graph.Op](r *Registry[S], check func(S, *graph.Node, Op) error, compile func(S, *graph.Node, Op) (*Kernel, error)) {
	r.entries[reflect.TypeFor[Op]()] = newEntry(false, check, compile)
}

// RegisterLowered is [Register] for a kernel that also takes the operator as the Base of a
// [compound.Lowered]. It reads the layout and the epilogue with [compound.AsLowered].
func RegisterLowered[S any, Op graph.Op](r *Registry[S], check func(S, *graph.Node, Op) error, compile func(S, *graph.Node, Op) (*Kernel, error)) {
	r.entries[reflect.TypeFor[Op]()] = newEntry(true, check, compile)
}

// RegisterCall is [Register] for a kernel of the host that also takes nodes that are calls: see [IsCall].
// It is bound again whenever the shapes of its operands change, so its Bind should be cheap.
func RegisterCall[S any, Op graph.Op](r *Registry[S], check func(S, *graph.Node, Op) error, compile func(S, *graph.Node, Op) (*Kernel, error)) {
	e := newEntry(false, check, compile)
	e.calls = true
	r.entries[reflect.TypeFor[Op]()] = e
}

func newEntry[S any, Op graph.Op](lowers bool, check func(S, *graph.Node, Op) error, compile func(S, *graph.Node, Op) (*Kernel, error)) entry[S] {
	return entry[S]{
		lowers: lowers,
		check: func(s S, n *graph.Node) error {
			if check == nil {
				return nil
			}
			return check(s, n, baseOf(n).(Op))
		},
		compile: func(s S, n *graph.Node) (*Kernel, error) { return compile(s, n, baseOf(n).(Op)) },
	}
}

func baseOf(n *graph.Node) graph.Op {
	if lowered, ok := n.Op.(*compound.Lowered); ok {
		return lowered.Base
	}
	return n.Op
}

func keyOf(op graph.Op) reflect.Type {
	if _, ok := op.(ops.Elementwise); ok {
		return reflect.TypeFor[ops.Elementwise]()
	}
	return reflect.TypeOf(op)
}

// find returns the entry that takes n, or the reason why there is none.
func (r *Registry[S]) find(s S, n *graph.Node) (entry[S], error) {
	e, found := r.entries[keyOf(baseOf(n))]
	lowered, isLowered := n.Op.(*compound.Lowered)
	switch {
	case !found:
		return e, Refuse("%s has no %s", n.OpType, r.kind.Noun)
	case isLowered && !e.lowers:
		return e, Refuse("the %s kernel takes no epilogue or other layout", n.OpType)
	case isLowered && lowered.Epilogue != nil:
		if err := r.kind.CheckEpilogue(lowered.Epilogue); err != nil {
			return e, err
		}
	}
	return e, e.check(s, n)
}

// Operators returns the types that have been registered, so that a test can see that it tries them all.
func (r *Registry[S]) Operators() []reflect.Type { return slices.Collect(maps.Keys(r.entries)) }

// Accepts returns what the lowering passes ask about each node that they would make.
func (r *Registry[S]) Accepts(s S) func(*graph.Node) bool {
	return func(n *graph.Node) bool {
		_, err := r.find(s, n)
		return err == nil
	}
}

// Compile checks n and compiles it, as [Session] asks.
func (r *Registry[S]) Compile(s S, n *graph.Node) (*Kernel, error) {
	if IsCall(n) && !r.entries[keyOf(baseOf(n))].calls {
		return nil, Refuse("%s has no %s for such values", n.OpType, r.kind.Noun)
	}
	e, err := r.find(s, n)
	if err != nil {
		return nil, err
	}
	return e.compile(s, n)
}
