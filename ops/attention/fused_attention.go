package attention

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Domain: ops.KilnDomain, Name: "FusedAttention", Since: 1, Inputs: ops.Range{Min: 3, Max: 5}, Build: func(a *ops.Attrs) graph.Op {
		op := &FusedAttention{
			Q: buildAttentionOperand(a, "q"), K: buildAttentionOperand(a, "k"), V: buildAttentionOperand(a, "v"),
			OutPerm: buildAttentionPerm(a, "out_perm"), Scale: a.Float("scale", 1),
			ZeroMaskedRows: a.Bool("zero_masked_rows", false),
			Fill:           a.Float("fill", float32(math.Inf(-1))), ScoreType: tensor.DType(a.Int("score_type", 0)),
		}
		if !slices.Contains([]tensor.DType{0, tensor.Float16, tensor.BFloat16}, op.ScoreType) {
			a.Failf("attribute \"score_type\" is %s, want a float of 16 bits", op.ScoreType)
		}
		return op
	}})
}

// FusedAttention is softmax(Scale·Q·Kᵀ + mask)·V, for logical operands Q [B,H,Sq,D], K [B,H,Sk,D]
// and V [B,H,Sk,Dv] of one floating-point type. B and H broadcast. The mask is optional, has that type
// or float32, and broadcasts with the scores [B,H,Sq,Sk]: it may enlarge any of them, so one key may serve Sk values.
// A fifth operand, seen, is float32 and broadcasts likewise. Where it is 0, Fill replaces the scaled
// product, whatever that was, before the mask is added.
type FusedAttention struct {
	Q, K, V     AttentionOperand
	OutPerm     []int // transposes the logical result [B,H,Sq,Dv] into the stored one
	Scale, Fill float64
	ScoreType   tensor.DType // if set, the masked scores are rounded to it
	// ZeroMaskedRows is Where(IsNaN(p), 0, p) on the probabilities. So a row's are all 0 if its
	// scores are all -Inf, or if any is NaN or +Inf.
	ZeroMaskedRows bool
}

// AttentionOperand says where a logical operand lies in a stored tensor of rank 4.
type AttentionOperand struct {
	Perm  []int // transposes the stored tensor into [B,H,S,D]
	Heads []int // nil, or the first and the count of the part of H to use; one stored head serves any count from 0
	Group int   // if above 1, each of those heads stands for so many neighbours
	Part  []int // nil, or which to take of several such tensors that a leading fifth axis stacks
}

// IsPlain reports whether the operand has no Group or Part.
func (o AttentionOperand) IsPlain() bool { return o.Group <= 1 && o.Part == nil }

func buildAttentionPerm(a *ops.Attrs, name string) []int {
	perm, identity := a.Ints(name), []int{0, 1, 2, 3}
	if perm == nil {
		return identity
	}
	if !slices.Equal(slices.Sorted(slices.Values(perm)), identity) {
		a.Failf("attribute %q is %v, want a permutation of 4 axes", name, perm)
	}
	return perm
}

func buildAttentionOperand(a *ops.Attrs, name string) AttentionOperand {
	o := AttentionOperand{Perm: buildAttentionPerm(a, name+"_perm"), Heads: opkit.BoundedInts(a, name+"_heads", 0)}
	if o.Group = a.Int(name+"_group", 1); o.Group < 1 || o.Group > math.MaxInt32 {
		a.Failf("attribute %q is %d, want a number of heads", name+"_group", o.Group)
	}
	if o.Part = opkit.BoundedInts(a, name+"_part", 0); o.Part != nil && len(o.Part) != 1 {
		a.Failf("attribute %q is %v, want one index", name+"_part", o.Part)
	}
	if o.Heads != nil && len(o.Heads) != 2 {
		a.Failf("attribute %q is %v, want the first head and a count", name+"_heads", o.Heads)
	}
	return o
}

