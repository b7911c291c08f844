// Package inspect does for a Go program what `kiln inspect`, `kiln optimize` and `kiln verify` do:
// it reports what a model is, what each pass did to it and where its nodes run, saves a simpler
// model, and finds the rewrite or kernel that makes a result wrong.
//
// [Load], [Report] with its fields and its JSON form, [Optimize], [Verify] and [ErrMismatch] are
// promised. The Write methods are for people, and their wording may change. The other names serve
// the command, and may change too.
package inspect

import (
	"slices"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/engine"
)

// Load reports on the ONNX file at a path, as [kiln.Load] would load it with the same options.
// It does not run the model.
//
// FLOPs and memory are for the sizes that dims, which may be nil, gives to the inputs' dynamic
// dimensions. Any other is 1. One without a name goes by its input and axis, as in "x:0".
//
// Unsupported operators are not an error: the report lists them, and covers the file alone.
func Load(path string, dims map[string]int, options ...kiln.Option) (*Report, error) {
	file, err := engine.ReadFile(path, engine.Configure(options))
	if err != nil {
		return nil, err
	}
	report, model, err := Compile(file, Sizing{Dims: dims}, options...)
	switch {
	case err == nil:
		err = model.Close()
	case report != nil && len(report.Unsupported) > 0:
		err = nil
	}
	if err != nil {
		return nil, engine.InFile(path, err)
	}
	report.Title = path
	return report, nil
}

// Sizing says which inputs a report's costs and buffers are for.
type Sizing struct {
	Values kiln.Values
	Dims   map[string]int // dynamic dimensions of the other inputs, which are otherwise 1
	Random []string       // those of Values that the user did not give
}

// Compile is [kiln.Compile] with a report. The caller closes the model. If the model does not
// compile, the report still covers its graph as given, unless the sizing is at fault.
func Compile(file *graph.Model, sizing Sizing, options ...kiln.Option) (*Report, *kiln.Model, error) {
	sizes, err := sizing.resolve(file.Graph)
	if err != nil {
		return nil, nil, err
	}
	r := describe(file, sizes)
	model, err := kiln.Compile(file, append(slices.Clip(options), kiln.WithWatcher(r.history))...)
	if err != nil {
		r.Error = err.Error()
		r.history.keepFile()
		return r, nil, err
	}
	g, plan := model.Graph(), model.Plan().Report()
	r.After = count(g, r.history.parameters)
	r.Passes = append(r.Passes, r.history.passes...)
	r.Copies = mapped(plan.Copies, func(c exec.Copy) Copy { return Copy(c) })
	r.addSchedule(plan.Nodes)
	r.trace()
	r.explainLoneNodes(plan.Nodes)
	r.history.ids = nil // the report keeps no node, and so no weight
	layouts, incomplete := model.Plan().Layouts(sizes.inputs)
	r.addLayouts(plan.Nodes, layouts, incomplete)
	r.addMemory()
	r.addFindings()
	return r, model, nil
}

// PassNames returns the name of each pass that a load with these options can run, in order.
func PassNames(options ...kiln.Option) ([]string, error) {
	cfg := engine.Configure(options)
	cfg.NoPlan, cfg.NoOptimize, cfg.Skip = true, false, nil
	empty, err := engine.Prepare(&graph.Model{Graph: &graph.Graph{}}, cfg)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, pass := range empty.Record.Passes {
		if !slices.Contains(names, pass.Name) {
			names = append(names, pass.Name)
		}
	}
	return names, nil
}
