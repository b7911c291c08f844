package region

import (
	"slices"

	"github.com/kiln/kiln/tensor"
)

// column holds a run of one instruction's results, widened: floats, or else integers.
type column struct {
	floats []float64
	ints   []int64
}

const evalBlock = 4096

// Eval is the reference interpreter. All tensors are contiguous and have the same length.
func (p *Program) Eval(in, out []*tensor.Tensor) error {
	n := out[0].Len()
	columns := make([]column, len(p.Instrs))
	for start := 0; start < n; start += evalBlock {
		size := min(evalBlock, n-start)
		block := func(t *tensor.Tensor) (*tensor.Tensor, error) { return t.Strided(start, []int{size}, []int{1}) }
		for i := range p.Instrs {
			var err error
			if instr := &p.Instrs[i]; instr.Func != Input {
				columns[i], err = p.step(instr, columns, size)
			} else if part, viewErr := block(in[instr.Index]); viewErr != nil {
				err = viewErr
			} else {
				columns[i], err = load(part)
			}
			if err != nil {
				return err
			}
		}
		for i, ref := range p.Outputs {
			part, err := block(out[i])
			if err != nil {
				return err
			}
			if err := columns[ref].store(p.Instrs[ref].Type, part); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Program) step(in *Instr, columns []column, size int) (column, error) {
	a, b, c := columns[in.Args[0]], columns[in.Args[1]], columns[in.Args[2]]
	operand := p.Instrs[in.Args[0]].Type
	switch {
	case in.Func == Const && in.Type.IsFloat():
		return column{floats: slices.Repeat([]float64{in.Float}, size)}, nil
	case in.Func == Const:
		return column{ints: slices.Repeat([]int64{in.Int}, size)}, nil
	case in.Func == Cast:
		return a.convert(operand, in.Type, size)
	case in.Func == Where:
		return column{choose(a.ints, b.floats, c.floats), choose(a.ints, b.ints, c.ints)}, nil
	case in.Func.Arity() == 1:
		b = a
	case in.DividesIntegers() && slices.Contains(b.ints, 0):
		return column{}, ErrDivisionByZero
	}
	var result column
	switch def := definitions[in.Func]; {
	case operand.IsFloat():
		result.floats = zip(a.floats, b.floats, def.float)
	case operand == tensor.Bool:
		result.ints = zip(a.ints, b.ints, func(x, y int64) int64 { return def.signed(x, y) & 1 })
	case operand.IsUnsigned():
		result.ints = zip(a.ints, b.ints, func(x, y int64) int64 { return int64(def.unsigned(uint64(x), uint64(y))) })
	default:
		result.ints = zip(a.ints, b.ints, def.signed)
	}
	return result.convert(operand, in.Type, size)
}

func zip[T any](a, b []T, f func(T, T) T) []T {
	out := make([]T, len(a))
	for i := range out {
		out[i] = f(a[i], b[i])
	}
	return out
}

func choose[T any](condition []int64, yes, no []T) []T {
	out := slices.Clone(no)
	for i := range out {
		if condition[i] != 0 {
			out[i] = yes[i]
		}
	}
	return out
}

func load(t *tensor.Tensor) (c column, err error) {
	if t.DType().IsFloat() {
		if t, err = t.Convert(tensor.Float64); err == nil {
			c.floats, err = tensor.Data[float64](t)
		}
	} else if t, err = t.Convert(tensor.Int64); err == nil {
		c.ints, err = tensor.Data[int64](t)
	}
	return c, err
}

// store writes c, which holds widened values of a type, into dst.
func (c column) store(dtype tensor.DType, dst *tensor.Tensor) (err error) {
	var src *tensor.Tensor
	if dtype.IsFloat() {
		src, err = tensor.FromSlice(c.floats, len(c.floats))
	} else if src, err = tensor.FromSlice(c.ints, len(c.ints)); err == nil && dtype == tensor.Uint64 {
		src, err = src.Convert(tensor.Uint64)
	}
	if err != nil {
		return err
	}
	return dst.CopyFrom(src)
}

// convert rounds or wraps c to another type.
func (c column) convert(from, to tensor.DType, size int) (column, error) {
	t, err := tensor.New(to, size)
	if err == nil {
		err = c.store(from, t)
	}
	if err != nil {
		return column{}, err
	}
	return load(t)
}
