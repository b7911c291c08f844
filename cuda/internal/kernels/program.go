package kernels

import (
	"fmt"
	"math"
	"strings"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/num/nest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// maxProgramOperands keeps the strides of a program within the 4 KB that a kernel's arguments may take.
const maxProgramOperands = 48

func checkProgram(p *region.Program) error {
	if p == nil {
		return device.Refuse("these operands have no elementwise program")
	}
	if len(p.Inputs) > maxProgramOperands {
		return device.Refuse("a kernel takes at most %d operands", maxProgramOperands)
	}
	for _, in := range p.Instrs {
		if !gpu.Computes(in.Type) {
			return device.Refuse("kernels do no arithmetic on %s", in.Type)
		}
	}
	return nil
}

// programCode is an elementwise program as CUDA C++, which is generated once for each node.
type programCode struct {
	*region.Program
	body string // computes element `lane` of each `outN` from those of each `in.xN` and of `result`
	// hasResult says that input 0 is not in memory: it is what the kernel has computed.
	hasResult bool
	fault     gpu.Fault // of a divisor of zero; 0 if there can be none
}

// resultUse says how a program takes what its kernel has computed, which is held as float if it is narrower.
type resultUse int

const (
	noResult resultUse = iota
	unroundedResult
	roundedResult // to its type, as a node of its own would get it
)

// resultUse spares the results that fp16 precision narrowed, some of which need float32's range.
func (s *session) resultUse() resultUse {
	if s.precision == device.FP16 {
		return unroundedResult
	}
	return roundedResult
}

func newProgramCode(p *region.Program, use resultUse) *programCode {
	var b strings.Builder
	for i, in := range p.Instrs {
		fmt.Fprintf(&b, "    const wide_t<%s> v%d = %s;\n", gpu.TypeName(in.Type), i, expression(&in, use))
	}
	for i, out := range p.Outputs {
		if last := p.Instrs[out]; last.Func == region.Cast {
			out = last.Args[0] // storing converts
		}
		fmt.Fprintf(&b, "    out%d[lane] = convert<%s>(v%d);\n", i, gpu.TypeName(p.OutputType(i)), out)
	}
	return &programCode{Program: p, body: b.String(), hasResult: use != noResult}
}

func (p *programCode) checkDivisors(fault gpu.Fault) {
	p.fault = fault
	for _, by := range p.Divisors() {
		p.body += fmt.Sprintf("    if (v%d == 0) a.fault.report(0, 0);\n", by)
	}
}

// expression spells an instruction. Narrow floats are held as float, and the functions are in functions.cuh.
func expression(in *region.Instr, use resultUse) string {
	name := gpu.TypeName(in.Type)
	switch {
	case in.Func == region.Input && in.Index == 0 && use == unroundedResult:
		return "result[lane]"
	case in.Func == region.Input && in.Index == 0 && use == roundedResult:
		return fmt.Sprintf("widen(convert<%s>(result[lane]))", name)
	case in.Func == region.Input:
		return fmt.Sprintf("widen(in.at%d(lane))", in.Index)
	case in.Func == region.Const && in.Type == tensor.Float64:
		return fmt.Sprintf("__longlong_as_double(%#xull)", math.Float64bits(in.Float))
	case in.Func == region.Const && in.Type.IsFloat():
		return fmt.Sprintf("__uint_as_float(%#xu)", math.Float32bits(float32(in.Float)))
	case in.Func == region.Const:
		return fmt.Sprintf("(%s)%#xull", name, uint64(in.Int))
	case in.Func == region.Cast:
		return fmt.Sprintf("widen(convert<%s>(v%d))", name, in.Args[0])
	}
	args := make([]string, in.Func.Arity())
	for i, arg := range in.Operands() {
		args[i] = fmt.Sprintf("v%d", arg)
	}
	return fmt.Sprintf("fn_%s(%s)", in.Func, strings.Join(args, ", "))
}

// epilogueOf returns the code that stores the result of a node that may be lowered: its epilogue,
// or else a plain store. Its operands are the buffers of the node's inputs from BaseInputs on.
func (s *session) epilogueOf(n *graph.Node) *programCode {
	if epilogue := compound.AsLowered(n).Epilogue; epilogue != nil {
		return newProgramCode(epilogue, s.resultUse())
	}
	return plainStore(n.Outputs[0].Type.DType)
}

// plainStore returns the code that stores a result as it is.
func plainStore(dtype tensor.DType) *programCode {
	var b region.Builder
	return newProgramCode(ops.Must(b.Finish(b.Input(dtype))), unroundedResult)
}

var scalarFunctions = string(ops.Must(files.ReadFile("functions.cuh")))

// declare gives a kernel the program, for these operands (without the result, if it has one) and
// outputs. For a row-major position i of the outputs, and the V elements from there on, it has:
//
//	Operands<V> fetch<V>(a, i)             // loads the operands
//	void finish<V>(a, i, operands, result) // computes and stores; result is an array of V floats or doubles
//	void apply<V>(a, i, result)            // both; without a result, leave it out
//
// V is a power of two that divides i, and either the length that declare returns or the outputs'
// last dimension. The names a.x0, a.y0 and so on, and a.shape, are taken.
func (p *programCode) declare(c *gpu.Call, operands, outputs []*device.Buffer) (run int) {
	shape := outputs[0].Shape
	views := [][]int{ops.DenseStrides(shape)}
	for _, b := range operands {
		views = append(views, ops.BroadcastStrides(b.Shape, shape))
	}
	outer, inner := nest.Pop(nest.Merge(shape, views...), len(views))
	lengths, strides := columns(append(outer, inner), len(views))
	if c.Divisors("shape", lengths); p.fault != 0 {
		c.Fault(p.fault)
	}

	var fields, loads, results, stores strings.Builder
	for i, b := range operands {
		index := i
		if p.hasResult {
			index++
		}
		name, offset := fmt.Sprintf("x%d", index), "i"
		c.In(name, b)
		if b.Len() == 1 && outputs[0].Len() != 1 {
			offset = "0"
		} else if b.Len() != outputs[0].Len() {
			c.Ints(name+"_strides", strides[i+1])
			offset = fmt.Sprintf("offset_of<%d>(i, a.shape, a.%s_strides)", len(lengths), name)
		}
		width, lane := "V", "lane"
		if inner.Strides[i+1] == 0 {
			width, lane = "1", "0"
		}
		fmt.Fprintf(&fields, "  Vec<%[1]s_t, %[2]s> %[1]s;\n  INLINE %[1]s_t at%[3]d(int lane) const { return %[1]s[%[4]s]; }\n", name, width, index, lane)
		fmt.Fprintf(&loads, "  in.%[1]s = load<%[2]s>(a.%[1]s + %[3]s);\n", name, width, offset)
	}
	for i := range p.Outputs {
		fmt.Fprintf(&results, "  Vec<%s, V> out%d;\n", gpu.TypeName(p.OutputType(i)), i)
		if outputs[i] != nil {
			c.Out(fmt.Sprintf("y%d", i), outputs[i])
			fmt.Fprintf(&stores, "  store<V>(a.y%d + i, out%d);\n", i, i)
		}
	}
	c.Code(scalarFunctions).Code(fmt.Sprintf(programTemplate, &fields, &loads, &results, p.body, &stores))
	return inner.Len
}

const programTemplate = `template <int V> struct Operands {
%s};
template <int V> INLINE Operands<V> fetch(const Args& a, index_t i) {
  Operands<V> in;
%s  return in;
}
template <int V, class R> INLINE void finish(const Args& a, index_t i, const Operands<V>& in, const R& result) {
%s#pragma unroll
  for (int lane = 0; lane < V; lane++) {
%s  }
%s}
template <int V, class R = int> INLINE void apply(const Args& a, index_t i, const R& result = 0) {
  finish<V>(a, i, fetch<V>(a, i), result);
}`

// columns splits merged axes into their lengths, and a list of strides for each view.
func columns(axes []nest.Axis, views int) (lengths []int, strides [][]int) {
	strides = make([][]int, views)
	for _, axis := range axes {
		lengths = append(lengths, axis.Len)
		for view, stride := range axis.Strides {
			strides[view] = append(strides[view], stride)
		}
	}
	return lengths, strides
}
