package ops

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
)

// Reconcile brings a model that a program has built or edited into the state of one just read: sorted,
// with each node's Op made from its present attributes, and its own name and random stream. The custom
// definitions come before Kiln's. It infers no types, and an operator that Kiln lacks is no error.
func Reconcile(model *graph.Model, custom []Def) error {
	if model == nil || model.Graph == nil {
		return errors.New("the model has no graph")
	}
	if model.Graph.Spent {
		return graph.ErrSpent
	}
	g := model.Graph
	if err := checkPorts(g); err != nil {
		return err
	}
	if err := g.Sort(); err != nil {
		return err
	}
	nodes := slices.Collect(g.AllNodes())
	distinguish(nodes)
	if err := g.Verify(); err != nil {
		return err
	}
	for _, n := range slices.Backward(nodes) { // an operator may look into its subgraphs
		n.Opset = cmp.Or(n.Opset, model.Opsets[n.Domain], 1)
		if err := resolveAgain(n, custom); err != nil {
			return err
		}
	}
	return nil
}

func checkPorts(g *graph.Graph) error {
	if len(g.Outputs) == 0 {
		return errors.New("the graph has no outputs")
	}
	names := map[string]bool{}
	for _, in := range g.Inputs {
		if names[in.Value.Name] {
			return fmt.Errorf("two inputs are named %q", in.Value.Name)
		}
		names[in.Value.Name] = true
		if in.Declared.Contradicts(in.Value.Type) || in.Declared.Loosens(in.Value.Type) {
			return fmt.Errorf("input %q is declared as %s, but its value is %s: change both", in.Value.Name, in.Declared, in.Value.Type)
		}
	}
	outputs := map[string]*graph.Value{}
	for _, out := range g.Outputs {
		if other := outputs[out.Name]; other != nil && other != out.Value {
			return fmt.Errorf("two outputs are named %q", out.Name)
		}
		outputs[out.Name] = out.Value
	}
	return nil
}

// distinguish renames and renumbers the nodes that share a name or a stream with an earlier one.
func distinguish(nodes []*graph.Node) {
	var last uint64
	given := map[string]bool{}
	for _, n := range nodes {
		last, given[n.Name] = max(last, n.Stream), true
	}
	names, streams := map[string]bool{"": true}, map[uint64]bool{0: true}
	for _, n := range nodes {
		if streams[n.Stream] {
			last++
			n.Stream = last
		}
		if base := cmp.Or(n.Name, n.OpType); names[n.Name] {
			for n.Name = fmt.Sprintf("%s_%d", base, n.Stream); given[n.Name] || names[n.Name]; {
				n.Name += "_"
			}
		}
		names[n.Name], streams[n.Stream] = true, true
	}
}

func resolveAgain(n *graph.Node, custom []Def) error {
	def, own := Choose(custom, n)
	known := own
	if !own {
		def, known = Lookup(n.Domain, n.OpType, n.Opset)
	}
	if n.Op, n.Custom = nil, own; !known {
		return nil
	}
	n.Attrs.Normalize()
	resolved := *n
	if err := def.Resolve(&resolved); err != nil {
		return err
	}
	n.Op, n.Outputs = resolved.Op, resolved.Outputs
	n.SetInputs(resolved.Inputs...)
	return nil
}

// Choose returns the newest of a user's definitions that applies to n, and of equals the last.
func Choose(custom []Def, n *graph.Node) (chosen Def, found bool) {
	for _, def := range custom {
		if graph.CanonicalDomain(def.Domain) == n.Domain && def.Name == n.OpType && def.Since <= n.Opset && def.Since >= chosen.Since {
			chosen, found = def, true
		}
	}
	return chosen, found
}
