package inspect

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"time"

	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/rewrite"
)

// Report describes a model. It holds no weights, and is safe to read from any number of goroutines.
// None of its lists or maps is nil.
type Report struct {
	// Title heads the HTML page. [Load] sets it to the path.
	Title string `json:"-"`
	// Error says why the model does not load, if it does not. The report then covers the file alone.
	Error string `json:"error,omitempty"`
	// Findings lists what slows the model, the worst first.
	Findings []Finding `json:"findings"`
	// IRVersion is the version of the file format.
	IRVersion int `json:"ir_version"`
	// Opsets has the version of each operator domain, with "ai.onnx" for the standard one.
	Opsets map[string]int `json:"opsets"`
	// Producer is the name and version of the program that wrote the file.
	Producer string `json:"producer"`
	// Metadata has the file's own keys and values.
	Metadata map[string]string `json:"metadata"`
	// Inputs and Outputs are as the file declares them, in its order.
	Inputs  []Port `json:"inputs"`
	Outputs []Port `json:"outputs"`
	// Unsupported lists the operators that Kiln does not have. If there are any, no pass has run
	// and no node is placed.
	Unsupported []string `json:"unsupported"`
	// Dims has the size of each dynamic dimension that FLOPs, memory and buffers are for.
	Dims map[string]int `json:"dims"`
	// AssumedDims names those of Dims that nobody gave, and that were taken to be 1.
	AssumedDims []string `json:"assumed_dims"`
	// Before measures the file's graph, and After the graph as it runs.
	Before Census `json:"before"`
	After  Census `json:"after"`
	// Passes says what each pass did, in the order that they ran. A pass may run more than once.
	Passes []Pass `json:"passes"`
	// Placement has each node that runs, in the order of the schedule.
	Placement []Step `json:"placement"`
	// Copies lists the values that move between devices.
	Copies []Copy `json:"copies"`
	// Provenance says what became of each node of the file. It is empty if the model does not load.
	Provenance []Fate `json:"provenance"`
	// Memory follows the memory in use over the schedule.
	Memory Memory `json:"memory"`

	history   *history
	steps     map[int]int // the place in Placement of a node of the history
	scheduled []int       // the node of the history at each place in Placement
	misses    []miss
	profiled  bool
}

// MarshalJSON returns the object that `kiln inspect --json` prints.
func (r *Report) MarshalJSON() ([]byte, error) {
	type fields Report // without this method
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false) // the caller's encoder does that, if it is set to
	err := encoder.Encode((*fields)(r))
	return bytes.TrimSpace(encoded.Bytes()), err
}

// Port is an input or an output.
type Port struct {
	Name       string `json:"name"`
	Type       string `json:"type"`                  // such as "float32[batch,3]"
	HasDefault bool   `json:"has_default,omitempty"` // a run may leave this input out
}

// Census measures a graph and its subgraphs.
type Census struct {
	Nodes int            `json:"nodes"`
	Ops   map[string]int `json:"ops"` // the number of nodes of each operator
	Parameters
	Cost
}

// Pass is one run of one pass.
type Pass struct {
	Name        string    `json:"name"`    // as kiln.WithoutPass takes it
	Summary     string    `json:"summary"` // what the pass is for
	NodesBefore int       `json:"nodes_before"`
	NodesAfter  int       `json:"nodes_after"`
	Millis      float64   `json:"ms"`       // how long it took
	Rewrites    []Rewrite `json:"rewrites"` // what it changed, in order
	Refusals    []Refusal `json:"refusals"` // what it left alone, and why
}

// Rewrite is one change to the graph.
type Rewrite struct {
	Rule   string `json:"rule"`
	Before []Node `json:"before"` // the nodes that it replaced
	After  []Node `json:"after"`  // the nodes that it added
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
	Op   string `json:"op"` // with its domain, unless that is ai.onnx
}

// Placement says where and how a node runs.
type Placement struct {
	Node
	Origins  []string `json:"origins,omitempty"`   // the file's nodes whose work it does
	AddedFor string   `json:"added_for,omitempty"` // the file's node that a pass added it for, if it has no origins
	Device   string   `json:"device"`              // such as "cpu"
	Kernel   string   `json:"kernel"`              // the device's name for the code that runs it
	Fallback string   `json:"fallback,omitempty"`  // why it is not on the chosen device's tuned kernel; empty if it is
	Note     string   `json:"note,omitempty"`      // a choice that the kernel's name does not explain
}

// Copy is a value that moves between devices on each run.
type Copy struct {
	Value string `json:"value"`
	From  string `json:"from"` // the device that has it
	To    string `json:"to"`   // the device that needs it
}

// describe reports on a model that no pass has touched.
func describe(model *graph.Model, sizes sizes) *Report {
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
		Dims:        sizes.dims,
		AssumedDims: sizes.assumed,
		Findings:    []Finding{},
		Provenance:  []Fate{},
		Memory:      Memory{LiveBytes: []int{}, Tensors: []LiveTensor{}},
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
		r.Before.Cost = costOf(exec.PlainLayouts(g, sizes.inputs))
	}
	r.After = r.Before
	return r
}

const standardDomain = "ai.onnx"

func (r *Report) placements() []Placement {
	return mapped(r.Placement, func(s Step) Placement { return s.Placement })
}

// placementOf converts the executor's account of a node.
func placementOf(p *exec.Placement) Placement {
	placement := Placement{Node: Node{p.Node, p.Op}, Device: p.Device, Kernel: p.Kernel, Fallback: p.Fallback, Note: p.Note}
	if origins := originsOf(p.Node, p.Source.Origins); p.Source.Auxiliary {
		placement.AddedFor = origins[0]
	} else {
		placement.Origins = origins
	}
	return placement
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
