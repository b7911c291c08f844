package serve

import (
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/kiln/kiln/cmd/internal/serve/wire"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// unzipOutputs replaces each output that a ZipMap makes, a map for each row, by the table of scores
// that went into it. It returns the parameters that name those outputs' columns.
func unzipOutputs(g *graph.Graph) map[string]map[string]any {
	parameters := map[string]map[string]any{}
	for i, out := range g.Outputs {
		n := out.Value.Producer
		for n != nil && n.Kind() == "Identity" {
			n = n.Inputs[0].Producer
		}
		if n == nil || n.Kind() != "ai.onnx.ml.ZipMap" {
			continue
		}
		labels := n.Attrs["classlabels_int64s"]
		if names, _ := n.Attrs["classlabels_strings"].([]string); len(names) > 0 {
			labels = names
		}
		// A parameter cannot be a list, so it is the JSON text of one.
		parameters[out.Name] = map[string]any{"labels": string(ops.Must(json.Marshal(labels)))}
		g.SetOutput(i, n.Inputs[0])
		g.Outputs[i].Declared = graph.Type{}
	}
	return parameters
}

func describeOutput(out graph.Output, parameters map[string]any) (wire.Metadata, error) {
	whole := out.Value.Type
	if whole.Kind == graph.TensorKind && out.Declared.Kind == graph.TensorKind && out.Declared.Ranked {
		whole.Ranked, whole.Shape = true, out.Declared.Shape
	}
	if whole.Kind != graph.TensorKind {
		parameters = map[string]any{"onnx_type": whole.String()}
	}
	t := whole
	for t.Elem != nil {
		if t.Kind == graph.MapKind {
			t = graph.Unranked(t.Elem.DType)
		} else {
			t = *t.Elem
		}
	}
	datatype := wire.Datatype(carrier(t.DType))
	if datatype == "" {
		return wire.Metadata{}, fmt.Errorf("output %q is %s, which the protocol cannot carry", out.Name, whole)
	}
	return wire.Metadata{Name: out.Name, Datatype: datatype, Shape: shapeOf(t), Parameters: parameters}, nil
}

// carrier widens the numbers that the protocol has no datatype for, which changes no value.
func carrier(dtype tensor.DType) tensor.DType {
	switch {
	case wire.Datatype(dtype) != "":
		return dtype
	case dtype.IsFloat():
		return tensor.Float32
	case dtype.IsUnsigned():
		return tensor.Uint8
	case dtype.IsInteger():
		return tensor.Int8
	default:
		return dtype
	}
}

// appendTensors adds the tensors of a value, under the names that `kiln run -o` gives them.
func appendTensors(outputs []wire.Output, out wire.Output, v tensor.Value) (_ []wire.Output, err error) {
	appendPart := func(suffix string, part tensor.Value) {
		if err == nil {
			outputs, err = appendTensors(outputs, wire.Output{Name: out.Name + "/" + suffix, Binary: out.Binary}, part)
		}
	}
	switch v := v.(type) {
	case *tensor.Tensor:
		if out.Tensor = v; carrier(v.DType()) != v.DType() {
			out.Tensor, err = v.Convert(carrier(v.DType()))
		}
		outputs = append(outputs, out)
	case tensor.Sequence:
		for i, item := range v {
			appendPart(strconv.Itoa(i), item)
		}
	case tensor.Map:
		appendPart("keys", v.Keys)
		appendPart("values", v.Values)
	case tensor.Optional:
		return appendTensors(outputs, out, v.Value)
	}
	return outputs, err
}
