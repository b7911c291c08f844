package cpu

import (
	"slices"

	"github.com/kiln/kiln/cpu/internal/blockwise"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// recipe makes a launch of several passes, most of them folds and elementwise programs. So an operator
// gets vectors and threads on any axes and types, without a kernel of its own.
type recipe struct {
	*session
	args   *device.Args
	passes []device.Launch
}

// shaped is a buffer that is taken in some shape.
type shaped struct {
	*device.Buffer
	dims []int
}

func (b shaped) as(dims ...int) shaped { return shaped{b.Buffer, dims} }

// recipeKernel returns the kernel that write describes for each set of shapes.
func (s *session) recipeKernel(name string, write func(r *recipe, in, out []shaped), absorbed ...int) *device.Kernel {
	return s.kernel(name, func(args *device.Args) (device.Launch, error) { return s.bindRecipe(args, write), nil }, absorbed...)
}

// bindRecipe gives write the operands and outputs, of which an omitted one has no Buffer.
func (s *session) bindRecipe(args *device.Args, write func(r *recipe, in, out []shaped)) device.Launch {
	r := &recipe{session: s, args: args}
	write(r, inOwnShapes(args.In), inOwnShapes(args.Out))
	passes := r.passes
	return func(env *ops.Env) (err error) {
		for i := 0; i < len(passes) && err == nil; i++ {
			err = passes[i](env)
		}
		return err
	}
}

func inOwnShapes(buffers []*device.Buffer) []shaped {
	all := make([]shaped, len(buffers))
	for i, b := range buffers {
		if b != nil {
			all[i] = shaped{b, b.Shape}
		}
	}
	return all
}

// needFullFloats refuses values that are neither float32 nor float64. Omitted ones pass.
func needFullFloats(values ...*graph.Value) error {
	for _, v := range values {
		if v != nil && v.Type.DType != tensor.Float32 && v.Type.DType != tensor.Float64 {
			return device.Refuse("the tuned kernel takes float32 and float64, not %s", v.Type.DType)
		}
	}
	return nil
}

// byFloat picks the form of something for float32 or float64.
func byFloat[F any](dtype tensor.DType, narrow, wide F) F {
	if dtype == tensor.Float64 {
		return wide
	}
	return narrow
}

func (r *recipe) then(pass func()) { r.passes = append(r.passes, launchOf(pass)) }

func (r *recipe) scratch(dtype tensor.DType, dims ...int) shaped {
	return shaped{scratchLike(r.args, dtype, dims), dims}
}

// formula spells an elementwise program in one type.
type formula struct{ *region.Builder }

type term = region.Ref

func (f formula) add(x, y term) term  { return f.Apply(region.Add, x, y) }
func (f formula) sub(x, y term) term  { return f.Apply(region.Sub, x, y) }
func (f formula) mul(x, y term) term  { return f.Apply(region.Mul, x, y) }
func (f formula) div(x, y term) term  { return f.Apply(region.Div, x, y) }
func (f formula) sqrt(x term) term    { return f.Apply(region.Sqrt, x) }
func (f formula) inverse(x term) term { return f.div(f.Number(x, 1), x) }

func (f formula) plus(x term, c float64) term  { return f.add(x, f.Number(x, c)) }
func (f formula) times(x term, c float64) term { return f.mul(x, f.Number(x, c)) }
func (f formula) over(x term, n int) term      { return f.div(x, f.Number(x, float64(n))) }

// or returns x where a test holds, and else a number.
func (f formula) or(test, x term, c float64) term {
	return f.Apply(region.Where, test, x, f.Number(x, c))
}

func (f formula) isFinite(x term) term { return f.Apply(region.Equal, f.sub(x, x), f.Number(x, 0)) }

func (f formula) isNonZero(x term) term {
	return f.Apply(region.Not, f.Apply(region.Equal, x, f.Number(x, 0)))
}

func firstTerm(_ formula, x []term) term { return x[0] }

func difference(f formula, x []term) term { return f.sub(x[0], x[1]) }

func multiplied(f formula, x []term) term { return f.mul(x[0], x[1]) }

// compute writes a formula of the operands, which it takes in a type, to out. That may be omitted, or one of them.
func (r *recipe) compute(out shaped, dtype tensor.DType, body func(f formula, x []term) term, in ...shaped) shaped {
	if out.Buffer == nil || out.Len() == 0 {
		return out
	}
	f := formula{&region.Builder{}}
	var terms []term
	var memory, layouts []*device.Buffer
	for _, x := range in {
		terms = append(terms, f.Cast(f.Input(x.DType), dtype))
	}
	for _, x := range append(slices.Clip(in), out) {
		memory, layouts = append(memory, x.Buffer), append(layouts, &device.Buffer{DType: x.DType, Shape: x.dims})
	}
	program := ops.Must(f.Finish(f.Cast(body(f, terms), out.DType)))
	r.then(blockwise.Compile(r.level, program).BindAs(r.args, memory, layouts, r.threads).Run)
	return out
}

// update computes in place.
func (r *recipe) update(x shaped, body func(f formula, x []term) term, others ...shaped) shaped {
	return r.compute(x, x.DType, body, append([]shaped{x}, others...)...)
}

// converted returns x in a type, as a copy if it has another.
func (r *recipe) converted(x shaped, dtype tensor.DType) shaped {
	if x.DType == dtype {
		return x
	}
	return r.compute(r.scratch(dtype, x.dims...), dtype, firstTerm, x)
}
