// Package kiln runs ONNX models, in pure Go.
//
// [Load] reads a model, optimises it and plans how to run it. [Model.Run] then runs it, from any
// number of goroutines. Package tensor has the values that go in and come out, and package cuda
// has a [Device] for NVIDIA GPUs. The names that the manual in docs/ shows are promised.
package kiln

import (
	"context"
	"io/fs"
	"path"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/tensor"
)

// Values maps the names of a model's inputs or outputs to their values.
type Values map[string]tensor.Value

// Model is a loaded model. Its methods are safe to call from any number of goroutines.
type Model struct {
	engine *engine.Engine
}

// Load loads the ONNX file at a path, with any external data from the same folder.
// It reads everything, so changing the files afterwards changes nothing.
func Load(path string, options ...Option) (*Model, error) {
	return newModel(engine.Load(path, configure(options)))
}

// LoadBytes loads an ONNX model that has no external data. It does not keep data.
func LoadBytes(data []byte, options ...Option) (*Model, error) {
	return newModel(prepare(data, nil, options))
}

// LoadFS is [Load] from a file system, such as an embed.FS.
func LoadFS(files fs.FS, name string, options ...Option) (*Model, error) {
	data, err := fs.ReadFile(files, name)
	if err != nil {
		return nil, err
	}
	folder, err := fs.Sub(files, path.Dir(name))
	if err != nil {
		return nil, err
	}
	e, err := prepare(data, folder, options)
	return newModel(e, engine.InFile(name, err))
}

// Compile is [Load] for a model that a program has read, edited or built. It takes the model over:
// its graph changes, and its constants must not.
func Compile(model *graph.Model, options ...Option) (*Model, error) {
	return newModel(engine.Compile(model, configure(options)))
}

func prepare(data []byte, files fs.FS, options []Option) (*engine.Engine, error) {
	cfg := configure(options)
	model, err := engine.Read(data, files, cfg)
	if err != nil {
		return nil, err
	}
	return engine.Prepare(model, cfg)
}

func newModel(e *engine.Engine, err error) (*Model, error) {
	if err != nil {
		return nil, publish(err)
	}
	return &Model{e}, nil
}

// Run runs the model, and returns every output. It never changes its inputs. The outputs are on
// the host, belong to the caller, and share no memory with anything else.
//
// Cancelling ctx stops the run promptly, even within a long product or convolution.
func (m *Model) Run(ctx context.Context, inputs Values, options ...RunOption) (Values, error) {
	outputs := Values{}
	if err := m.RunInto(ctx, inputs, outputs, options...); err != nil {
		return nil, err
	}
	return outputs, nil
}

// RunInto is [Model.Run], but writes into the tensors that outputs holds, and adds only the missing
// outputs to it. Each tensor has the type and shape of its result, is on the host or the model's
// device, and shares no memory with an input or another output. After an error their contents are
// unspecified.
//
// Given the same shapes and outputs again, a model that runs on tuned kernels allocates nothing.
func (m *Model) RunInto(ctx context.Context, inputs, outputs Values, options ...RunOption) error {
	return publish(m.engine.Run(ctx, inputs, outputs, runOptions(options)))
}

// Close waits for the runs in progress, and frees the model's memory. Later runs return [ErrClosed].
// For a large model with a memory budget, it runs the garbage collector.
func (m *Model) Close() error { return m.engine.Close() }
