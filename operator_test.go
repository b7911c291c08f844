package kiln

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

type (
	inferFunc = func(map[string]any, []ValueInfo) ([]ValueInfo, error)
	runFunc   = func(context.Context, map[string]any, []tensor.Value) ([]tensor.Value, error)
)

func testOp(infer inferFunc, run runFunc) Option {
	return WithOperator(Operator{Domain: "test", Name: "Op", Infer: infer, Run: run})
}

func likeInputs(_ map[string]any, in []ValueInfo) ([]ValueInfo, error) { return in, nil }

func declares(out ...ValueInfo) inferFunc {
	return func(map[string]any, []ValueInfo) ([]ValueInfo, error) { return out, nil }
}

func returns(out ...tensor.Value) runFunc {
	return func(context.Context, map[string]any, []tensor.Value) ([]tensor.Value, error) { return out, nil }
}

var opBetweenNodes = file(input("x"), node("a = Neg x"), node("mine = test.Op a"), node("y = Abs mine"), output("y"))

func TestAnOperatorGetsItsAttributesAndInputs(t *testing.T) {
	data := file(input("x"), output("y"), output("z"), node("y _ z = test.Op _ x",
		`name: "i" int: 3`, `name: "f" float: 0.5`, `name: "s" text: "a"`, `name: "list" ints: [1, 2]`))
	check := func(attributes map[string]any) {
		if want := map[string]any{"i": int64(3), "f": float32(0.5), "s": "a", "list": []int64{1, 2}}; !reflect.DeepEqual(attributes, want) {
			t.Errorf("got attributes %v, want %v", attributes, want)
		}
	}
	m := load(t, data, testOp(func(attributes map[string]any, in []ValueInfo) ([]ValueInfo, error) {
		if check(attributes); !reflect.DeepEqual(in[0], ValueInfo{}) || in[1].Type != "float32[n]" {
			t.Errorf("got inputs %+v", in)
		}
		return []ValueInfo{in[1], {}, {}}, nil
	}, func(ctx context.Context, attributes map[string]any, in []tensor.Value) ([]tensor.Value, error) {
		if check(attributes); in[0] != nil || ctx != t.Context() {
			t.Errorf("got inputs %v and context %v", in, ctx)
		}
		return []tensor.Value{in[1], nil, tensor.Sequence{in[1]}}, nil
	}))
	x := list(1, 2)
	out := run(t, m, Values{"x": x})
	ops.Must0(x.Fill(0))
	wantValue(t, out["y"], list(1, 2))
	wantValue(t, out["z"], tensor.Sequence{list(1, 2)})
}

func TestDeclaredOutputsKeepLaterNodesOnTunedKernels(t *testing.T) {
	everyOther := ops.Must(list(-1, 0, -2, 0).Strided(0, []int{2}, []int{2}))
	for _, test := range []struct {
		infer inferFunc
		tuned bool
	}{{nil, false}, {declares(ValueInfo{}), false}, {declares(ValueInfo{DType: tensor.Float32}), true}, {likeInputs, true}} {
		for _, d := range []Device{nil, device.NewHandle(&mockdevice.Device{})} {
			m := load(t, opBetweenNodes, testOp(test.infer, returns(everyOther)), WithDevice(d))
			wantValue(t, run(t, m, Values{"x": list(5, 6)})["y"], list(1, 2))
			if last := m.engine.Plan.Report().Nodes[2]; (last.Fallback == "") != test.tuned {
				t.Errorf("got %+v, want tuned to be %t", last, test.tuned)
			}
		}
	}
}

