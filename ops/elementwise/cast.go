package elementwise

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/num/minifloat"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(
		ops.Def{Name: "Cast", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			a.Require("to")
			// The types of that time by name, in the order of their codes from 1.
			names := strings.Fields("FLOAT UINT8 INT8 UINT16 INT16 INT32 INT64 STRING BOOL FLOAT16 DOUBLE UINT32 UINT64")
			return &Cast{To: tensor.DType(1 + slices.Index(names, a.Choice("to", names[0], names[1:]...)))}
		}},
		ops.Def{Name: "Cast", Since: 6, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			a.Require("to")
			op := readCast(a)
			op.To = opkit.DTypeAttr(a, "to", 0)
			return &op
		}},
		ops.Def{Name: "CastLike", Since: 15, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
			return &CastLike{Rules: readCast(a)}
		}},
	)
}

// Cast converts elements to another type. With only To set, it follows tensor.CopyFrom.
type Cast struct {
	ops.AnyRank
	To tensor.DType

	// These matter only where To is a float of 8 bits.
	Unsaturated bool
	Rounding    minifloat.Rounding // for E8M0
	InfIsNaN    bool               // for the FNUZ types, even when saturating, as before opset 24
}

func readCast(a *ops.Attrs) Cast {
	op := Cast{InfIsNaN: a.Opset < 24}
	if a.Opset >= 19 {
		op.Unsaturated = !a.Bool("saturate", true)
	}
	if a.Opset >= 24 {
		modes := map[string]minifloat.Rounding{"up": minifloat.Up, "down": minifloat.Down, "nearest": minifloat.Nearest}
		op.Rounding = modes[a.Choice("round_mode", "up", "down", "nearest")]
	}
	return op
}

var castFloat8Formats = map[tensor.DType]*minifloat.Format{
	tensor.Float8E4M3FN: &minifloat.E4M3FN, tensor.Float8E4M3FNUZ: &minifloat.E4M3FNUZ,
	tensor.Float8E5M2: &minifloat.E5M2, tensor.Float8E5M2FNUZ: &minifloat.E5M2FNUZ,
}

// encoder returns the conversion to a float of 8 bits, or nil if the usual rules apply.
func (op *Cast) encoder() func(float64) uint8 {
	infIsNaN := op.InfIsNaN && (op.To == tensor.Float8E4M3FNUZ || op.To == tensor.Float8E5M2FNUZ)
	switch format := castFloat8Formats[op.To]; {
	case op.To == tensor.Float8E8M0 && (op.Unsaturated || op.Rounding != minifloat.Up):
		return func(x float64) uint8 { return minifloat.EncodeE8M0(x, !op.Unsaturated, op.Rounding) }
	case format != nil && (op.Unsaturated || infIsNaN):
		return func(x float64) uint8 { return uint8(format.Encode(x, !op.Unsaturated && !math.IsInf(x, 0))) }
	default:
		return nil
	}
}

// Program implements Elementwise.
func (op *Cast) Program(in []graph.Type) (*region.Program, error) {
	from := in[0].DType
	for _, dtype := range []tensor.DType{from, op.To} {
		if !opkit.OnReals.Has(dtype) && dtype != tensor.String {
			return nil, fmt.Errorf("cannot cast %s to %s", from, op.To)
		}
	}
	if from == tensor.String || op.To == tensor.String || from != op.To && op.encoder() != nil {
		return nil, nil
	}
	var b region.Builder
	return b.Finish(b.Cast(b.Input(from), op.To))
}

// Infer implements graph.Op.
func (op *Cast) Infer(in []graph.Type) ([]graph.Type, error) {
	switch p, err := op.Program(in); {
	case err != nil:
		return nil, err
	case p == nil:
		return ops.Types(in[0].As(op.To))
	default:
		return ops.InferProgram(p, in)
	}
}

// Eval implements Kernel.
func (op *Cast) Eval(_ *ops.Env, in, out []*tensor.Tensor) (err error) {
	x, encode := in[0], op.encoder()
	if x.DType() == tensor.String && op.To != tensor.String {
		if x, err = parseNumbers(x, op.To.IsInteger()); err != nil {
			return err
		}
	}
	switch {
	case x.DType() != op.To && op.To == tensor.String:
		formatNumbers(ops.Must(tensor.Data[string](out[0])), x)
	case x.DType() != op.To && encode != nil:
		patterns := ops.Must(out[0].Bytes())
		for i, v := range ops.Floats(x) {
			patterns[i] = encode(v)
		}
	default:
		return out[0].CopyFrom(x)
	}
	return nil
}

// FloatRole implements ops.FloatUser.
func (*Cast) FloatRole([]graph.Type) ops.FloatRole { return ops.TypeBound }

// parseNumbers returns int64 if whole, so that large integers are exact, and otherwise float64.
func parseNumbers(t *tensor.Tensor, whole bool) (*tensor.Tensor, error) {
	floats, ints := make([]float64, t.Len()), make([]int64, t.Len())
	for i, text := range ops.Must(tensor.Data[string](t)) {
		trimmed := strings.TrimSpace(text)
		value, err := strconv.ParseFloat(trimmed, 64)
		if err != nil && !errors.Is(err, strconv.ErrRange) {
			return nil, fmt.Errorf("element %d, %q, is not a number", i, text)
		}
		if floats[i] = value; !whole {
			continue
		}
		if signed, err := strconv.ParseInt(trimmed, 10, 64); err == nil {
			ints[i] = signed
		} else if unsigned, err := strconv.ParseUint(trimmed, 10, 64); err == nil {
			ints[i] = int64(unsigned)
		} else {
			ints[i] = ops.Ints(tensor.Scalar(value))[0]
		}
	}
	if whole {
		return tensor.FromSlice(ints, t.Shape()...)
	}
	return tensor.FromSlice(floats, t.Shape()...)
}

// formatNumbers gives floats eight digits, as ONNX Runtime does.
func formatNumbers(texts []string, t *tensor.Tensor) {
	if !t.DType().IsFloat() {
		for i, v := range ops.Ints(t) {
			if texts[i] = strconv.FormatInt(v, 10); t.DType() == tensor.Uint64 {
				texts[i] = strconv.FormatUint(uint64(v), 10)
			}
		}
		return
	}
	for i, v := range ops.Floats(t) {
		if texts[i] = strconv.FormatFloat(v, 'g', 8, 64); math.IsInf(v, 0) {
			texts[i] = strings.ToUpper(strings.TrimPrefix(texts[i], "+"))
		}
	}
}

// CastLike casts its first operand to the element type of its second. It is not Elementwise,
// because the second operand does not shape the result; it equals a Cast of the first.
type CastLike struct {
	ops.AnyRank
	Rules Cast // without To
}

// Cast returns the Cast that does the same for a second operand of this type.
func (op *CastLike) Cast(to tensor.DType) *Cast {
	cast := op.Rules
	cast.To = to
	return &cast
}

// Infer implements graph.Op.
func (op *CastLike) Infer(in []graph.Type) ([]graph.Type, error) {
	return op.Cast(in[1].DType).Infer(in[:1])
}

// Eval implements Kernel.
func (op *CastLike) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	return op.Cast(in[1].DType()).Eval(env, in[:1], out)
}

// FloatRole implements ops.FloatUser.
func (*CastLike) FloatRole([]graph.Type) ops.FloatRole { return ops.TypeBound }
