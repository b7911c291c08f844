package sampling

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/num/philox"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	build := func(a *ops.Attrs, replacement bool) graph.Op {
		op := &Multinomial{
			Samples: a.Int("sample_size", 1), DType: opkit.DTypeAttr(a, "dtype", tensor.Int32),
			Seed: readFloatSeed(a), Replacement: replacement,
		}
		if op.DType != tensor.Int32 && op.DType != tensor.Int64 {
			a.Failf("dtype is %s, want int32 or int64", op.DType)
		}
		if op.Samples < 0 {
			a.Failf("sample_size is %d, want at least 0", op.Samples)
		}
		return op
	}
	ops.Register(
		ops.Def{Name: "Multinomial", Since: 7, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op { return build(a, true) }},
		ops.Def{Domain: ops.KilnDomain, Name: "Multinomial", Since: 1, Inputs: ops.Range{Min: 1, Max: 1}, Build: func(a *ops.Attrs) graph.Op {
			return build(a, a.Bool("replacement", true))
		}},
	)
}

// Multinomial draws class indices from each row of a matrix of logits.
//
// Every device must draw the same indices. So the kernel uses only integer sums and exactly rounded
// float64 operations, each product that is added being a math.FMA, and has its own exp and log.
type Multinomial struct {
	ops.AnyRank
	alwaysRandom
	Seed        *uint64
	Samples     int
	DType       tensor.DType
	Replacement bool
}

// MultinomialRowError is every device's error for the first row that cannot be drawn from.
func MultinomialRowError(row int) error {
	return fmt.Errorf("row %d of the logits holds NaN, or gives no class any weight", row)
}

// Infer implements graph.Op.
func (op *Multinomial) Infer(in []graph.Type) ([]graph.Type, error) {
	shape := in[0].Shape
	if !in[0].Ranked {
		shape = graph.UnknownShape(2)
	}
	if len(shape) != 2 {
		return nil, fmt.Errorf("the logits have rank %d, want [batch,classes]", len(shape))
	}
	if classes, known := shape[1].Int(); known && !op.Replacement && op.Samples > classes {
		return nil, fmt.Errorf("cannot draw %d of %d classes without replacement", op.Samples, classes)
	}
	if shape[1].Is(0) && shape[0].Times(op.Samples).Differs(graph.Known(0)) {
		return nil, MultinomialRowError(0)
	}
	return []graph.Type{graph.TensorOf(op.DType, graph.Shape{shape[0], graph.Known(op.Samples)})}, ops.SameFloat(in...)
}

// Eval implements Kernel.
func (op *Multinomial) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	if out[0].Len() == 0 {
		return nil
	}
	source, classes := env.Source(op.Seed), in[0].Dim(1)
	logits, drawn := ops.Floats(in[0]), make([]int64, out[0].Len())
	for r := range in[0].Dim(0) {
		row, picks := logits[r*classes:][:classes], drawn[r*op.Samples:][:op.Samples]
		peak := slices.Max(row)
		if math.IsNaN(peak) || math.IsInf(peak, -1) {
			return MultinomialRowError(r)
		}
		for c, logit := range row {
			if row[c] = logit - peak; logit == peak {
				row[c] = 0 // also where both are +Inf
			}
		}
		if op.Replacement {
			drawWithReplacement(picks, row, source, uint64(r*op.Samples))
		} else {
			drawWithoutReplacement(picks, row, source, uint64(r*classes))
		}
	}
	ops.Store(out[0], drawn)
	return nil
}

// drawWithReplacement inverts a distribution of integer weights, whose sums do not depend on order.
func drawWithReplacement(picks []int64, logits []float64, source philox.Source, first uint64) {
	unit := float64(uint64(1) << (62 - bits.Len(uint(len(logits)))))
	sums, total := make([]uint64, len(logits)), uint64(0)
	for c, logit := range logits {
		total += uint64(PortableExp(logit) * unit)
		sums[c] = total
	}
	for s := range picks {
		target, _ := bits.Mul64(source.Bits(first+uint64(s)), total)
		class, _ := slices.BinarySearch(sums, target+1)
		picks[s] = int64(class)
	}
}

// drawWithoutReplacement ranks the classes by logit plus Gumbel noise, which is the same as drawing
// one at a time from those that remain.
func drawWithoutReplacement(picks []int64, logits []float64, source philox.Source, first uint64) {
	keys, order := make([]float64, len(logits)), make([]int64, len(logits))
	for c, logit := range logits {
		u := float64(source.Bits(first+uint64(c))>>11|1) * 0x1p-53 // odd, so inside (0, 1)
		keys[c], order[c] = logit-portableLog(-portableLog(u)), int64(c)
	}
	slices.SortFunc(order, func(a, b int64) int { return cmp.Or(cmp.Compare(keys[b], keys[a]), cmp.Compare(a, b)) })
	copy(picks, order)
}

// PortableExp returns e^x for x <= 0, within 1e-14 of it relatively; below -64 it returns 0.
func PortableExp(x float64) float64 {
	if x < -64 {
		return 0
	}
	k := math.Floor(math.FMA(x, math.Log2E, 0.5))
	r := math.FMA(k, -math.Ln2, x)
	sum := 1.0
	for n := 13.0; n > 0; n-- {
		sum = math.FMA(sum, r/n, 1)
	}
	return math.Ldexp(sum, int(k))
}

// portableLog returns the logarithm of a positive number, from log m = 2 atanh((m-1)/(m+1)).
func portableLog(x float64) float64 {
	m, k := math.Frexp(x)
	if m < math.Sqrt2/2 {
		m, k = m+m, k-1
	}
	s := (m - 1) / (m + 1)
	square, sum := float64(s*s), 0.0
	for n := 21.0; n > 0; n -= 2 {
		sum = math.FMA(sum, square, 2/n)
	}
	return math.FMA(float64(k), math.Ln2, float64(s*sum))
}
