package device

import (
	"errors"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/region"
)

type (
	plainOp   struct{ ops.Kernel }
	lowerable struct {
		ops.Kernel
		bad bool
	}
	unknownOp   struct{ ops.Kernel }
	rewrittenOp struct{ ops.Kernel }
	pointOp     struct{ ops.Elementwise }
)

func named[Op any](name string) func(int, *graph.Node, Op) (*Kernel, error) {
	return func(int, *graph.Node, Op) (*Kernel, error) { return &Kernel{Name: name}, nil }
}

func TestARegistryCompilesOrSaysWhyNot(t *testing.T) {
	good, bad := &region.Program{}, &region.Program{}
	r := NewRegistry[int](Kind{
		Name: "test", Noun: "test kernel",
		CheckEpilogue: func(p *region.Program) error { return map[*region.Program]error{bad: Refuse("bad epilogue")}[p] },
		Rewrites:      func(op graph.Op) bool { return op == rewrittenOp{} },
	})
	defer delete(Tables, "test")
	Register(r, nil, named[plainOp]("plain"))
	Register(r, nil, named[ops.Elementwise]("elementwise"))
	RegisterLowered(r, func(_ int, _ *graph.Node, op lowerable) error {
		return map[bool]error{true: Refuse("bad form")}[op.bad]
	}, named[lowerable]("lowerable"))

	for _, c := range []struct {
		op           graph.Op
		name, reason string
	}{
		{op: plainOp{}, name: "plain"},
		{op: pointOp{}, name: "elementwise"},
		{op: lowerable{}, name: "lowerable"},
		{op: &compound.Lowered{Base: lowerable{}, Epilogue: good}, name: "lowerable"},
		{op: &compound.Lowered{Base: lowerable{}, Epilogue: bad}, reason: "bad epilogue"},
		{op: &compound.Lowered{Base: lowerable{bad: true}}, reason: "bad form"},
		{op: &compound.Lowered{Base: plainOp{}}, reason: "the Op kernel takes no epilogue or other layout"},
		{op: unknownOp{}, reason: "Op has no test kernel"},
	} {
		n := &graph.Node{OpType: "Op", Op: c.op}
		kernel, err := r.Compile(0, n)
		refusal, refused := errors.AsType[*Unsupported](err)
		if refused && refusal.Reason != c.reason || !refused && kernel.Name != c.name || r.Accepts(0)(n) == refused {
			t.Errorf("got %v, %v; want the kernel %q or the reason %q", kernel, err, c.name, c.reason)
		}
	}
	if has := Tables["test"]; !has(plainOp{}) || !has(pointOp{}) || !has(rewrittenOp{}) || has(unknownOp{}) {
		t.Error("the table differs from the registry")
	}
}
