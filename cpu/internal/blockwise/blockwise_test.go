package blockwise_test

import (
	"math"
	"slices"
	"testing"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/blockwise"
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/fenced"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

var dtypes = []tensor.DType{
	tensor.Float32, tensor.Float64, tensor.Float16, tensor.BFloat16, tensor.Bool, tensor.Int8, tensor.Int16,
	tensor.Int32, tensor.Int64, tensor.Uint8, tensor.Uint16, tensor.Uint32, tensor.Uint64,
}

// fencedBuffer returns garbage that ends at an unreadable page.
func fencedBuffer(tb testing.TB, dtype tensor.DType, shape []int) *device.Buffer {
	b := &device.Buffer{DType: dtype, Shape: shape}
	memory := fenced.Floats(tb, (b.Size()+3)/4)
	for i := range memory {
		memory[i] = 1234.567
	}
	b.Host = unsafe.Add(unsafe.Pointer(&memory[0]), 4*len(memory)-b.Size())
	return b
}

func buffersOf(tb testing.TB, tensors []*tensor.Tensor) (buffers []*device.Buffer) {
	for _, x := range tensors {
		b := fencedBuffer(tb, x.DType(), x.Shape())
		copy(device.Slice[byte](b), ops.Must(x.Bytes()))
		buffers = append(buffers, b)
	}
	return buffers
}

func giveScratch(tb testing.TB, args *device.Args) {
	for _, b := range args.Scratches {
		b.Pointer = fencedBuffer(tb, b.DType, b.Shape).Pointer
	}
}

func reference(p *region.Program, in []*tensor.Tensor, shape []int) (want []*tensor.Tensor) {
	for i := range p.Outputs {
		want = append(want, ops.Must(tensor.New(p.OutputType(i), shape...)))
	}
	ops.Must0(ops.EvalProgram(p, in, want))
	return want
}

func check(t *testing.T, p *region.Program, in []*tensor.Tensor, shape []int, tol compare.Tolerance) {
	t.Helper()
	want := reference(p, in, shape)
	for _, level := range isa.Available() {
		var out []*device.Buffer
		for _, w := range want {
			out = append(out, fencedBuffer(t, w.DType(), shape))
		}
		args := &device.Args{}
		sweep := blockwise.Compile(level, p).Bind(args, buffersOf(t, in), out, 2)
		giveScratch(t, args)
		sweep.Run()
		for i, w := range want {
			if err := compare.Values(out[i].Tensor(), w, tol); err != nil {
				t.Fatalf("%s of %v at %s: output %d: %v", p, in, level, i, err)
			}
		}
	}
}

// extremes returns the values of a type at which functions and casts are most often wrong.
func extremes(dtype tensor.DType) *tensor.Tensor {
	if !dtype.IsFloat() {
		values := []int64{0, 1, -1, 2, -2, 3, 7, -9, 8, 31, 32, 64, 127, 128, 255, 32767, 32768, 1 << 31, 1<<31 - 1, 1<<53 + 1, math.MaxInt64, math.MinInt64}
		return ops.Make(dtype, values, len(values))
	}
	values := []float64{
		0, math.Copysign(0, -1), 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 3, 1e-7, -1e-20, 1e-42, 20, -20, 88.5, -100, 300.7, -300.7,
		65519, 65520, 1 << 31, -3e9, 1e19, 2e19, 3e38, -3e38, 1e300, math.Inf(1), math.Inf(-1), math.NaN(),
	}
	return ops.Make(dtype, values, len(values))
}

func TestEveryFunctionOnExtremes(t *testing.T) {
	for _, dtype := range dtypes {
		row := extremes(dtype)
		in, shape := []*tensor.Tensor{row, ops.Must(row.Reshape(row.Len(), 1))}, []int{row.Len(), row.Len()}
		for f := region.Add; f < region.Where; f++ {
			var b region.Builder
			operands := []region.Ref{b.Input(dtype), b.Input(dtype)}
			if p, err := b.Finish(b.Apply(f, operands[:f.Arity()]...)); err == nil {
				in, shape := in, shape
				if p.Divisors() != nil { // the kernel's caller refuses zeros
					divisors := slices.DeleteFunc(ops.Ints(row), func(x int64) bool { return x == 0 })
					in, shape = []*tensor.Tensor{row, ops.Make(dtype, divisors, len(divisors), 1)}, []int{len(divisors), row.Len()}
				}
				check(t, p, in, shape, compare.Tolerance{Relative: 4e-7, Absolute: 0x1p-126})
			}
		}
		for _, to := range dtypes {
			var b region.Builder
			check(t, ops.Must(b.Finish(b.Cast(b.Input(dtype), to))), in[:1], row.Shape(), compare.Tolerance{})
		}
	}
}

// The vector kernels leave a row to Go from its first hard value on, so here those come last.
func TestEveryFunctionOnLongRows(t *testing.T) {
	s := sample.New(1)
	for _, dtype := range dtypes {
		operand := func() *tensor.Tensor {
			edges := ops.Floats(extremes(dtype))
			values := make([]float64, 170)
			for i := range values {
				for values[i] == 0 || !(math.Abs(values[i]) < 1<<31) {
					values[i] = sample.Pick(s, sample.Pick(s, edges...), math.Ldexp(s.NormFloat64(), s.IntN(31)), float64(s.Between(-9, 70)))
				}
			}
			if dtype.Size() == 8 {
				values[40], values[130] = -0x1.8p50, 0x1.4p51
			}
			return ops.Make(dtype, append(values, edges...), len(values)+len(edges))
		}
		in := []*tensor.Tensor{operand(), operand(), s.Tensor(tensor.Bool, operand().Len())}
		for f := region.Add; f <= region.Where; f++ {
			var b region.Builder
			operands, test := []region.Ref{b.Input(dtype), b.Input(dtype)}, b.Input(tensor.Bool)
			if f == region.Where {
				operands = slices.Insert(operands, 0, test)
			} else if dtype.IsInteger() && f >= region.Div && f <= region.Fmod {
				operands[1] = b.Apply(region.Where, b.Apply(region.Equal, operands[1], b.Number(operands[1], 0)), b.Number(operands[1], 3), operands[1])
			}
			if p, err := b.Finish(b.Apply(f, operands[:f.Arity()]...)); err == nil {
				check(t, p, in, in[0].Shape(), compare.Tolerance{Relative: 4e-7, Absolute: 0x1p-126})
			}
		}
		for _, to := range dtypes {
			var b region.Builder
			check(t, ops.Must(b.Finish(b.Cast(b.Input(dtype), to))), in[:1], in[0].Shape(), compare.Tolerance{})
		}
	}
}

// Negating the first operand twice makes each function a link of a chain.
func TestEveryFunctionInAChain(t *testing.T) {
	edges := ops.Floats(extremes(tensor.Float32))
	n := len(edges)
	in := []*tensor.Tensor{ops.Make(tensor.Float32, slices.Repeat(edges, 5*n), n, 5*n), ops.Make(tensor.Float32, edges, n, 1)}
	for f := region.Add; f < region.Where; f++ {
		for _, swapped := range []bool{false, true} {
			var b region.Builder
			operands := []region.Ref{b.Apply(region.Neg, b.Apply(region.Neg, b.Input(tensor.Float32))), b.Input(tensor.Float32)}[:f.Arity()]
			if swapped {
				slices.Reverse(operands)
			}
			y := b.Apply(f, operands...)
			if f.Compares() {
				y = b.Apply(region.Where, y, operands[1], b.Number(operands[0], 7))
			}
			if p, err := b.Finish(y); err == nil {
				check(t, p, in[:len(p.Inputs)], in[0].Shape(), compare.Tolerance{Relative: 4e-7, Absolute: 0x1p-126})
			}
		}
	}
}

// randomProgram uses only functions that every level rounds alike, so its results must be exact.
func randomProgram(s sample.Source, shape []int, outputs int) (*region.Program, []*tensor.Tensor) {
	dtypes := sample.Pick(s, dtypes, dtypes[:1]) // only a program that is all float32 becomes a chain
	var b region.Builder
	in, refs := []*tensor.Tensor{s.Tensor(tensor.Float32, shape...)}, []region.Ref{b.Input(tensor.Float32)}
	someType := func() tensor.DType { return sample.Pick(s, tensor.Float32, tensor.Float32, sample.Pick(s, dtypes...)) }
	operand := func(dtype tensor.DType) region.Ref {
		switch s.IntN(5) {
		case 0:
			return b.Scalar(s.Tensor(dtype))
		case 1:
			in = append(in, s.Tensor(dtype, s.Broadcastable(shape)...))
			return b.Input(dtype)
		default:
			return b.Cast(refs[max(0, len(refs)-1-s.IntN(3))], dtype)
		}
	}
	for range s.IntN(14) {
		dtype := someType()
		x := b.Widen(operand(dtype))
		y := operand(b.Type(x))
		switch choice := s.IntN(8); {
		case b.Type(x) == tensor.Bool:
			refs = append(refs, b.Apply(region.Where, b.Apply(region.Xor, x, y), operand(tensor.Float32), operand(tensor.Float32)))
		case choice == 0:
			test := b.Apply(sample.Pick(s, region.Less, region.Equal, region.LessOrEqual), x, y)
			if s.Chance(3) {
				test = b.Apply(region.Not, test)
			}
			refs = append(refs, sample.Pick(s, test, b.Apply(region.Where, test, operand(dtype), operand(dtype))))
		case choice == 1:
			refs = append(refs, b.Apply(sample.Pick(s, region.Neg, region.Abs, region.Sign), x))
		default:
			f := sample.Pick(s, region.Add, region.Add, region.Sub, region.Mul, region.Mul, region.Div, region.Min, region.Max)
			if f == region.Div && b.Type(y).IsInteger() {
				y = b.Apply(region.Or, y, b.Number(y, 1))
			}
			refs = append(refs, b.Apply(f, x, y))
		}
	}
	results := []region.Ref{refs[len(refs)-1]}
	for len(results) < outputs {
		results = append(results, operand(someType()))
	}
	return ops.Must(b.Finish(results...)), in
}

func randomShape(s sample.Source) []int {
	rank := s.IntN(5)
	shape := s.Shape(rank, []int{1, 9000, 150, 24, 10}[rank])
	if rank > 1 && s.Chance(3) {
		shape[rank-2], shape[rank-1] = 4*shape[rank-2], s.Between(2, 5)
	}
	if s.Chance(3) {
		shape = []int{s.Between(1, 3), s.Between(1, 5), s.Between(64, 400)}
	} else if s.Chance(100) {
		shape = []int{21, 3000}
	}
	for i := range shape {
		shape[i] = max(shape[i], 1) // nothing is bound for an empty result
	}
	return shape
}

func TestRandomPrograms(t *testing.T) {
	for seed := range uint64(500) {
		s := sample.New(seed)
		shape := randomShape(s)
		p, in := randomProgram(s, shape, s.Between(1, 3))
		check(t, p, in, shape, compare.Tolerance{})
	}
}

func TestEpilogueFinishesBlocksInPlace(t *testing.T) {
	for seed := range uint64(400) {
		s := sample.New(seed)
		shape, level := randomShape(s), sample.Pick(s, isa.Available()...)
		p, in := randomProgram(s, shape, 1)
		operands, args := buffersOf(t, in), &device.Args{}
		out, cols := operands[0], ops.Product(shape[s.Between(0, len(shape)):])
		if p.OutputType(0) != tensor.Float32 {
			out = fencedBuffer(t, p.OutputType(0), shape)
		}
		epilogue, rows := blockwise.Compile(level, p).BindEpilogue(args, operands, out, cols, 2), out.Len()/cols
		giveScratch(t, args)
		height, width := s.Between(1, rows), s.Between(1, cols)
		for row := 0; row < rows; row += height {
			for col := 0; col < cols; col += width {
				epilogue.Finish(s.IntN(2), gemm.Block{Row: row, Rows: min(height, rows-row), Col: col, Cols: min(width, cols-col)})
			}
		}
		if err := compare.Values(out.Tensor(), reference(p, in, shape)[0], compare.Tolerance{}); err != nil {
			t.Fatalf("seed %d: %s of %v at %s: %v", seed, p, in, level, err)
		}
	}
}

// formula spells a program of one float32 input.
type formula struct {
	region.Builder
	x region.Ref
}

// of applies a function to results and numbers.
func (f *formula) of(function region.Func, operands ...any) region.Ref {
	refs := make([]region.Ref, len(operands))
	for i, operand := range operands {
		if number, ok := operand.(float64); ok {
			operand = f.Number(f.x, number)
		}
		refs[i] = operand.(region.Ref)
	}
	return f.Apply(function, refs...)
}

func TestSequencesTakeFewPasses(t *testing.T) {
	const add, mul = region.Add, region.Mul
	erfOf := func(f *formula, divisor, plus float64) region.Ref {
		return f.of(add, f.of(region.Erf, f.of(region.Div, f.x, divisor)), plus)
	}
	hardSigmoid := func(f *formula, slope float64) region.Ref {
		return f.of(region.Min, f.of(region.Max, f.of(add, f.of(mul, f.x, slope), 0.5), 0.0), 1.0)
	}
	for _, test := range []struct {
		name  string
		steps int
		build func(f *formula) region.Ref
	}{
		{"gelu", 1, func(f *formula) region.Ref { return f.of(mul, f.of(mul, f.x, erfOf(f, math.Sqrt2, 1)), 0.5) }},
		{"gelu with the half first", 1, func(f *formula) region.Ref { return f.of(mul, erfOf(f, math.Sqrt2, 1), f.of(mul, 0.5, f.x)) }},
		{"another width", 4, func(f *formula) region.Ref { return f.of(mul, f.of(mul, f.x, erfOf(f, 1.414, 1)), 0.5) }},
		{"another offset", 4, func(f *formula) region.Ref { return f.of(mul, f.of(mul, f.x, erfOf(f, math.Sqrt2, 2)), 0.5) }},
		{"no half", 3, func(f *formula) region.Ref { return f.of(mul, f.x, erfOf(f, math.Sqrt2, 1)) }},
		{"gelu by tanh", 1, func(f *formula) region.Ref {
			inner := f.of(mul, f.of(add, f.x, f.of(mul, f.of(region.Pow, f.x, 3.0), 0.044715)), 0.7978845608)
			return f.of(mul, f.of(mul, f.x, 0.5), f.of(add, 1.0, f.of(region.Tanh, inner)))
		}},
		{"gelu by sigmoid", 1, func(f *formula) region.Ref {
			return f.of(mul, f.x, f.of(region.Sigmoid, f.of(mul, f.x, f.of(add, f.of(mul, f.of(mul, f.x, f.x), 0.0713), 1.5958))))
		}},
		{"silu", 1, func(f *formula) region.Ref { return f.of(mul, f.of(region.Sigmoid, f.x), f.x) }},
		{"quick gelu", 3, func(f *formula) region.Ref { return f.of(mul, f.of(region.Sigmoid, f.of(mul, f.x, 1.702)), f.x) }},
		{"hard swish", 1, func(f *formula) region.Ref { return f.of(mul, f.x, hardSigmoid(f, 1.0/6)) }},
		{"hard swish with the gate first", 1, func(f *formula) region.Ref { return f.of(mul, hardSigmoid(f, 1.0/6), f.x) }},
		{"hard swish plus its input", 2, func(f *formula) region.Ref { return f.of(add, f.of(mul, f.x, hardSigmoid(f, 1.0/6)), f.x) }},
		{"another slope", 3, func(f *formula) region.Ref { return f.of(mul, f.x, hardSigmoid(f, 0.2)) }},
		{"another value gated", 4, func(f *formula) region.Ref { return f.of(mul, f.of(region.Abs, f.x), hardSigmoid(f, 1.0/6)) }},
		{"mul-add", 1, func(f *formula) region.Ref { return f.of(add, 3.0, f.of(mul, f.x, 0.1)) }},
		{"clamp", 1, func(f *formula) region.Ref { return f.of(region.Min, f.of(region.Max, f.x, 0.0), 6.0) }},
		{"crossed clamp", 1, func(f *formula) region.Ref { return f.of(region.Min, f.of(region.Max, f.x, 2.0), 1.0) }},
		{"leaky relu", 2, func(f *formula) region.Ref {
			return f.of(region.Where, f.of(region.Less, f.x, 0.0), f.of(mul, f.x, 0.1), f.x)
		}},
		{"square", 1, func(f *formula) region.Ref { return f.of(region.Pow, f.x, 2.0) }},
		{"cube", 2, func(f *formula) region.Ref { return f.of(region.Pow, f.x, 3.0) }},
		{"root", 2, func(f *formula) region.Ref { return f.of(region.Pow, f.x, 0.5) }},
		{"reciprocal", 1, func(f *formula) region.Ref { return f.of(region.Pow, f.x, -1.0) }},
	} {
		f := &formula{}
		f.x = f.Input(tensor.Float32)
		p := ops.Must(f.Finish(test.build(f)))
		if steps := blockwise.Compile(isa.Generic, p).Steps(); steps != test.steps {
			t.Errorf("%s takes %d steps, want %d", test.name, steps, test.steps)
		}
		chained := ops.Must(f.Finish(f.of(region.Neg, test.build(f))))
		// At 3e38 the spelled-out GELU overflows on its way to a result that the kernel gets right.
		edges := slices.DeleteFunc(ops.Floats(extremes(tensor.Float32)), func(x float64) bool { return float32(x) == 3e38 })
		for _, x := range []*tensor.Tensor{ops.Make(tensor.Float32, slices.Repeat(edges, 5), 5*len(edges)), sample.New(1).Uniform(tensor.Float32, -7, 7, 2000)} {
			// Adding 1 to erf or tanh near -1 leaves their last bit, which x then multiplies.
			tol := compare.Tolerance{Relative: 1e-6, Absolute: 7 * 0x1p-24}
			check(t, p, []*tensor.Tensor{x}, x.Shape(), tol)
			check(t, chained, []*tensor.Tensor{x}, x.Shape(), tol)
		}
	}
}

func BenchmarkSweep(b *testing.B) {
	for _, test := range []struct {
		name string
		x, y []int
	}{
		{"dense", []int{1024, 4096}, []int{1024, 4096}},
		{"cached", []int{16, 4096}, []int{16, 4096}},
		{"row", []int{512, 128}, []int{128}},
		{"column", []int{1024, 49}, []int{1024, 1}},
		{"short-row", []int{20000, 3}, []int{3}},
		{"short-column", []int{20000, 3}, []int{20000, 1}},
		{"tiny", []int{1, 64}, []int{64}},
	} {
		f := &formula{}
		f.x = f.Input(tensor.Float32)
		y, result := f.Input(tensor.Float32), f.x
		for range 2 {
			result = f.of(region.Max, f.of(region.Add, f.of(region.Mul, result, y), 0.5), 0.0)
			result = f.of(region.Abs, f.of(region.Mul, f.of(region.Sub, result, f.x), 0.25))
		}
		s, args := sample.New(1), &device.Args{}
		in := buffersOf(b, []*tensor.Tensor{s.Tensor(tensor.Float32, test.x...), s.Tensor(tensor.Float32, test.y...)})
		out := fencedBuffer(b, tensor.Float32, test.x)
		sweep := blockwise.Compile(slices.Max(isa.Available()), ops.Must(f.Finish(result))).Bind(args, in, []*device.Buffer{out}, 1)
		giveScratch(b, args)
		b.Run(test.name, func(b *testing.B) {
			b.SetBytes(int64(out.Size()))
			for b.Loop() {
				sweep.Run()
			}
		})
	}
}
