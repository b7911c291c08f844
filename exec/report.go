package exec

import (
	"time"

	"github.com/kiln/kiln/graph"
)

// The names of what runs a node, besides a device's own kernels.
const (
	ReferenceKernel = "reference"
	ViewKernel      = "view"  // an alias, or a strided copy
	ShapeKernel     = "shape" // evaluated once for each set of shapes
)

// Report says where everything runs.
type Report struct {
	Nodes    []*Placement // in the order they run, with a subgraph's after its node
	Copies   []Copy
	Segments int
}

// Placement says where and how one node runs.
type Placement struct {
	Node   string
	Op     string
	Source *graph.Node // in the graph as it runs
	Device string
	Kernel string
	// Fallback says why the node is not on the chosen device, or has no tuned kernel. It is empty
	// for a node that runs where it is meant to.
	Fallback string
	Note     string // the kernel's
}

// Copy is a value that moves between devices on each run, if inputs and outputs are on the host.
type Copy struct {
	Value    string
	From, To string
}

// Report returns the placement of every node, and the copies that follow from it.
func (p *Plan) Report() Report { return p.report }

// Observer is told of each Event as it ends. A run with an Observer waits for the device after every node.
type Observer func(Event)

// Event is the run of one node, with that of its subgraphs, or the binding of a segment to new shapes.
type Event struct {
	Node    *Placement // nil for a binding
	Start   time.Time
	Elapsed time.Duration

	launch *launch
	binder *binder
}
