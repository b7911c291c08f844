package onnx

import (
	"fmt"
	"testing"

	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/control"
	"github.com/kiln/kiln/tensor"
)

func TestANameMayBeDefinedTwiceWithOneValue(t *testing.T) {
	const initializer = `initializers {name: "k" data_type: 7 int64_data: 3}`
	constant := func(value int) string {
		return fmt.Sprintf(`nodes {op_type: "Constant" outputs: "k" attributes {name: "value_int" int: %d}}`, value)
	}
	for _, first := range []string{initializer, constant(3)} {
		g := mustRead(t, header+`graph {outputs {name: "k"} `+first+constant(3)+constant(3)+`}`, Options{})
		wantValue(t, ops.Must(ops.Interpret(ops.Env{Context: t.Context()}, g, nil))[0], tensor.Scalar[int64](3))
		_, err := Read(modelFile(t, header+`graph {`+first+constant(4)+`}`), Options{})
		wantError(t, err, `value "k" is defined twice`)
	}
}

func TestABodyMayListItsInitializersAsInputs(t *testing.T) {
	const body = `attributes {name: "body" graph {
		inputs {name: "i"} inputs {name: "go"} inputs {name: "sum"} inputs {name: "step"}
		initializers {name: "step" data_type: 7 int64_data: 10}
		nodes {op_type: "Add" inputs: ["sum", "step"] outputs: "next"}
		outputs {name: "go"} outputs {name: "next"} %s
	}}`
	for _, c := range []struct {
		operand, output string
		want            int64
	}{{"", "", 22}, {`inputs: "two"`, `outputs {name: "step"}`, 6}} { // one that is fed stays an input
		g := mustRead(t, header+`graph {outputs {name: "y"} initializers {name: "two" data_type: 7 int64_data: 2}
			nodes {op_type: "Loop" inputs: ["two", "", "two"] `+c.operand+` outputs: "y" `+fmt.Sprintf(body, c.output)+`}}`, Options{})
		ops.Must0(ops.InferGraph(g))
		wantValue(t, ops.Must(ops.Interpret(ops.Env{Context: t.Context()}, g, nil))[0], tensor.Scalar(c.want))
	}
}
