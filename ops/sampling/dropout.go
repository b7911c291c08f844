package sampling

import (
	"cmp"
	"fmt"
	"math"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "Dropout", Since: 1, Inputs: ops.Range{Min: 1, Max: 3}, Outputs: ops.Range{Min: 1, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
		opkit.IgnoreConsumedInputs(a)
		op := &Dropout{Ratio: 0.5, NumericMask: a.Opset < 10, Training: a.Opset < 7 && !a.Bool("is_test", false)}
		if a.Opset < 12 {
			op.Ratio = a.Float("ratio", 0.5)
		} else if a.Has("seed") {
			op.Seed = new(uint64(ops.Attr[int64](a, "seed", 0)))
		}
		return op
	}})
}

// DropoutMode is what is certain about a Dropout.
type DropoutMode uint8

// The modes.
const (
	DropoutUndecided  DropoutMode = iota // training_mode is fed at run time
	DropoutEvaluation                    // the identity, with a mask that is all true
	DropoutTraining
)

// Dropout has three operands at every opset: the data, and optionally the ratio and training_mode.
//
// In training, element i is kept if Uniform(i) >= ratio. It is then multiplied by 1/(1-ratio), and
// otherwise by zero. The factor and the product are float64 for float64 data, and else float32.
type Dropout struct {
	ops.AnyRank
	Seed        *uint64
	Ratio       float64 // unless the operand is given
	Training    bool    // likewise
	NumericMask bool    // the mask has the data's type, as before opset 10
}

// ValueInputs implements ValueReader.
func (*Dropout) ValueInputs() []int { return []int{1, 2} }

// IsRandom implements Random.
func (op *Dropout) IsRandom(in []graph.Type) bool { return op.Mode(in) != DropoutEvaluation }

// dropoutOmits allows for exporters that give an empty tensor for an absent operand.
func dropoutOmits(t graph.Type) bool { return !t.Present() || t.Ranked && t.Shape.Size().Is(0) }

// Mode tells from the operands' types whether elements are dropped.
func (op *Dropout) Mode(in []graph.Type) DropoutMode {
	training := op.Training
	if !dropoutOmits(in[2]) {
		values, known := in[2].Ints()
		if !known || len(values) != 1 {
			return DropoutUndecided
		}
		training = values[0] != 0
	}
	if training {
		return DropoutTraining
	}
	return DropoutEvaluation
}

// ResolveRatio returns the share of elements that training drops, if it is known.
func (op *Dropout) ResolveRatio(in []graph.Type) (ratio float64, known bool) {
	switch t := in[1]; {
	case dropoutOmits(t):
		return op.Ratio, true
	case t.Const == nil || t.Const.Len() != 1 || !t.DType.IsFloat():
		return 0, false
	default:
		return ops.Floats(t.Const)[0], true
	}
}

// Infer implements graph.Op.
func (op *Dropout) Infer(in []graph.Type) ([]graph.Type, error) {
	err := cmp.Or(checkDropoutScalar("ratio", in[1], opkit.OnFloats), checkDropoutScalar("training_mode", in[2], opkit.OnBooleans))
	if err == nil && op.Mode(in) == DropoutTraining {
		if ratio, known := op.ResolveRatio(in); known && (ratio < 0 || ratio >= 1 || math.IsNaN(ratio)) {
			return nil, fmt.Errorf("the ratio is %v, want at least 0 and less than 1", ratio)
		}
		err = ops.SameFloat(in[0])
	}
	if op.NumericMask {
		return []graph.Type{in[0].Bare(), in[0].Bare()}, err
	}
	return []graph.Type{in[0].Bare(), in[0].As(tensor.Bool)}, err
}

func checkDropoutScalar(name string, t graph.Type, class opkit.ElementClass) error {
	if !dropoutOmits(t) && (!class.Has(t.DType) || t.Shape.Size().Differs(graph.Known(1))) {
		return fmt.Errorf("%s must be one %s value, got %s", name, class.Name, t)
	}
	return nil
}

// Eval implements Kernel.
func (op *Dropout) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	types := ops.TypesOfTensors(in)
	if op.Mode(types) == DropoutEvaluation {
		if out[1] != nil {
			ops.Must0(out[1].Fill(1))
		}
		return out[0].CopyFrom(in[0])
	}
	ratio, _ := op.ResolveRatio(types)
	source, kept := env.Source(op.Seed), make([]bool, in[0].Len())
	for i := range kept {
		kept[i] = source.Uniform(uint64(i)) >= ratio
	}
	if in[0].DType() == tensor.Float64 {
		ops.Store(out[0], scaleKept(ops.Floats(in[0]), kept, 1/(1-ratio)))
	} else {
		values := ops.Must(tensor.Data[float32](ops.Must(in[0].Convert(tensor.Float32))))
		ops.Store(out[0], scaleKept(values, kept, float32(1/(1-ratio))))
	}
	ops.Store(out[1], kept)
	return nil
}

// KeepsRowsApart implements ops.RowKeeper.
func (op *Dropout) KeepsRowsApart(r *ops.Rows) bool { return r.Only(0) && !op.IsRandom(r.In) }

func scaleKept[T float32 | float64](values []T, kept []bool, scale T) []T {
	for i, keep := range kept {
		if keep {
			values[i] *= scale
		} else {
			values[i] *= 0
		}
	}
	return values
}

// typesOfTensors returns the exact type of each operand, with nil as an omitted one.
