// Package inspect reports what a model is, what the passes did to it, and where its nodes run.
package inspect

import (
	"cmp"
	"time"

	"github.com/kiln/kiln/internal/exec"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/onnx"
	"github.com/kiln/kiln/internal/rewrite"
)

// Report describes a model. Its JSON form is promised to users, and none of its lists is null.
type Report struct {
	IRVersion   int            `json:"ir_version"`
	Opsets      map[string]int `json:"opsets"`
	Producer    string         `json:"producer"`
	Inputs      []Port         `json:"inputs"`
	Outputs     []Port         `json:"outputs"`
	Unsupported []string       `json:"unsupported"`
	Before      Census         `json:"before"`
	After       Census         `json:"after"`
	Passes      []Pass         `json:"passes"`
	Placement   []Placement    `json:"placement"`
	Copies      []Copy         `json:"copies"`
}

// Port is an input or an output.
type Port struct {
	Name       string `json:"name"`
	Type       string `json:"type"`
	HasDefault bool   `json:"has_default,omitempty"`
}

// Census counts the nodes of a graph and its subgraphs.
type Census struct {
	Nodes int            `json:"nodes"`
	Ops   map[string]int `json:"ops"`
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

// Describe reports on a model that no pass has touched.
func Describe(model *graph.Model) *Report {
	g := model.Graph
	r := &Report{
		IRVersion:   model.IRVersion,
		Opsets:      map[string]int{},
		Producer:    joinWords(model.Producer, model.ProducerVersion),
		Inputs:      mapped(g.Inputs, func(in graph.Input) Port { return Port{in.Value.Name, in.Declared.String(), in.Default != nil} }),
		Outputs:     mapped(g.Outputs, func(out graph.Output) Port { return Port{Name: out.Name, Type: out.Declared.String()} }),
		Unsupported: append([]string{}, onnx.Unsupported(g)...),
		Before:      count(g),
	}
	for domain, version := range model.Opsets {
		r.Opsets[cmp.Or(domain, standardDomain)] = version
	}
	r.AddLoaded(g, &rewrite.Record{}, exec.Report{})
	return r
}

const standardDomain = "ai.onnx"

// AddLoaded adds what loading made of the model: the final graph, the rewrites and the plan.
func (r *Report) AddLoaded(g *graph.Graph, record *rewrite.Record, plan exec.Report) {
	r.After = count(g)
	r.Passes = mapped(record.Passes, passOf)
	r.Placement = mapped(plan.Nodes, PlacementOf)
	r.Copies = mapped(plan.Copies, func(c exec.Copy) Copy { return Copy(c) })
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

func count(g *graph.Graph) Census {
	census := Census{Ops: map[string]int{}}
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
