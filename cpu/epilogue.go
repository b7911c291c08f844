package cpu

import (
	"cmp"
	"math"
	"slices"

	"github.com/kiln/kiln/cpu/internal/blockwise"
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// epilogue is all that a node does to its product: its own bias, and then the program that the passes attached.
type epilogue struct {
	*session
	operands []int // the node's operand for each input of the program after the product
	// steps are the program's first instructions, as far as they might run in registers.
	// How many do depends on the operands' shapes, so rests[i] is what is left after i of them, or nil.
	steps []epilogueStep
	rests []*blockwise.Code
}

// epilogueStep adds an operand to the result, or takes its Max or Min with a bound.
type epilogueStep struct {
	function region.Func
	operand  int
	bound    float32
	flushed  *device.Buffer // takes the operand's place as a bias, if not nil
}

// checkLowered refuses the element types that a product does not take.
func checkLowered(n *graph.Node) error {
	return needFloat32(n.Inputs[:compound.AsLowered(n).BaseInputs]...)
}

// addendOperand is where Gemm and the convolutions have their bias.
const addendOperand = 2

// newEpilogue plans the end of a node. Unless beta is zero, that begins with adding beta times its bias.
func (s *session) newEpilogue(n *graph.Node, beta float64) (*epilogue, error) {
	return s.epilogueAdding(n, addendOperand, beta)
}

// epilogueAdding is newEpilogue for a node whose bias is any operand.
func (s *session) epilogueAdding(n *graph.Node, bias int, beta float64) (*epilogue, error) {
	e, lowered := &epilogue{session: s}, compound.AsLowered(n)
	if beta != 0 && n.Inputs[bias] != nil {
		e.operands = []int{bias}
	} else {
		beta = 0
	}
	for operand := lowered.BaseInputs; operand < len(n.Inputs); operand++ {
		e.operands = append(e.operands, operand)
	}
	program := device.FoldBias(tensor.Float32, 1, beta, lowered.Epilogue)
	var err error
	for err == nil {
		if program == nil || isProduct(program.Instrs[program.Outputs[0]]) {
			e.rests = append(e.rests, nil)
			return e, nil
		}
		e.rests = append(e.rests, blockwise.Compile(s.level, program))
		step, at, found := e.firstStep(program)
		if !found {
			return e, nil
		}
		if step.function == region.Add {
			step.flushed = s.flushedBias(n.Inputs[step.operand])
		}
		e.steps = append(e.steps, step)
		program, err = startingFrom(program, at)
	}
	return nil, err
}

func isProduct(in region.Instr) bool { return in.Func == region.Input && in.Index == 0 }

// firstStep returns the one instruction that reads the product, if it is a step.
func (e *epilogue) firstStep(p *region.Program) (step epilogueStep, at int, found bool) {
	const mostSteps = 4 // bias, residual and two bounds
	reads := func(in region.Instr) bool {
		return slices.ContainsFunc(in.Operands(), func(r region.Ref) bool { return isProduct(p.Instrs[r]) })
	}
	at = slices.IndexFunc(p.Instrs, reads)
	if len(e.steps) == mostSteps || at < 0 || slices.ContainsFunc(p.Instrs[at+1:], reads) {
		return step, at, false
	}
	in := p.Instrs[at]
	other := p.Instrs[in.Args[0]]
	if isProduct(other) {
		other = p.Instrs[in.Args[1]]
	}
	switch {
	case in.Func == region.Add && other.Func == region.Input && other.Index > 0:
		return epilogueStep{function: in.Func, operand: e.operands[other.Index-1]}, at, true
	case (in.Func == region.Max || in.Func == region.Min) && other.Func == region.Const && !math.IsNaN(other.Float):
		return epilogueStep{function: in.Func, bound: float32(other.Float)}, at, true
	}
	return step, at, false
}

// startingFrom returns the program that takes the result of one instruction of p as its product.
func startingFrom(p *region.Program, at int) (*region.Program, error) {
	cut := *p
	cut.Instrs = slices.Clone(p.Instrs)
	cut.Instrs[at] = region.Instr{Func: region.Input, Type: tensor.Float32}
	var b region.Builder
	inputs := make([]region.Ref, len(p.Inputs))
	for i, dtype := range p.Inputs {
		inputs[i] = b.Input(dtype)
	}
	return b.Finish(b.Inline(&cut, inputs...)...)
}

// boundEpilogue is an epilogue for known shapes. It sees the result as a matrix of cols columns.
type boundEpilogue struct {
	cols                    int
	product, bias, residual *device.Buffer
	clamp                   gemm.Clamp
	rest                    gemm.Finisher // nil if the registers do everything
}

func (e *epilogue) bind(args *device.Args, cols int, takesResidual bool) *boundEpilogue {
	b := &boundEpilogue{cols: cols, product: args.Out[0]}
	taken := 0
	for taken < len(e.steps) && b.take(e.steps[taken], args, takesResidual) {
		taken++
	}
	if rest := e.rests[taken]; rest != nil {
		if b.product.DType != tensor.Float32 {
			b.product = floatTensor(args, b.product.Shape...)
		}
		in := []*device.Buffer{b.product}
		for _, operand := range e.operands {
			in = append(in, args.In[operand])
		}
		b.rest = rest.BindEpilogue(args, in, args.Out[0], cols, e.threads)
	}
	return b
}

// take moves a step into registers, if it fits their order: the additions, the lower bound, the upper bound.
func (b *boundEpilogue) take(step epilogueStep, args *device.Args, takesResidual bool) bool {
	addend := args.In[step.operand]
	switch {
	case b.clamp.HasHigh:
		return false
	case step.function == region.Min:
		b.clamp.HasHigh, b.clamp.High = true, step.bound
	case b.clamp.HasLow:
		return false
	case step.function == region.Max:
		b.clamp.HasLow, b.clamp.Low = true, step.bound
	case b.bias == nil && addend.Len() == b.cols && (b.cols == 1 || addend.Shape[len(addend.Shape)-1] == b.cols):
		b.bias = cmp.Or(step.flushed, addend)
	case b.residual == nil && addend.Len() == b.product.Len() && takesResidual:
		b.residual = addend
	default:
		return false
	}
	return true
}

// start says, for one run, where the product goes and what to do to it.
func (b *boundEpilogue) start(inRegisters *gemm.Epilogue) (product []float32, rest gemm.Finisher) {
	floats := device.Slice[float32]
	inRegisters.Bias, inRegisters.Residual = floats(b.bias), floats(b.residual)
	inRegisters.ResidualStride, inRegisters.Clamp = b.cols, b.clamp
	return floats(b.product), b.rest
}
