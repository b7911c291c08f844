package exec

import (
	"errors"
	"slices"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// planner holds what is needed only while a Plan is made.
type planner struct {
	*Plan
	nodes     map[*graph.Node]*nodePlan
	values    map[*graph.Value]*valuePlan
	uploaded  map[*tensor.Tensor]device.Pointer
	weighed   map[weight]bool
	copyNoted map[*graph.Value]bool
}

type nodePlan struct {
	dynamic   bool
	derivable bool // its outputs follow from shapes and constants alone
	kind      stepKind
	place     place
	kernel    *device.Kernel
	placement *Placement
	stage     int
}

type valuePlan struct {
	live    bool
	valued  bool // a shape rule depends on it
	steers  bool // it is small, and the host will wait for it
	home    place
	cell    int
	crosses bool // it is read outside the stage that makes it
	escapes bool
}

func (pl *planner) value(v *graph.Value) *valuePlan {
	if pl.values[v] == nil {
		pl.values[v] = &valuePlan{cell: none}
	}
	return pl.values[v]
}

// producer returns the plan of the node that makes v at run time, or nil.
func (pl *planner) producer(v *graph.Value) *nodePlan {
	if v.Const() != nil {
		return nil
	}
	return pl.nodes[v.Producer]
}

// liveNodes returns the nodes that the outputs need and that are not constants, and any check of shapes.
func (pl *planner) liveNodes(g *graph.Graph) []*graph.Node {
	for _, out := range g.Outputs {
		pl.value(out.Value).live = true
	}
	var live []*graph.Node
	for _, n := range slices.Backward(g.Nodes) {
		if ops.ChecksShapes(n) || slices.ContainsFunc(n.Outputs, func(v *graph.Value) bool { return v != nil && v.Const() == nil && pl.value(v).live }) {
			live = append(live, n)
			for _, v := range n.Reads() {
				pl.value(v).live = true
			}
		}
	}
	slices.Reverse(live)
	return live
}

// every reports whether a test holds for all the values that are present.
func every(values []*graph.Value, test func(*graph.Value) bool) bool {
	return !slices.ContainsFunc(values, func(v *graph.Value) bool { return v != nil && !test(v) })
}

func isSmall(v *graph.Value) bool { return v.Type.IsSmall() }

func readsOnlyShapes(n *graph.Node) bool {
	_, ok := n.Op.(ops.ShapeReader)
	return ok
}

// classify finds the dynamic nodes, and the values that binding or the host depends on.
func (pl *planner) classify(g *graph.Graph, nodes []*graph.Node) {
	for _, n := range nodes {
		np := &nodePlan{dynamic: device.IsCall(n)}
		np.derivable = !np.dynamic && !ops.IsRandom(n) && (readsOnlyShapes(n) || every(n.Inputs, func(v *graph.Value) bool {
			return v.Const() != nil || v.Graph == g && pl.producer(v) != nil && pl.producer(v).derivable
		}))
		pl.nodes[n] = np
	}
	for _, out := range g.Outputs {
		pl.value(out.Value).steers = g.Owner != nil && isSmall(out.Value)
	}
	for _, n := range slices.Backward(nodes) {
		if readsOnlyShapes(n) {
			continue
		}
		np, valueInputs := pl.nodes[n], ops.ValueInputs(n.Op)
		valued, steers := np.derivable && pl.isValued(n), np.dynamic || pl.steers(n)
		for i, v := range n.Inputs {
			if v != nil {
				vp := pl.value(v)
				vp.valued = vp.valued || valued || !np.dynamic && slices.Contains(valueInputs, i)
				vp.steers = vp.steers || vp.valued || steers && isSmall(v)
			}
		}
	}
}

func (pl *planner) isValued(n *graph.Node) bool {
	return !every(n.Outputs, func(v *graph.Value) bool { return !pl.value(v).valued })
}

func (pl *planner) steers(n *graph.Node) bool {
	return !every(n.Outputs, func(v *graph.Value) bool { return !pl.value(v).steers })
}

// isShapeArithmetic reports whether n is evaluated when binding. Its operands are already placed.
func (pl *planner) isShapeArithmetic(n *graph.Node) bool {
	return pl.nodes[n].derivable && (readsOnlyShapes(n) || pl.isValued(n) ||
		every(n.Outputs, isSmall) && every(n.Inputs, func(v *graph.Value) bool {
			return v.Const() != nil || pl.producer(v).kind == shapeStep
		}))
}

// staysOnHost reports whether n is a little arithmetic on host values that the host then needs.
func (pl *planner) staysOnHost(n *graph.Node) bool {
	return pl.steers(n) && every(n.Inputs, func(v *graph.Value) bool { return isSmall(v) && pl.value(v).home == onHost })
}

// placeNode chooses the device and the kernel of a node.
func (pl *planner) placeNode(n *graph.Node) error {
	np := pl.nodes[n]
	np.placement = &Placement{Node: n.Name, Op: n.Kind(), Source: n}
	wantRemote := pl.remote() != nil && !pl.staysOnHost(n)
	switch _, isView := n.Op.(ops.Viewer); {
	case np.dynamic:
		if err := pl.compileCall(n, np); err != nil {
			return ops.Blame(n, n.InputTypes(), err)
		}
	case pl.isShapeArithmetic(n):
		np.kind, np.placement.Kernel = shapeStep, ShapeKernel
	case isView:
		np.kind, np.placement.Kernel = viewStep, ViewKernel
		from := pl.producer(n.Inputs[0])
		if madeOnHost := from != nil && from.kind != shapeStep && from.place == onHost; wantRemote && !madeOnHost {
			np.place = onRemote
		}
	default:
		if err := pl.compile(n, np, wantRemote); err != nil {
			return ops.Blame(n, n.InputTypes(), err)
		}
		np.placement.Kernel, np.placement.Note = np.kernel.Name, np.kernel.Note
	}
	np.placement.Device = pl.targets[np.place].Name
	for _, v := range n.Outputs {
		if v != nil {
			pl.value(v).home = np.place
		}
	}
	return nil
}

// compileCall asks the host for a kernel, which reads only tensors.
func (pl *planner) compileCall(n *graph.Node, np *nodePlan) error {
	np.placement.Kernel = ReferenceKernel
	if n.Subgraphs() != nil {
		return nil
	}
	np.placement.Fallback = "its results cannot be laid out before it runs"
	if !ops.AllTensors(n.InputTypes()) {
		return nil
	}
	kernel, err := pl.targets[onHost].Session.Compile(n)
	if _, refused := errors.AsType[*device.Unsupported](err); refused {
		return nil
	} else if err != nil {
		return err
	}
	np.kernel, np.placement.Kernel = kernel, kernel.Name
	if pl.remote() == nil {
		np.placement.Fallback = ""
	}
	return nil
}

func (pl *planner) compile(n *graph.Node, np *nodePlan, wantRemote bool) (err error) {
	if err := roomToPack(n); err != nil {
		return err
	}
	candidates := []place{onRemote, onHost}
	if !wantRemote {
		candidates = candidates[1:]
	}
	for _, np.place = range candidates {
		target := pl.targets[np.place]
		np.kernel, err = target.Session.Compile(n)
		var refusal *device.Unsupported
		if !errors.As(err, &refusal) {
			return err
		}
		if np.placement.Fallback != "" {
			np.placement.Fallback += "; "
		}
		np.placement.Fallback += target.Name + ": " + refusal.Reason
	}
	np.kernel = Reference(n)
	return nil
}