func (o AttentionOperand) logical(stored graph.Shape) (graph.Shape, error) {
	if len(stored) != 4+len(o.Part) {
		return nil, errors.New("operands Q, K and V must have rank 4")
	}
	if o.Part != nil && ops.IsNegative(stored[0].Plus(-o.Part[0]-1)) {
		return nil, fmt.Errorf("cannot take part %d of %s", o.Part[0], stored[0])
	}
	shape := ops.Permute(stored[len(o.Part):], o.Perm)
	if o.Heads != nil {
		if repeated := o.Heads[0] == 0 && shape[1].Is(1); !repeated && ops.IsNegative(shape[1].Plus(-o.Heads[0]-o.Heads[1])) {
			return nil, fmt.Errorf("cannot take %d heads from head %d of %s", o.Heads[1], o.Heads[0], shape[1])
		}
		shape[1] = graph.Known(o.Heads[1])
	}
	if o.Group > 1 {
		shape[1] = shape[1].Times(o.Group)
	}
	return shape, nil
}

// sizes returns B, H, Sq, Sk, D and Dv.
func (op *FusedAttention) sizes(in []graph.Type) (graph.Shape, error) {
	var logical [3]graph.Shape
	for i, operand := range []AttentionOperand{op.Q, op.K, op.V} {
		var err error
		if logical[i], err = operand.logical(in[i].Shape); err != nil {
			return nil, err
		}
	}
	q, k, v, one := logical[0], logical[1], logical[2], graph.Known(1)
	if err := opkit.CheckInner(q[3], k[3]); err != nil {
		return nil, err
	}
	scores, err := graph.Broadcast(
		graph.Shape{q[0], q[1], q[2], k[2]}, graph.Shape{k[0], k[1], one, one}, graph.Shape{v[0], v[1], one, one}, in[3].Shape, in[4].Shape)
	if err != nil {
		return nil, err
	}
	if len(scores) != 4 {
		return nil, errors.New("the mask must have rank 4 at most")
	}
	return append(scores, q[3], v[3]), opkit.CheckInner(scores[3], v[2])
}

// Infer implements graph.Op.
func (op *FusedAttention) Infer(in []graph.Type) ([]graph.Type, error) {
	alike := in[:4]
	if in[3].DType == tensor.Float32 {
		alike = in[:3]
	}
	if in[4].Present() && in[4].DType != tensor.Float32 {
		return nil, fmt.Errorf("the operand that hides scores is %s, want float32", in[4].DType)
	}
	if err := ops.SameFloat(alike...); err != nil {
		return nil, err
	}
	s, err := op.sizes(in)
	if err != nil {
		return nil, err
	}
	return ops.Types(graph.TensorOf(in[0].DType, ops.Permute(graph.Shape{s[0], s[1], s[2], s[5]}, op.OutPerm)))
}

// MultiplyAdds implements ops.Multiplier.
func (op *FusedAttention) MultiplyAdds(in, _ []graph.Type) float64 {
	s, _ := ops.Must(op.sizes(in)).Ints()
	return float64(ops.Product(s[:3])) * float64(s[3]) * float64(s[4]+s[5])
}

// AttentionLayout places a logical tensor of rank 4 in its stored one, counting in elements.
// An input's stride is 0 along every axis where its size is 1.
type AttentionLayout struct {
	Offset  int
	Strides [4]int
	Group   int // if above 1, so many neighbouring heads are one in memory
}

// AttentionGeometry is a FusedAttention of known shapes.
type AttentionGeometry struct {
	B, H, Sq, Sk, D, Dv int
	HasMask             bool

	Q          AttentionLayout // [B,H,Sq,D]
	K          AttentionLayout // [B,H,Sk,D]
	V          AttentionLayout // [B,H,Sk,Dv]
	Mask, Seen AttentionLayout // [B,H,Sq,Sk]
	Out        AttentionLayout // [B,H,Sq,Dv]
}

// Geometry lays out the operand types, of known shapes, that Infer accepted.
func (op *FusedAttention) Geometry(in []graph.Type) AttentionGeometry {
	s, _ := ops.Must(op.sizes(in)).Ints()
	g := AttentionGeometry{
		B: s[0], H: s[1], Sq: s[2], Sk: s[3], D: s[4], Dv: s[5], HasMask: in[3].Present(),
		Q: op.Q.layout(in[0].Shape), K: op.K.layout(in[1].Shape), V: op.V.layout(in[2].Shape),
	}
	for i, layout := range []*AttentionLayout{&g.Mask, &g.Seen} {
		shape, _ := in[3+i].Shape.Ints()
		layout.Strides = [4]int(ops.BroadcastStrides(shape, s[:4]))
	}
	for i, stride := range ops.DenseStrides(ops.Permute([]int{g.B, g.H, g.Sq, g.Dv}, op.OutPerm)) {
		g.Out.Strides[op.OutPerm[i]] = stride
	}
	return g
}