func TestAnOperatorIsNeverFoldedMergedOrTakenForKilnsOwn(t *testing.T) {
	for _, op := range []Operator{{Domain: "test", Name: "Op"}, {Name: "Identity"}, {Name: "Dropout"}, {Name: "If"}, {Name: "Novel"}} {
		calls := float32(0)
		op.Infer = likeInputs
		op.Run = func(context.Context, map[string]any, []tensor.Value) ([]tensor.Value, error) {
			calls++
			return []tensor.Value{tensor.Scalar(calls)}, nil
		}
		call := " = " + op.Domain + "." + op.Name + " w"
		m := load(t, file(scalar("w", 1), node("a"+call), node("b"+call), node("y = Add a b"), output("y")), WithOperator(op))
		wantValue(t, run(t, m, nil)["y"], tensor.Scalar[float32](1+2))
		wantValue(t, run(t, m, nil)["y"], tensor.Scalar[float32](3+4))
	}
}

func TestAnOperatorRunsInsideABranchThatIsInlinedOrNot(t *testing.T) {
	branch := func(name, opType string) string {
		return `name: "` + name + `_branch" graph {` + node(name+" = "+opType+" x") + output(name) + "}"
	}
	data := file(input("x"), `initializers {name: "c" data_type: 9 int32_data: 1}`, output("y"),
		node("y = If c", branch("then", "test.Op"), branch("else", "Neg")))
	for _, option := range []Option{{}, WithoutOptimization()} {
		wantValue(t, run(t, load(t, data, option, testOp(likeInputs, returns(list(7)))), Values{"x": list(1)})["y"], list(7))
	}
}

func wantMine(t *testing.T, err error, text string) {
	t.Helper()
	if failed := wantError[*NodeError](t, err, text); failed.Op != "test.Op" || !slices.Equal(failed.Nodes, []string{"mine"}) {
		t.Errorf("%v names %s %q, want the node mine", err, failed.Op, failed.Nodes)
	}
}

func TestFaultsOfAnOperatorAtLoad(t *testing.T) {
	for text, option := range map[string]Option{
		"no Run function":      testOp(nil, nil),
		"panicked: oops":       testOp(func(map[string]any, []ValueInfo) ([]ValueInfo, error) { panic("oops") }, returns()),
		"not for me":           testOp(func(map[string]any, []ValueInfo) ([]ValueInfo, error) { return nil, errors.New("not for me") }, returns()),
		"has 1 outputs":        testOp(declares(), returns()),
		"unknown element type": testOp(declares(ValueInfo{DType: 99}), returns()),
		"shape [-2]":           testOp(declares(ValueInfo{DType: tensor.Float32, Shape: []Dim{{Size: -2}}}), returns()),
	} {
		_, err := LoadBytes(opBetweenNodes, option)
		wantMine(t, err, text)
	}
	_, err := LoadBytes(file(node("mine = test.Op", `name: "body" graph {}`), output("mine")), testOp(nil, returns()))
	wantMine(t, err, `attribute "body" is a graph`)
}

func TestFaultsOfAnOperatorInARun(t *testing.T) {
	pair, cause := declares(ValueInfo{DType: tensor.Float32, Shape: []Dim{{Size: 2}}}), errors.New("no luck")
	for text, function := range map[string]runFunc{
		"panicked: oops":      func(context.Context, map[string]any, []tensor.Value) ([]tensor.Value, error) { panic("oops") },
		"no luck":             func(context.Context, map[string]any, []tensor.Value) ([]tensor.Value, error) { return nil, cause },
		"returned 0":          returns(),
		"got <nil>":           returns(nil),
		"the tensor is nil":   returns((*tensor.Tensor)(nil)),
		"wrong element type":  returns(tensor.Scalar(true)),
		"wrong size":          returns(list(1, 2, 3)),
		"must be on the host": returns(new(mockdevice.Device).Tensor(list(1, 2))),
	} {
		_, err := load(t, opBetweenNodes, testOp(pair, function)).Run(t.Context(), Values{"x": list(1, 2)})
		if wantMine(t, err, text); errors.Is(err, cause) != (text == "no luck") {
			t.Errorf("%v does not wrap just what the operator returned", err)
		}
	}
}
