package rewrite

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// Patch is one rewrite being put together. Nothing changes until Apply, so it can be abandoned.
type Patch struct {
	editor   *Editor
	rule     string
	matched  []*graph.Node
	added    []*graph.Node
	replaced []replacement
	required []requirement
	inlined  *graph.Graph
	err      error

	successions []succession
}

type replacement struct{ old, with *graph.Value }

// Patch starts a rewrite of some nodes, whose work the nodes that it adds take over.
// The new nodes go into the graph of the first one, and are named after it.
func (e *Editor) Patch(rule string, root *graph.Node, others ...*graph.Node) *Patch {
	p := &Patch{editor: e, rule: rule, matched: []*graph.Node{root}}
	p.Also(others...)
	return p
}

// Also counts more nodes among those that the patch rewrites. The root counts once.
func (p *Patch) Also(nodes ...*graph.Node) {
	for _, n := range nodes {
		if n != p.matched[0] {
			p.matched = append(p.matched, n)
		}
	}
}

func (p *Patch) name(suffix string) string {
	p.editor.names++
	return fmt.Sprintf("%s/%s.%d", originsOf(p.matched[0])[0], suffix, p.editor.names)
}

// Const returns a new constant.
func (p *Patch) Const(t *tensor.Tensor) *graph.Value {
	v := graph.Constant(p.name("const"), t)
	p.editor.charge(v.Type.Bytes())
	return v
}

// Ints returns a new constant list of int64.
func (p *Patch) Ints(values ...int) *graph.Value {
	return p.Const(ops.Make(tensor.Int64, Int64s(values), len(values)))
}

// Int64s converts a list to the type that attributes have.
func Int64s(values []int) []int64 {
	wide := make([]int64, len(values))
	for i, v := range values {
		wide[i] = int64(v)
	}
	return wide
}

// Op adds a node, written as for [ops.Builder.Op], and returns its first output. It is for operators whose form has not
// changed since opset 9, and keeps the model's opset so that the graph can be written out again.
func (p *Patch) Op(opType string, attrs graph.Attrs, inputs ...*graph.Value) *graph.Value {
	opset := ops.MaxOpset
	if root := p.matched[0]; root.Domain == "" {
		opset = max(root.Opset, 9)
	}
	return p.OpAt(opset, opType, attrs, inputs...)
}

// OpAt is Op at a given opset.
func (p *Patch) OpAt(opset int, opType string, attrs graph.Attrs, inputs ...*graph.Value) *graph.Value {
	n := &graph.Node{Opset: opset, Attrs: maps.Clone(attrs), Inputs: inputs}
	if n.Domain, n.OpType = ops.SplitKind(opType); n.Domain != "" {
		n.Opset = 1
	}
	n.Attrs.Normalize()
	return p.Add(n, 1)[0]
}

// Add gives a new node outputs, names it and resolves it unless that is done, and infers its types.
func (p *Patch) Add(n *graph.Node, outputs int) []*graph.Value {
	n.Outputs = make([]*graph.Value, outputs)
	for i := range n.Outputs {
		n.Outputs[i] = &graph.Value{}
	}
	return p.add(n)
}

// Copy adds a node like n, with its name, operator and stream, on other operands.
func (p *Patch) Copy(n *graph.Node, inputs ...*graph.Value) []*graph.Value {
	return p.add(p.like(n, n.Opset, n.Attrs, n.Op, inputs))
}

// Vary is Copy with other attributes, which are read at the given opset.
func (p *Patch) Vary(n *graph.Node, opset int, attrs graph.Attrs, inputs ...*graph.Value) []*graph.Value {
	return p.add(p.like(n, opset, attrs, nil, inputs))
}

func (p *Patch) like(n *graph.Node, opset int, attrs graph.Attrs, op graph.Op, inputs []*graph.Value) *graph.Node {
	outputs := make([]*graph.Value, len(n.Outputs))
	for i, v := range n.Outputs {
		if v != nil {
			outputs[i] = &graph.Value{}
		}
	}
	form := &graph.Node{
		Name: n.Name, Domain: n.Domain, OpType: n.OpType, Opset: opset, Attrs: attrs, Op: op,
		Inputs: inputs, Outputs: outputs, Stream: n.Stream,
	}
	p.bequeath(n, form)
	return form
}

func (p *Patch) add(n *graph.Node) []*graph.Value {
	n.Inputs = slices.Clone(n.Inputs)
	if n.Name == "" {
		n.Name = p.name(n.OpType)
	}
	if n.Stream == 0 {
		n.Stream = p.matched[0].Stream
	}
	for _, v := range n.Outputs {
		if v != nil {
			v.Name, v.Producer = p.name("out"), n
		}
	}
	if n.Op == nil {
		p.keep(ops.Resolve(n))
	}
	p.keep(ops.InferNode(n))
	if p.editor.admit != nil {
		p.keep(p.editor.admit(n))
	}
	p.added = append(p.added, n)
	return n.Outputs
}

func (p *Patch) keep(err error) {
	if p.err == nil {
		p.err = err
	}
}

