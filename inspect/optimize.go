package inspect

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/rewrite"
)

// maxRounds bounds the time on a model in which each round uncovers a little more.
const maxRounds = 8

// OptimizeOptions are the settings of [OptimizeWith].
type OptimizeOptions struct {
	Dims         map[string]int // sizes for dynamic dimensions of the inputs, by name
	Skip         []string       // passes to leave out
	ExternalData bool           // even if the model would fit in one file
	Limits       kiln.Limits
}

// Optimized says what [OptimizeWith] did. The counts include subgraphs.
type Optimized struct {
	NodesBefore int      `json:"nodes_before"`
	NodesAfter  int      `json:"nodes_after"`
	Files       []string `json:"files"`
	Unsupported []string `json:"unsupported"` // operators that Kiln lacks, and so left as they were
}

// WriteText prints the result for people.
func (r *Optimized) WriteText(w io.Writer) error {
	text := fmt.Sprintf("%d nodes -> %d, in %s\n", r.NodesBefore, r.NodesAfter, strings.Join(r.Files, " and "))
	if len(r.Unsupported) > 0 {
		text += fmt.Sprintf("Kiln lacks %q, and left those nodes and what follows from them as they were\n", r.Unsupported)
	}
	_, err := io.WriteString(w, text)
	return err
}

// Optimize saves a simpler form of an ONNX file as standard ONNX, as `kiln optimize` does. dims,
// which may be nil, fixes dynamic dimensions of the inputs by name.
//
// The weights of a model above 2 GiB go to a second file, named to + ".data". A failure leaves
// existing files as they were.
func Optimize(from, to string, dims map[string]int) error {
	_, err := OptimizeWith(from, to, OptimizeOptions{Dims: dims})
	return err
}

// OptimizeWith is [Optimize] with more settings, and says what it did.
func OptimizeWith(from, to string, opts OptimizeOptions) (*Optimized, error) {
	if err := engine.CheckPassNames(opts.Skip, passes.Standard()); err != nil {
		return nil, err
	}
	limits := limit.Limits(opts.Limits)
	if err := limits.Validate(); err != nil {
		return nil, err
	}
	notes := &onnx.Notes{}
	model, err := onnx.ReadFile(from, onnx.Options{Notes: notes, Limits: &limits})
	if err != nil {
		return nil, err
	}
	result := &Optimized{NodesBefore: len(slices.Collect(model.Graph.AllNodes()))}
	if err := simplify(model, opts); err != nil {
		return nil, engine.InFile(from, err)
	}
	result.Unsupported = append([]string{}, onnx.Unsupported(model.Graph)...)
	saved, err := onnx.WriteFile(to, model, onnx.WriteOptions{Notes: notes, External: opts.ExternalData})
	if err != nil {
		return nil, err
	}
	result.Files, result.NodesAfter = saved.Paths, saved.Nodes
	return result, nil
}

func simplify(model *graph.Model, opts OptimizeOptions) error {
	g := model.Graph
	if err := fixDims(g, opts.Dims); err != nil {
		return err
	}
	if err := ops.InferGraph(g); err != nil {
		return err
	}
	for range maxRounds {
		record, err := rewrite.Run(g, passes.Standard(), rewrite.Options{Skip: opts.Skip, Admit: standardAt(model.Opsets[""])})
		if err != nil {
			return err
		}
		if record.Patches() == 0 {
			break
		}
	}
	for i, out := range g.Outputs {
		g.Outputs[i].Declared = reconcile(out.Declared, out.Value.Type, len(opts.Dims) > 0)
	}
	return nil
}

// unchangedSince gives, for operators that passes make at opset 9 or later, the earlier opset from
// which they have that form.
var unchangedSince = map[string]int{"Transpose": 1, "Shape": 1, "Reshape": 5, "Add": 7, "Mul": 7}

// standardAt admits the nodes that a file of an opset can hold.
func standardAt(opset int) func(*graph.Node) error {
	return func(n *graph.Node) error {
		if since, listed := unchangedSince[n.OpType]; n.Domain == "" && (n.Opset == opset || listed && since <= opset) {
			return nil
		}
		return fmt.Errorf("opset %d has no %s of this form", opset, n.Kind())
	}
}

func fixDims(g *graph.Graph, sizes map[string]int) error {
	dynamic := map[string]bool{}
	for i, in := range g.Inputs {
		fixed := in.Declared
		fixed.Shape = slices.Clone(fixed.Shape)
		for axis, d := range fixed.Shape {
			if _, known := d.Int(); known {
				continue
			}
			dynamic[d.String()] = true
			if size, given := sizes[d.String()]; given {
				fixed.Shape[axis] = graph.Known(size)
			}
		}
		if in.Default != nil && fixed.Ranked && fixed.Shape.Differs(graph.TypeOf(in.Default).Shape) {
			return fmt.Errorf("input %q would be %s, but its default is %s", in.Value.Name, fixed, in.Default)
		}
		g.Inputs[i].Declared, in.Value.Type = fixed, fixed
	}
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		if !dynamic[name] {
			return fmt.Errorf("no input has a dimension %q: the dynamic ones are %q", name, slices.Sorted(maps.Keys(dynamic)))
		}
		if sizes[name] < 0 {
			return fmt.Errorf("dimension %q cannot be %d", name, sizes[name])
		}
	}
	return nil
}

// reconcile returns the type to declare for an output. It is the file's, unless that is stale: a
// checker that can infer more from the simpler graph would reject it. With sharpen, dynamic
// dimensions take the sizes that they are known to have.
func reconcile(declared, inferred graph.Type, sharpen bool) graph.Type {
	if inferred.Kind != graph.TensorKind || !inferred.Ranked {
		return declared
	}
	if !declared.Ranked || declared.Rank() != inferred.Rank() {
		declared, sharpen = graph.TensorOf(inferred.DType, graph.UnknownShape(inferred.Rank())), true
	}
	shape := slices.Clone(declared.Shape)
	for axis, d := range inferred.Shape {
		if _, known := d.Int(); known && sharpen || d.Differs(shape[axis]) {
			shape[axis] = d
		}
	}
	return graph.TensorOf(inferred.DType, shape)
}
