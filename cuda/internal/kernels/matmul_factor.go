package kernels

import (
	"slices"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/num/nest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// factor is one side of a product: matrices that each have M or N lines of K elements. It is
// arranged, as igemm.cu needs it, if the lines are rows and are padded with zeros to whole vectors.
type factor struct {
	*device.Buffer
	byColumns bool // the lines are columns
	packed    bool // it is a constant that was arranged at load
	padded    bool
}

// packFactor arranges and uploads a constant, which is not empty.
func (s *session) packFactor(f *factor, weights *tensor.Tensor) (err error) {
	shape := weights.Shape()
	if len(shape) == 1 {
		shape, f.byColumns = []int{1, shape[0]}, false
	}
	lines, k := shape[len(shape)-2], shape[len(shape)-1]
	strides := []int{lines * k, k, 0, 1}
	if f.byColumns {
		lines, k, strides = k, lines, []int{lines * k, 1, 0, k}
	}
	*f = factor{packed: true, padded: true}
	f.Buffer, err = s.packFilter(weights, filterLayout{
		shape: []int{weights.Len() / (lines * k), lines, 1, k}, strides: strides,
		run: wholeVectors(k, weights.DType()), tf32: weights.DType() == tensor.Float32 && s.useTF32(),
	})
	return err
}

// arrives gives a factor that is no constant its operand.
func (f *factor) arrives(operand *device.Buffer, lines, k int) {
	if !f.packed {
		*f = factor{Buffer: operand, byColumns: f.byColumns && lines > 1 && k > 1, padded: k == wholeVectors(k, operand.DType)}
	}
}

func (f *factor) isArranged() bool { return f.padded && !f.byColumns }

// arrange moves the factor to scratch in one launch, if it must. lines matters only to columns.
func (f *factor) arrange(args *device.Args, lines, k int) device.Launch {
	if f.isArranged() {
		return inOrder()
	}
	from := *f
	*f = factor{padded: true}
	if !from.byColumns {
		rows := matrixConvolution(from.Buffer, from.Len()/k, k)
		launch := rows.unfold(args)
		f.Buffer = rows.x
		return launch
	}
	count, run := from.Len()/(lines*k), wholeVectors(k, from.DType)
	f.Buffer = gpu.Scratch(args, from.DType, count, lines, run)
	axis := func(length, to, from int) nest.Axis { return nest.Axis{Len: length, Strides: []int{to, from}} }
	matrices := []nest.Axis{axis(count, lines*run, lines*k)}
	return streamOf(args).transpose(f.Buffer, from.Buffer, 0, matrices, axis(lines, run, 1), axis(k, 1, lines), run-k)
}

// arrange returns the launch that arranges both factors, and makes p the product of the results.
func (p *product) arrange(args *device.Args) device.Launch {
	launch := inOrder(p.a.arrange(args, p.M, p.K), p.b.arrange(args, p.N, p.K))
	run := wholeVectors(p.K, p.a.DType)
	p.AStrides, p.BStrides = slices.Clone(p.AStrides), slices.Clone(p.BStrides)
	for i := range p.Batch {
		p.AStrides[i], p.BStrides[i] = p.AStrides[i]/p.K*run, p.BStrides[i]/p.K*run
	}
	p.K = run
	return launch
}

// The views of a stack.
const ofA, ofB = 0, 1

// stack returns the batch in as few axes as it can have.
func (p *product) stack() []nest.Axis { return nest.Merge(p.Batch, p.AStrides, p.BStrides) }

func stackSize(stack []nest.Axis) int {
	lengths, _ := columns(stack, 2)
	return ops.Product(lengths)
}
