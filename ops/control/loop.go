package control

import (
	"errors"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{
		Name: "Loop", Since: 1, Inputs: ops.Range{Min: 2, Max: ops.Variadic}, Outputs: ops.Range{Min: 1, Max: ops.Variadic},
		Build: func(a *ops.Attrs) graph.Op {
			l := loop{body: bodyOf(a), carried: a.Inputs - 2}
			l.stacked = max(a.Outputs-l.carried, 0)
			checkArity(a, l.body, a.Inputs, 1+max(a.Outputs, l.carried))
			return l
		},
	})
}

// loop takes a trip count, a condition and the carried values. Its body takes the iteration, the
// condition and the carried values, and returns the condition, the carried values and those to stack.
type loop struct {
	ops.AnyRank
	body    *graph.Graph
	carried int
	stacked int // those that the node has an output for
}

// counterShape returns the shape of the iteration number or the condition. Some exporters declare
// them as lists of one, and their bodies rely on that.
func (l loop) counterShape(input int) []int {
	if l.body.Inputs[input].Declared.Rank() == 1 {
		return []int{1}
	}
	return nil
}

func checkLoop(in []graph.Type) error {
	var errTrips error
	if in[0].Kind != graph.Opaque {
		_, errTrips = opkit.IntOperand("the trip count", in[0], 0)
	}
	return errors.Join(errTrips, CheckCondition(in[1]), checkPresent(in[2:]))
}

func (l loop) Infer(in []graph.Type) ([]graph.Type, error) {
	if err := checkLoop(in); err != nil {
		return nil, err
	}
	for i, dtype := range []tensor.DType{tensor.Int64, tensor.Bool} {
		l.body.Inputs[i].Value.Type = graph.TensorOf(dtype, graph.KnownShape(l.counterShape(i)...))
	}
	out := inferCarried(l.body, l.body.Inputs[2:], l.body.Outputs[1:], in[2:])
	trips := graph.Unknown()
	for _, output := range l.body.Outputs[1+l.carried:] {
		out = append(out, stackedType(output, 0, trips))
	}
	return out, nil
}

func (l loop) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	types := typesOf(in)
	if err := checkLoop(types); err != nil {
		return nil, err
	}
	trips, _ := ops.Must(opkit.IntOperand("the trip count", types[0], math.MaxInt)).Int()
	// Exporters write `for ... break` with no condition operand, so the body's counts even then.
	condition := in[1] == nil || isTrue(in[1])
	carried, scanned := slices.Clone(in[2:]), newCollected(l.stacked)
	for i := 0; i < trips && condition; i++ {
		counters := []tensor.Value{
			ops.Must(tensor.FromSlice([]int64{int64(i)}, l.counterShape(0)...)),
			ops.Must(tensor.FromSlice([]bool{condition}, l.counterShape(1)...)),
		}
		results, err := iterate(env, l.body, i, append(counters, carried...))
		if err != nil {
			return nil, err
		}
		if err := errors.Join(CheckCondition(graph.TypeOf(results[0])), checkCarried(carried, results[1:])); err != nil {
			return nil, err
		}
		condition = isTrue(results[0])
		copy(carried, results[1:])
		more := 0
		if in[0] != nil && condition && l.keepsCondition() {
			more = trips - i - 1
		}
		if err := scanned.add(env, results[1+l.carried:], more); err != nil {
			return nil, err
		}
	}
	out := carried
	for i, parts := range scanned.outputs {
		stacked, err := stack(l.body, l.body.Outputs[1+l.carried+i], parts, 0, types)
		if err != nil {
			return nil, err
		}
		out = append(out, stacked)
	}
	return out, nil
}

// keepsCondition reports whether a condition that is true after one iteration stays so.
func (l loop) keepsCondition() bool {
	next := l.body.Outputs[0].Value
	for next.Producer != nil && next.Producer.Kind() == "Identity" && !next.Producer.Custom {
		next = next.Producer.Inputs[0]
	}
	return next.Const() != nil || next == l.body.Inputs[1].Value
}

func isTrue(condition tensor.Value) bool { return ops.Must(tensor.Data[bool](condition))[0] }