// Replace makes the present readers of old, which may be an omitted output, read another value.
func (p *Patch) Replace(old, with *graph.Value) *Patch {
	if old == nil {
		return p
	}
	a, b := old.Type, with.Type
	if a.Kind == graph.TensorKind && b.Kind == graph.TensorKind &&
		(a.DType != b.DType || a.Ranked && b.Ranked && a.Shape.Differs(b.Shape)) {
		p.keep(fmt.Errorf("the result would be %s, not %s", b, a))
	}
	p.replaced = append(p.replaced, replacement{old, with})
	return p
}

// ReplaceAll is Replace for each output of n.
func (p *Patch) ReplaceAll(n *graph.Node, with []*graph.Value) *Patch {
	for i, old := range n.Outputs {
		if old != nil {
			p.Replace(old, with[i])
		}
	}
	return p
}

// Inline moves the nodes of a subgraph without inputs out of the patch's first node, and replaces
// the outputs of that node by the subgraph's.
func (p *Patch) Inline(sub *graph.Graph) *Patch {
	p.inlined = sub
	for i, old := range p.matched[0].Outputs {
		p.Replace(old, sub.Outputs[i].Value)
	}
	return p
}

// Apply makes the changes, removes the nodes that nothing reads any more, and records it all.
// If a new node is invalid it records a refusal instead. It reports whether the graph changed.
func (p *Patch) Apply() bool {
	e, root := p.editor, p.matched[0]
	if e.stopped() {
		return false
	}
	if p.err != nil {
		var partner *graph.Node
		if len(p.matched) == 2 {
			partner = p.matched[1]
		}
		e.RefusePair(p.rule, root, partner, "%v", p.err)
		return false
	}
	e.patches++
	e.unsettled = true
	entry := Rewrite{Number: e.patches, Pass: e.log.Name, Rule: p.rule}
	suspects, rewritten := slices.Clone(p.matched), p.rewritten()
	for _, r := range p.replaced {
		r.old.ReplaceUses(r.with)
		suspects = append(suspects, r.old.Producer)
	}
	for _, n := range p.added {
		root.Graph.Add(n)
	}
	p.addRequirements(root.Graph)
	if p.inlined != nil {
		moveNodes(p.inlined, root.Graph)
	}
	var removed []removal
	removed, entry.Before = sweep(suspects)
	fates := p.complete(rewritten, removed)
	p.handDown(fates)
	e.ledger.enter(p.added, fates)
	for _, r := range p.replaced {
		p.inherit(r)
	}
	for _, n := range p.added {
		entry.After = append(entry.After, describe(n))
	}
	e.log.Rewrites = append(e.log.Rewrites, entry)
	if e.watcher != nil {
		e.watcher.Rewrote(Edit{entry, p.added, fates})
	}
	return true
}

// ApplyIf is Apply if a device accepts one of the new nodes, and otherwise a refusal.
func (p *Patch) ApplyIf(accept func(*graph.Node) bool, candidate *graph.Node) bool {
	if p.err == nil && !accept(candidate) {
		p.err = errors.New("the device has no kernel for the result")
	}
	return p.Apply()
}

// inherit gives a new value the name of the one it replaces, and its symbols, which the types of
// the readers mention.
func (p *Patch) inherit(r replacement) {
	if !slices.Contains(p.added, r.with.Producer) {
		return
	}
	if r.old.Producer != nil && r.old.Producer.Graph == nil {
		r.with.Name = r.old.Name
	}
	if r.old.Type.Ranked && r.with.Type.Ranked {
		r.with.Type.Shape = r.old.Type.Shape
	}
}

func moveNodes(from, to *graph.Graph) {
	for _, n := range from.Nodes {
		if n.Graph != from {
			continue
		}
		n.Graph, to.Nodes = to, append(to.Nodes, n)
		for _, v := range n.Outputs {
			if v != nil {
				v.Graph = to
			}
		}
	}
}

// removal is a node that a patch left unread.
type removal struct {
	node     *graph.Node
	operand  *graph.Value  // its first, or nil
	enclosed []*graph.Node // the nodes of its subgraphs
}

// sweep removes the suspects that nothing reads, then those that only they read, and so on.
func sweep(suspects []*graph.Node) (removed []removal, records []NodeRecord) {
	for i := 0; i < len(suspects); i++ {
		n := suspects[i]
		if n == nil || n.Graph == nil || !IsDead(n) {
			continue
		}
		for _, v := range n.Reads() {
			suspects = append(suspects, v.Producer)
		}
		r := removal{node: n}
		if len(n.Inputs) > 0 {
			r.operand = n.Inputs[0]
		}
		for _, sub := range n.Subgraphs() {
			if sub.Owner == n {
				r.enclosed = slices.AppendSeq(r.enclosed, sub.AllNodes())
			}
		}
		removed, records = append(removed, r), append(records, describe(n))
		n.Remove()
		n.Inputs = nil // the graph lists the node until it is sorted, and that must not hold its weights
	}
	return removed, records
}

// IsDead reports whether n is a supported node of which no output is read, other than a check of shapes.
func IsDead(n *graph.Node) bool {
	return n.Op != nil && !ops.ChecksShapes(n) && !slices.ContainsFunc(n.Outputs, (*graph.Value).IsUsed)
}
