// Package inspect reports what a model is, what the passes did to it, and where its nodes run.
package inspect

import (
	"cmp"
	"maps"
	"time"

	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// Report describes a model. Its JSON form is promised to users, and none of its lists is null.
type Report struct {
	Title       string            `json:"-"` // of the HTML page
	IRVersion   int               `json:"ir_version"`
	Opsets      map[string]int    `json:"opsets"`
	Producer    string            `json:"producer"`
	Metadata    map[string]string `json:"metadata"`
	Inputs      []Port            `json:"inputs"`
	Outputs     []Port            `json:"outputs"`
	Unsupported []string          `json:"unsupported"`
	Dims        map[string]int    `json:"dims"` // the sizes that costs and buffers are for
	Before      Census            `json:"before"`
	After       Census            `json:"after"`
	Passes      []Pass            `json:"passes"`
	Placement   []Step            `json:"placement"`
	Copies      []Copy            `json:"copies"`

	history          *history
	steps            map[int]int // the place in Placement of a node of the history
	loaded, profiled bool
}

// Port is an input or an output.
type Port struct {
	Name       string `json:"name"`
	Type       string `json:"type"`
	HasDefault bool   `json:"has_default,omitempty"`
}

// Census measures a graph and its subgraphs.
type Census struct {
	Nodes int            `json:"nodes"`
	Ops   map[string]int `json:"ops"`
	Parameters
	Cost
}

// Pass is one run of one pass.
type Pass struct {
	Name        string    `json:"name"`
	Summary     string    `json:"summary"`
	NodesBefore int       `json:"nodes_before"`
	NodesAfter  int       `json:"nodes_after"`
	Millis      float64   `json:"ms"`
	Rewrites    []Rewrite `json:"rewrites"`
	Refusals    []Refusal `json:"refusals"`
}

// Rewrite is one change to the graph.
type Rewrite struct {
	Rule   string `json:"rule"`
	Before []Node `json:"before"`
	After  []Node `json:"after"`
}

// Refusal is a rule that matched a node and declined.
type Refusal struct {
	Rule string `json:"rule"`
	Node
	Reason string `json:"reason"`
}

// Node identifies a node.
type Node struct {
	Name string `json:"node"`
	Op   string `json:"op"`
}

// Placement says where and how a node runs.
type Placement struct {
	Node
	Origins  []string `json:"origins,omitempty"`
	Device   string   `json:"device"`
	Kernel   string   `json:"kernel"`
	Fallback string   `json:"fallback,omitempty"`
}

// Copy is a value that moves between devices on each run.
type Copy struct {
	Value string `json:"value"`
	From  string `json:"from"`
	To    string `json:"to"`
}

// Sizing says which inputs a report's costs and buffers are for.
type Sizing struct {
	Values map[string]tensor.Value
	Dims   map[string]int // dynamic dimensions of the other inputs, which are otherwise 1
}

// Load prepares a model, which it takes over, and reports on it. The caller closes the engine.
// If the model does not load, the report still covers the file, unless the sizing is at fault.
func Load(model *graph.Model, cfg engine.Config, sizing Sizing) (*Report, *engine.Engine, error) {
	g := model.Graph
	inputs, dims, err := sizing.types(g)
	if err != nil {
		return nil, nil, err
	}
	r := describe(model, inputs, dims)
	cfg.Watcher = r.history
	loaded, err := engine.Prepare(model, cfg)
	if err != nil {
		r.history.keepFile()
		return r, nil, err
	}
	plan := loaded.Plan.Report()
	r.After = count(g, r.history.parameters)
	r.Passes = mapped(loaded.Record.Passes, passOf)
	r.Copies = mapped(plan.Copies, func(c exec.Copy) Copy { return Copy(c) })
	r.addSchedule(g, plan.Nodes)
	r.history.ids, r.loaded = nil, true // the report keeps no node, and so no weight
	layouts, incomplete := loaded.Plan.Layouts(inputs)
	r.addLayouts(plan.Nodes, layouts, incomplete)
	return r, loaded, nil
}

// describe reports on a model that no pass has touched.
func describe(model *graph.Model, inputs []graph.Type, dims map[string]int) *Report {
	g := model.Graph
	invalid := ops.InferGraph(g)
	r := &Report{
		IRVersion:   model.IRVersion,
		Opsets:      map[string]int{},
		Producer:    joinWords(model.Producer, model.ProducerVersion),
		Metadata:    map[string]string{},
		Inputs:      mapped(g.Inputs, func(in graph.Input) Port { return Port{in.Value.Name, in.Declared.String(), in.Default != nil} }),
		Outputs:     mapped(g.Outputs, func(out graph.Output) Port { return Port{Name: out.Name, Type: out.Declared.String()} }),
		Unsupported: append([]string{}, onnx.Unsupported(g)...),
		Dims:        dims,
		Passes:      []Pass{},
		Placement:   []Step{},
		Copies:      []Copy{},
		history:     newHistory(g),
		steps:       map[int]int{},
	}
	for domain, version := range model.Opsets {
		r.Opsets[cmp.Or(domain, standardDomain)] = version
	}
	maps.Copy(r.Metadata, model.Properties)
	r.Before = count(g, r.history.parameters)
	if r.Before.Cost = costOf(nil, invalid); invalid == nil {
		r.Before.Cost = costOf(exec.PlainLayouts(g, inputs))
	}
	r.After = r.Before
	return r
}

const standardDomain = "ai.onnx"

func (r *Report) placements() []Placement {
	return mapped(r.Placement, func(s Step) Placement { return s.Placement })
}

// PlacementOf converts the executor's account of a node.
func PlacementOf(p *exec.Placement) Placement {
	return Placement{Node{p.Node, p.Op}, p.Origins, p.Device, p.Kernel, p.Fallback}
}

func passOf(pass rewrite.PassRecord) Pass {
	return Pass{
		Name:        pass.Name,
		Summary:     pass.Summary,
		NodesBefore: pass.NodesBefore,
		NodesAfter:  pass.NodesAfter,
		Millis:      milliseconds(pass.Duration),
		Rewrites: mapped(pass.Rewrites, func(r rewrite.Rewrite) Rewrite {
			return Rewrite{r.Rule, mapped(r.Before, nodeOf), mapped(r.After, nodeOf)}
		}),
		Refusals: mapped(pass.Refusals, func(r rewrite.Refusal) Refusal { return Refusal{r.Rule, nodeOf(r.Node), r.Reason} }),
	}
}

func nodeOf(n rewrite.NodeRecord) Node { return Node{n.Name, n.Kind} }

func count(g *graph.Graph, parameters Parameters) Census {
	census := Census{Ops: map[string]int{}, Parameters: parameters}
	for n := range g.AllNodes() {
		census.Nodes++
		census.Ops[n.Kind()]++
	}
	return census
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func mapped[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}
