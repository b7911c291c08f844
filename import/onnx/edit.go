package onnx

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/ops"
)

// Load reads the model at a path, to look at or to edit. Each value has the type that can be
// inferred for it. Operators that Kiln lacks, and nodes that reject their operands, are no error.
func Load(path string) (*graph.Model, error) {
	notes := &Notes{}
	model, err := ReadFile(path, Options{Notes: notes, Threads: pool.Threads(0)})
	if err != nil {
		return nil, err
	}
	model.Notes = notes
	for n := range model.Graph.AllNodes() {
		if n.Attrs == nil { // so that the caller can set one
			n.Attrs = graph.Attrs{}
		}
	}
	_ = ops.InferGraph(model.Graph) // the caller may have come to mend that
	return model, nil
}

// Save checks a model and writes it, replacing any file at the path only when the new one is whole.
// The weights of a model over 2 GiB go to the same path with ".data" added.
func Save(path string, model *graph.Model) error {
	if err := ops.Reconcile(model, nil); err != nil {
		return inFile(path, err)
	}
	if err := cmp.Or(checkOutputNames(model.Graph), ops.InferGraph(model.Graph)); err != nil {
		return inFile(path, err)
	}
	for i := range model.Graph.Outputs {
		out := &model.Graph.Outputs[i]
		if inferred := out.Value.Type; out.Declared.Kind <= graph.Opaque || out.Declared.Contradicts(inferred) {
			out.Declared = inferred.Bare()
		}
	}
	model.IRVersion = max(model.IRVersion, irVersionOf(model.Opsets[""]))
	notes, _ := model.Notes.(*Notes)
	_, err := WriteFile(path, model, WriteOptions{Notes: notes})
	return err
}

// checkOutputNames refuses what only a file cannot hold, since there a name is its value.
func checkOutputNames(g *graph.Graph) error {
	for _, out := range g.Outputs {
		if out.Name == "" {
			return errors.New("an output has no name")
		}
		for _, in := range g.Inputs {
			if in.Value.Name == out.Name && in.Value != out.Value {
				return fmt.Errorf("an input and another value, which is an output, are both named %q", out.Name)
			}
		}
	}
	return nil
}

// irVersionOf returns the version of the file format that came with an opset of ai.onnx.
func irVersionOf(opset int) int {
	firstOpsets := [...]int{4: 9, 5: 10, 6: 11, 7: 12, 8: 15, 9: 19, 10: 21, 11: 23, 12: 24, 13: 25, 14: 28}
	version := len(firstOpsets) - 1
	for firstOpsets[version] > opset {
		version--
	}
	return version
}
