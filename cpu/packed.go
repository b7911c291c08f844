package cpu

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/weights"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

// PackedBytes implements device.Packer.
func (s *session) PackedBytes() int { return s.store.Bytes() }

// pack returns a node's weights in a format, and the operands that its kernel thereby absorbs.
func (s *session) pack(n *graph.Node, format weights.Format) (weights.Weights, []int) {
	w, absorbed := s.store.Pack(n, format, weights.Target{Options: s.forms(), Flush: s.flush})
	s.choice = weights.ChoiceOf(w)
	return w, absorbed
}

func (s *session) forms() gemm.Options {
	return gemm.Options{Level: s.level, Threads: s.threads, Rounds: s.precision != device.FP32, Coarse: s.precision == device.FP16}
}

// keep counts what a kernel has packed for itself, and flushes its subnormal values.
func (s *session) keep(packed ...[]float32) {
	for _, values := range packed {
		s.store.Count(4 * len(values))
	}
	s.flush(packed...)
}

// needConstants refuses a node unless these operands are omitted, or are constants with elements.
func needConstants(n *graph.Node, operands ...int) error {
	for _, operand := range operands {
		if v := n.Inputs[operand]; v != nil && (v.Const() == nil || v.Const().Len() == 0) {
			return device.Refuse("the tuned kernel packs its weights, but %q is empty or not constant", v.Name)
		}
	}
	return nil
}

// packFor is pack for a product that ends with an epilogue.
func (e *epilogue) packFor(n *graph.Node, format weights.Format) (weights.Weights, []int) {
	w, absorbed := e.pack(n, format)
	if !w.FusesEpilogue() {
		e.steps = nil // all of it runs on finished blocks
	}
	return w, absorbed
}

// launchProduct returns the launch of a planned product of cols columns. b is nil if the weights are packed.
func (e *epilogue) launchProduct(args *device.Args, product weights.Product, a, b *device.Buffer, cols int) device.Launch {
	scratch, tail := floatScratch(args, product.Scratch()), e.bind(args, cols, true)
	return func(env *ops.Env) error {
		o := product.Next()
		o.A, o.Scratch, o.Stop = device.Slice[float32](a), device.Slice[float32](scratch), env.Context
		if b != nil {
			o.B = device.Slice[float32](b)
		}
		o.C, o.Finisher = tail.start(&o.Epilogue)
		product.RunNext()
		return nil
	}
}

// rowsKernel returns the kernel that multiplies the rows of operand 0 by one k by cols matrix in a format.
func (e *epilogue) rowsKernel(name string, n *graph.Node, format weights.Format, k, cols int) *device.Kernel {
	w, absorbed := e.packFor(n, format)
	return e.kernel(name, func(args *device.Args) (device.Launch, error) {
		product := w.NewProduct()
		product.Plan(args.In[0].Len()/k, []gemm.Pair{{}})
		return e.launchProduct(args, product, args.In[0], nil, cols), nil
	}, absorbed...)
}
