// Package exec runs graphs: it places nodes on devices, schedules them, lays out their memory and
// launches their kernels.
//
// A plan is a list of stages. A segment is a run of nodes on one device whose shapes all follow
// from the values that enter it; it is bound once for each set of those. A call is one node that
// makes its own outputs, such as If or NonZero. Values pass between stages in cells.
// None of its names is promised.
package exec

import (
	"errors"
	"sync"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/tensor"
)

// place is the memory that a value is in, or that a node works on.
type place uint8

const (
	onHost place = iota
	onRemote
	places
)

// Target is an open device.
type Target struct {
	Name    string
	Session device.Session
}

// Plan is a graph made ready to run. It never changes, and any number of goroutines may run it.
type Plan struct {
	targets  [places]Target // the remote one may be missing
	limits   *limit.Limits
	main     *program
	programs map[*graph.Graph]*program
	segments int
	calls    int
	cells    int
	weights  int
	report   Report
	pool     pool
}

// program is the schedule of one graph or subgraph.
type program struct {
	inputs  []int // cells
	outputs []source
	stages  []stage
}

// stage is a segment or a call.
type stage struct {
	segment *segment
	call    *call
	release []int // the cells that no later stage reads
}

const none = -1

// source is a constant, a cell, or with neither an omitted operand.
type source struct {
	constant *tensor.Tensor
	cell     int
	local    bool // of an output: its own graph computes it
}

// call is a node that runs on whole host values: with its reference kernel, if it has no other.
type call struct {
	step
	in      []source
	out     []int  // cells, or none
	id      int    // among the calls that have a kernel
	results []slot // of those, by output
}

type segment struct {
	id         int
	place      place
	slots      []slot
	entries    []int // the slots that come from cells
	exports    []int // the slots that go to cells
	steps      []step
	recordable bool
	grows      bool // an export has a growth
}

// slot is a value inside a segment.
type slot struct {
	name     string
	static   graph.Type // a constant's Const is kept only if binding reads it
	constant bool
	pointer  device.Pointer // of a constant that is read
	cell     int            // of an entry or an export, or none
	exported bool
	escapes  bool    // a call or the caller takes it, so it is best made as a tensor of its own
	valued   bool    // binding reads its contents
	read     bool    // a launch reads its contents
	growth   *growth // of an export that extends a cache
	readers  int     // the launches that read it
	waits    bool    // if it is a view, some reader may do without a copy
	home     *home
}

type stepKind uint8

const (
	kernelStep stepKind = iota
	viewStep
	shapeStep // shape arithmetic, evaluated when binding
)

type step struct {
	kind      stepKind
	node      *graph.Node
	placement *Placement
	kernel    *device.Kernel
	in, out   []int // slots, or none
	twin      int   // an earlier step that applies the same operator, or none
}

// New plans a sorted, typed graph. Nodes run on remote if it has a session and a kernel for them,
// and otherwise on host. The plan takes over the sessions, and closes them if it fails.
func New(g *graph.Graph, host, remote Target) (*Plan, error) {
	p := &Plan{targets: [places]Target{host, remote}, limits: g.Limits, programs: map[*graph.Graph]*program{}, pool: pool{mu: new(sync.Mutex)}}
	pl := &planner{
		Plan:      p,
		nodes:     map[*graph.Node]*nodePlan{},
		values:    map[*graph.Value]*valuePlan{},
		uploaded:  map[*tensor.Tensor]device.Pointer{},
		weighed:   map[weight]bool{},
		copyNoted: map[*graph.Value]bool{},
	}
	var err error
	if p.main, err = pl.plan(g); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	pl.findCaches(g)
	pl.weighRest(g)
	return p, nil
}

// Close waits for the runs in progress, and frees the plan's memory. Later runs return ErrClosed.
func (p *Plan) Close() error {
	first, err := p.pool.close()
	if !first {
		return nil
	}
	for _, target := range p.targets {
		if target.Session != nil {
			err = errors.Join(err, target.Session.Close())
		}
	}
	p.main, p.programs = nil, nil
	return err
}

func (p *Plan) remote() device.RemoteSession {
	session, _ := p.targets[onRemote].Session.(device.RemoteSession)
	return session
}
