package suite

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/tensor"
)

// slot is an input or output that a file can fill.
type slot struct {
	name     string
	declared graph.Type
	skipped  bool // by position, unless there is a file for every slot
}

// ReadInputs returns the inputs of a data set, matched by the name in each file, else by position.
// Positions pass over the inputs that have a default, unless every input has a file.
func ReadInputs(dataSet string, inputs []graph.Input) (map[string]tensor.Value, error) {
	slots := make([]slot, len(inputs))
	for i, in := range inputs {
		slots[i] = slot{in.Value.Name, in.Declared, in.Default != nil}
	}
	return readValues(dataSet, "input", slots)
}

func readOutputs(dataSet string, outputs []graph.Output) (map[string]tensor.Value, error) {
	slots := make([]slot, len(outputs))
	for i, out := range outputs {
		slots[i] = slot{name: out.Name, declared: out.Declared}
		if out.Declared.Kind == graph.Opaque {
			slots[i].declared = out.Value.Type
		}
	}
	return readValues(dataSet, "output", slots)
}

func readValues(dataSet, role string, slots []slot) (map[string]tensor.Value, error) {
	paths, err := numbered(dataSet, role+"_", ".pb")
	if err != nil {
		return nil, err
	}
	declared := map[string]graph.Type{}
	var positions []slot
	for _, s := range slots {
		if declared[s.name] = s.declared; !s.skipped || len(paths) == len(slots) {
			positions = append(positions, s)
		}
	}
	values := map[string]tensor.Value{}
	for _, path := range paths {
		name, v, err := readValue(path, declared, positions)
		if err == nil && values[name] != nil && len(declared) == len(slots) { // a graph may list an output twice
			err = fmt.Errorf("%s %q already has a file", role, name)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", filepath.Base(path), err)
		}
		values[name] = v
	}
	return values, nil
}

func readValue(path string, declared map[string]graph.Type, positions []slot) (string, tensor.Value, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", nil, err
	}
	if name, v := onnx.ReadNamedValue(data, declared); v != nil {
		return name, v, nil
	}
	at := numberOf(path)
	if at < 0 || at >= len(positions) {
		return "", nil, fmt.Errorf("the model has nothing of its name, and only %d positions", len(positions))
	}
	_, v, err := onnx.ReadValue(data, positions[at].declared)
	return positions[at].name, v, err
}