func (o AttentionOperand) layout(stored graph.Shape) AttentionLayout {
	dims, _ := stored.Ints()
	return o.Layout(dims, func(axis int) int { return ops.Product(dims[axis+1:]) })
}

// Layout places the operand in a stored tensor of a shape, with any strides. It allocates nothing.
func (o AttentionOperand) Layout(stored []int, stride func(axis int) int) AttentionLayout {
	l, lead := AttentionLayout{Group: o.Group}, len(o.Part)
	l.Offset = opkit.EntryOr(o.Part, 0, 0)*stride(0) + opkit.EntryOr(o.Heads, 0, 0)*stride(lead+o.Perm[1])
	for axis, from := range o.Perm {
		size := stored[lead+from]
		if axis == 1 {
			size = min(size, opkit.EntryOr(o.Heads, 1, size))
		}
		if size != 1 {
			l.Strides[axis] = stride(lead + from)
		}
	}
	return l
}

// matrix returns the view of one head of one batch.
func (l AttentionLayout) matrix(t *tensor.Tensor, b, h, rows, columns int) *tensor.Tensor {
	return ops.Must(t.Strided(l.Offset+b*l.Strides[0]+h/max(l.Group, 1)*l.Strides[1], []int{rows, columns}, l.Strides[2:]))
}

// Eval implements Kernel.
func (op *FusedAttention) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	g := op.Geometry(ops.TypesOfTensors(in))
	env.Need(16, g.Sq, g.Sk) // the scores and the mask
	for head := range g.B * g.H {
		b, h := head/g.H, head%g.H
		keys := ops.Must(g.K.matrix(in[1], b, h, g.Sk, g.D).Transpose(1, 0))
		scores := make([]float64, g.Sq*g.Sk)
		linalg.MultiplyAdd(env, scores, ops.Floats(g.Q.matrix(in[0], b, h, g.Sq, g.D)), ops.Floats(keys), g.Sq, g.Sk, g.D)
		for i := range scores {
			scores[i] *= op.Scale
		}
		if in[4] != nil {
			for i, seen := range ops.Floats(g.Seen.matrix(in[4], b, h, g.Sq, g.Sk)) {
				if seen == 0 {
					scores[i] = op.Fill
				}
			}
		}
		if g.HasMask {
			AddAttentionMask(scores, ops.Floats(g.Mask.matrix(in[3], b, h, g.Sq, g.Sk)), in[0].DType())
		}
		if op.ScoreType != 0 {
			scores = ops.Floats(ops.Make(op.ScoreType, scores, len(scores)))
		}
		AttentionSoftmax(scores, g.Sk)
		for i, p := range scores {
			if op.ZeroMaskedRows && math.IsNaN(p) {
				scores[i] = 0
			}
		}
		result := make([]float64, g.Sq*g.Dv)
		linalg.MultiplyAdd(env, result, scores, ops.Floats(g.V.matrix(in[2], b, h, g.Sk, g.Dv)), g.Sq, g.Dv, g.Sk)
		ops.Store(g.Out.matrix(out[0], b, h, g.Sq, g.Dv), result)
	}
	return nil
}

// Factors implements ops.HalfProduct.
func (*FusedAttention) Factors() int { return 3 }

// AddAttentionMask adds a mask to scores, rounding the sums to float32 unless the type is float64.
// Models rely on that: a mask of -1e9 swallows its score, so a row of them attends evenly.
func AddAttentionMask(scores, mask []float64, dtype tensor.DType) {
	for i, m := range mask {
		if scores[i] += m; dtype != tensor.Float64 {
			scores[i] = float64(float32(scores[i]))
		}
	}
}

// AttentionSoftmax turns rows of scores into probabilities in place.
func AttentionSoftmax(scores []float64, width int) {
	for row := range slices.Chunk(scores, max(width, 1)) {
		top, total := slices.Max(row), 0.0
		for i, score := range row {
			row[i] = math.Exp(score - top)
			total += row[i]
		}
		for i := range row {
			row[i] /= total
		}
	}
}
