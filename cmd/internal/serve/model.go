package serve

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/cmd/internal/serve/wire"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/batch"
)

// model is a loaded model under its name.
type model struct {
	name       string
	compiled   *kiln.Model
	outputs    []string
	parameters map[string]map[string]any // of the outputs that have any
	metadata   modelMetadata
	queue      *queue
	metrics    *modelMetrics
	buffered   atomic.Int64 // see Config.MaxBuffered
}

type modelMetadata struct {
	Name     string          `json:"name"`
	Versions []string        `json:"versions"`
	Platform string          `json:"platform"`
	Inputs   []wire.Metadata `json:"inputs"`
	Outputs  []wire.Metadata `json:"outputs"`
}

// Load adds a model that has been read, under a name that no other has. It refuses one that the
// protocol cannot carry, and batches only one that is proved to keep rows apart.
func (s *Server) Load(name string, file *graph.Model, options ...kiln.Option) (err error) {
	m, own := &model{name: name, parameters: unzipOutputs(file.Graph)}, s.config
	var obstacle error
	if own.Batch > 1 {
		obstacle = batch.Check(file.Graph) // before the passes change the graph
	}
	if m.compiled, err = kiln.Compile(file, options...); err != nil {
		return err
	}
	if err := m.describe(); err != nil {
		return errors.Join(err, m.compiled.Close())
	}
	if obstacle != nil {
		own.Batch = 1
		own.Log.Printf("%s: served without batching: %v", name, obstacle)
	} else if own.Batch > 1 {
		own.Log.Printf("%s: batches up to %d requests", name, own.Batch)
	}
	m.metrics = s.metrics.forModel(name)
	m.queue = newQueue(own, m.compiled.Graph(), m.run, m.metrics)
	s.models[name] = m
	return nil
}

func (m *model) run(ctx context.Context, in batch.Values) (batch.Values, error) {
	return m.compiled.Run(ctx, in)
}

func (m *model) describe() error {
	g := m.compiled.Graph()
	m.metadata = modelMetadata{m.name, []string{onlyVersion}, "onnx_onnxv1", []wire.Metadata{}, []wire.Metadata{}}
	for _, in := range g.Inputs {
		t := withoutOptional(in.Declared)
		datatype := wire.Datatype(t.DType)
		switch carried := t.Kind == graph.TensorKind && datatype != ""; {
		case !carried && in.Required():
			return fmt.Errorf("input %q is %s, which the protocol cannot carry", in.Value.Name, t)
		case carried && in.Default == nil:
			m.metadata.Inputs = append(m.metadata.Inputs, wire.Metadata{Name: in.Value.Name, Datatype: datatype, Shape: shapeOf(t)})
		}
	}
	for _, out := range g.Outputs {
		if slices.Contains(m.outputs, out.Name) {
			continue
		}
		about, err := describeOutput(out, m.parameters[out.Name])
		if err != nil {
			return err
		}
		m.outputs, m.metadata.Outputs = append(m.outputs, out.Name), append(m.metadata.Outputs, about)
	}
	return nil
}

func withoutOptional(t graph.Type) graph.Type {
	if t.Kind == graph.OptionalKind && t.Elem != nil {
		return *t.Elem
	}
	return t
}

// shapeOf gives -1 for a dynamic dimension. The protocol has no way to say that a rank is unknown.
func shapeOf(t graph.Type) []int {
	if !t.Ranked {
		return []int{-1}
	}
	shape := make([]int, t.Rank())
	for axis, d := range t.Shape {
		var fixed bool
		if shape[axis], fixed = d.Int(); !fixed {
			shape[axis] = -1
		}
	}
	return shape
}
