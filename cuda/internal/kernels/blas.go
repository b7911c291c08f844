package kernels

import (
	"errors"
	"slices"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/num/nest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// errRefused marks the error of a call of cuBLASLt, after which Kiln's own kernel does the work.
var errRefused = errors.New("cuBLASLt refused")

// blasShouldWin reports whether one call of cuBLASLt can run a product, and should beat a tiling.
func (s *session) blasShouldWin(p *product, size productSize, t tiling) bool {
	const maxBatch = 1<<16 - 1
	if len(p.stack()) > 1 || size.groups > maxBatch || size.dtype == tensor.BFloat16 && s.card.Capability < 80 {
		return false
	}
	own := s.tilingWork(size, t)
	for _, f := range []factor{p.a, p.b} {
		if !f.isArranged() {
			own[workSecondLaunch]++
			own[workSecondByte] += float64(2*f.Size()) / float64(s.card.Multiprocessors)
		}
	}
	_, _, fused := p.sums()
	return s.blasWork(size, fused).nanoseconds() < own.nanoseconds()
}

// blasProduct runs a product on cuBLASLt. That adds a bias and a residual itself; any other
// epilogue is a second kernel, ReLU included, because cuBLASLt does not promise to keep NaN.
func (s *session) blasProduct(args *device.Args, p *product) (device.Launch, error) {
	bias, addend, fused := p.sums()
	_, batch := nest.Pop(p.stack(), 2)
	multiply, err := streamOf(args).Multiplier(driver.Product{
		DType: p.a.DType, TF32: s.useTF32(), M: p.M, N: p.N, K: p.K, TransA: p.a.byColumns, TransB: !p.b.byColumns, Alpha: p.alpha,
		Batch: batch.Len, StrideA: batch.Strides[ofA], StrideB: batch.Strides[ofB],
		HasBias: bias != nil, Alignment: device.RemoteAlignment, Workspace: s.blasWorkspace(),
	})
	if err != nil {
		return nil, err
	}
	raw, workspace := p.out, args.Scratch(s.blasWorkspace())
	if raw.DType != p.a.DType {
		raw = gpu.Scratch(args, p.a.DType, p.out.Shape...)
	}
	call := func(*ops.Env) error {
		at := driver.Operands{A: p.a.Device, B: p.b.Device, Out: raw.Device, Bias: address(bias), Addend: address(addend), Workspace: workspace.Device}
		if err := multiply(at); err != nil {
			return errors.Join(errRefused, err)
		}
		return nil
	}
	if fused {
		return call, nil
	}
	return inOrder(call, streamOf(args).elementwise(newProgramCode(p.finish, noResult), append([]*device.Buffer{raw}, p.operands...), p.out)), nil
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
		// A K of 1 is suspected of being refused with one.
		isRow := b.Len() == p.N && p.N > 1 && b.Shape[len(b.Shape)-1] == p.N && len(p.Batch) == 0 && b.DType != tensor.Float64
		switch {
		case b.DType != p.a.DType:
			return nil, nil, false
		case isRow && bias == nil && p.M > 1 && p.K > 1:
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

func address(b *device.Buffer) uint64 {
	if b == nil {
		return 0
	}
	return b.Device
}
