package engine

import (
	"slices"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/hostmem"
	"github.com/kiln/kiln/ops"
)

// releasing is a session that lets go of each weight as soon as every node that reads it has
// packed it, so that the next weights can be packed into its memory.
type releasing struct {
	device.Session
	readers  map[*graph.Value]int
	recycler hostmem.Recycler
}

func releaseAsCompiled(session device.Session, g *graph.Graph) device.Session {
	r := &releasing{Session: session, readers: map[*graph.Value]int{}}
	countOutputs := func(g *graph.Graph) {
		for _, out := range g.Outputs {
			r.count(out.Value)
		}
	}
	countOutputs(g)
	for n := range g.AllNodes() {
		for _, v := range n.Inputs {
			r.count(v)
		}
		for _, sub := range n.Subgraphs() {
			countOutputs(sub)
		}
	}
	return r
}

func (r *releasing) count(v *graph.Value) {
	if v.Const() != nil && !v.Type.IsSmall() {
		r.readers[v]++
	}
}

func (r *releasing) Compile(n *graph.Node) (*device.Kernel, error) {
	kernel, err := r.Session.Compile(n)
	if err != nil {
		return nil, err
	}
	for _, operand := range kernel.Absorbed {
		if operand >= len(n.Inputs) || r.readers[n.Inputs[operand]] == 0 || readsValue(n, operand) {
			continue
		}
		v := n.Inputs[operand]
		if r.readers[v]--; r.readers[v] == 0 {
			delete(r.readers, v)
			size := v.Const().Len() * v.Type.DType.Size()
			v.Type.Const = v.Const().Released()
			r.recycler.Dropped(size)
		}
	}
	return kernel, nil
}

// PackedBytes implements device.Packer.
func (r *releasing) PackedBytes() int {
	if packer, ok := r.Session.(device.Packer); ok {
		return packer.PackedBytes()
	}
	return 0
}

func readsValue(n *graph.Node, operand int) bool {
	return slices.Contains(ops.ValueInputs(n.Op), operand)
}

// releaseWeights lets the collector have the constants that kernels packed or uploaded.
// The plan holds its own reference to each one that it still reads, so the graph owns none afterwards.
// Those must outlast the file.
func releaseWeights(g *graph.Graph) {
	settleOutputs := func(g *graph.Graph) {
		for _, out := range g.Outputs {
			out.Value.Const().Settle()
		}
	}
	settleOutputs(g)
	for n := range g.AllNodes() {
		for _, sub := range n.Subgraphs() {
			settleOutputs(sub)
		}
	}
	for n := range g.AllNodes() {
		for _, v := range n.Inputs {
			if v.Const().Settle(); v.Const() != nil && !v.Type.IsSmall() {
				v.Type.Const = v.Const().Released()
			}
		}
	}
}
