package kernels

import (
	"slices"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/internal/cpu/strided"
	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/internal/region"
	"github.com/kiln/kiln/tensor"
)

// blasProduct runs a product on cuBLASLt. That adds a bias and a residual itself; any other
// epilogue is a second kernel, ReLU included, because cuBLASLt does not promise to keep NaN.
func (s *session) blasProduct(args *device.Args, p *product) (device.Launch, error) {
	st := streamOf(args)
	if bias, addend, ok := p.sums(); ok && p.K > 0 {
		return s.multiply(args, p, bias, addend, p.out)
	}
	raw := p.out
	if raw.DType != p.a.DType {
		raw = gpu.Scratch(args, p.a.DType, p.out.Shape...)
	}
	var first device.Launch
	var err error
	if p.K == 0 {
		first = st.fill(raw, tensor.Scalar(0.0))
	} else if first, err = s.multiply(args, p, nil, nil, raw); err != nil {
		return nil, err
	}
	if p.finish == nil {
		return first, nil
	}
	return inOrder(first, st.elementwise(newProgramCode(p.finish, false), append([]*device.Buffer{raw}, p.operands...), p.out)), nil
}

// sums reports whether all that follows the product is to add a row vector, a whole matrix, or both.
func (p *product) sums() (bias, addend *device.Buffer, ok bool) {
	if p.finish == nil {
		return nil, nil, true
	}
	terms, ok := summands(p.finish, p.finish.Outputs[0], p.a.DType)
	if slices.Sort(terms); !ok || terms[0] != 0 || slices.Contains(terms[1:], 0) || p.out.DType != p.a.DType {
		return nil, nil, false
	}
	for _, input := range terms[1:] {
		b := p.operands[input-1]
		// Only 16- and 32-bit products take a bias, and the fast kernels only for one matrix.
		isRow := b.Len() == p.N && p.N > 1 && b.Shape[len(b.Shape)-1] == p.N && p.Batch == nil && b.DType != tensor.Float64
		switch {
		case b.DType != p.a.DType:
			return nil, nil, false
		case isRow && bias == nil && p.M > 1:
			bias = b
		case b.Len() == p.out.Len() && addend == nil:
			addend = b
		default:
			return nil, nil, false
		}
	}
	return bias, addend, true
}

// summands lists the inputs whose sum a result is, if it is no more than that. It sees through the
// casts that widen dtype for the sum and narrow it again.
func summands(p *region.Program, result region.Ref, dtype tensor.DType) ([]int, bool) {
	const most = 3
	var inputs []int
	for pending := []region.Ref{result}; len(pending) > 0; {
		in := &p.Instrs[pending[0]]
		pending = append(pending[1:], in.Operands()...)
		widened := in.Type == dtype || in.Type == tensor.Float32 && dtype.Size() < 4
		if in.Func == region.Input {
			inputs = append(inputs, in.Index)
		} else if !widened || in.Func != region.Add && in.Func != region.Cast || len(inputs)+len(pending) > most {
			return nil, false
		}
	}
	return inputs, true
}

// blasWorkspace is the size that the cuBLAS manual recommends.
func (s *session) blasWorkspace() int {
	if s.card.Capability >= 90 {
		return 32 << 20
	}
	return 4 << 20
}

// multiply launches out = alpha·a·b + bias + addend. cuBLASLt strides over one batch axis, so any
// outer ones are a loop of calls.
func (s *session) multiply(args *device.Args, p *product, bias, addend, out *device.Buffer) (device.Launch, error) {
	const ofA, ofB, ofOut, maxBatch = 0, 1, 2, 1<<16 - 1
	outStrides := ops.DenseStrides(append(slices.Clone(p.Batch), p.M*p.N))[:len(p.Batch)]
	outer, inner := strided.Pop(strided.Merge(p.Batch, p.AStrides, p.BStrides, outStrides), 3)
	workspace, size := args.Scratch(s.blasWorkspace()), p.a.DType.Size()
	multipliers := map[driver.Product]func(driver.Operands) error{}
	var calls []device.Launch
	for position := range out.Len() / (inner.Len * p.M * p.N) {
		for done := 0; done < inner.Len; done += maxBatch {
			at := make([]int, 3)
			strided.Locate(at, outer, position)
			for view, stride := range inner.Strides {
				at[view] = (at[view] + done*stride) * size
			}
			problem := driver.Product{
				DType: p.a.DType, TF32: s.useTF32(), M: p.M, N: p.N, K: p.K, TransA: p.transA, TransB: p.transB, Alpha: p.alpha,
				Batch: min(inner.Len-done, maxBatch), StrideA: inner.Strides[ofA], StrideB: inner.Strides[ofB],
				HasBias: bias != nil, Alignment: vectorWidth(device.RemoteAlignment, at...), Workspace: workspace.Len(),
			}
			multiply := multipliers[problem]
			if multiply == nil {
				var err error
				if multiply, err = streamOf(args).Multiplier(problem); err != nil {
					return nil, err
				}
				multipliers[problem] = multiply
			}
			calls = append(calls, func(*ops.Env) error {
				return multiply(driver.Operands{
					A: address(p.a, at[ofA]), B: address(p.b, at[ofB]), Out: address(out, at[ofOut]),
					Bias: address(bias, 0), Addend: address(addend, at[ofOut]), Workspace: workspace.Device,
				})
			})
		}
	}
	return inOrder(calls...), nil
}

func address(b *device.Buffer, offset int) uint64 {
	if b == nil {
		return 0
	}
	return b.Device + uint64(offset)
}
