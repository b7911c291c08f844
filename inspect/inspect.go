// Package inspect gives a Go program the reports of `kiln inspect`: what a model is, what each pass
// did to it, and where its nodes run.
//
// The JSON form is for programs. The other forms are for people, and their wording may change.
package inspect

import (
	"encoding/json"
	"io"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/inspect"
)

// Report describes a model. It holds no weights, and is safe to use from any number of goroutines.
type Report struct {
	report *inspect.Report
}

// Load reports on the ONNX file at a path, as [kiln.Load] would load it with the same options.
// It does not run the model.
//
// FLOPs and memory are for the sizes that dims, which may be nil, gives to the inputs' dynamic
// dimensions. Any other is 1.
//
// Unsupported operators are not an error: the report lists them, and covers the file alone.
func Load(path string, dims map[string]int, options ...kiln.Option) (*Report, error) {
	cfg := engine.Configure(options)
	file, err := engine.ReadFile(path, cfg)
	if err != nil {
		return nil, err
	}
	report, model, err := inspect.Load(file, cfg, inspect.Sizing{Dims: dims})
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
	return &Report{report}, nil
}

// MarshalJSON returns the object that `kiln inspect --json` prints.
func (r *Report) MarshalJSON() ([]byte, error) { return json.Marshal(r.report) }

// WriteText writes the summary that `kiln inspect` prints.
func (r *Report) WriteText(w io.Writer) error { return r.report.WriteText(w) }

// WriteDiff writes what a pass changed in the graph's text. It fails if no such pass ran.
func (r *Report) WriteDiff(w io.Writer, pass string) error { return r.report.WriteDiff(w, pass) }

// WriteWhy follows a node, or the one that makes a value, through the passes to where it runs.
// It fails if nothing has that name.
func (r *Report) WriteWhy(w io.Writer, node string) error { return r.report.WriteWhy(w, node) }

// WritePlan writes the schedule, with kernels, layouts and buffers.
func (r *Report) WritePlan(w io.Writer) error { return r.report.WritePlan(w) }

// WriteDOT writes the graph as it runs, for Graphviz.
func (r *Report) WriteDOT(w io.Writer) error { return r.report.WriteDOT(w) }

// WriteHTML writes a page that draws the graph at every pass, and needs no other file or network.
func (r *Report) WriteHTML(w io.Writer) error { return r.report.WriteHTML(w) }
