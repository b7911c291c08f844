package vec

import (
	"math"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/tensor"
)

//go:generate go run -C ../../../tools ./asmgen elements vec

const (
	typedOperands = 3
	// group is the most elements that the assembly takes at once. It reads and writes a whole number of groups.
	group = 32
)

// span is one call of a typed kernel's assembly, which relies on the layout of an operand.
type span struct {
	dst unsafe.Pointer
	in  [typedOperands]struct {
		ptr  unsafe.Pointer
		step int // bytes from one element to the next, or 0 to reread one vector
	}
	// The assembly counts the elements down. It stops before the first few for which its formula does
	// not hold, unless marks is set: then it gives NaN for just those.
	left, marks int
	ahead       int
}

// staging is where a typed kernel spreads scalars, and computes less than a group.
type staging struct {
	span
	operands [typedOperands][group]uint64
	results  [group]uint64
}

// typed is the Go side of a kernel on any element types.
type typed struct {
	assembly func(*span)
	rest     Kernel
	sizes    []int // of the operands' elements
	size     int   // of the result's
	// rounds says that rest may differ in the last place, so that it must get only the elements that
	// the assembly refuses, or a result would depend on its neighbours.
	rounds bool
}

// Typed returns the vector kernel of a function, which has its name in package region, or nil if
// the level has none for these types. It leaves to rest the values that are rare and hard, such as
// angles above 2^40; sums, products and extremes have none, and so need no rest.
// Integers of one size are all named as the signed type, where the sign makes no difference.
func Typed(level isa.Level, name string, rest Kernel, out tensor.DType, in ...tensor.DType) Kernel {
	k := &typed{rest: rest, size: out.Size(), rounds: rest != nil && out.IsFloat() && name != "cast"}
	if k.assembly = typedAssembly(level, name+" "+in[len(in)-1].String()+" "+out.String()); k.assembly == nil {
		return nil
	}
	for _, dtype := range in {
		k.sizes = append(k.sizes, dtype.Size())
	}
	return k.run
}

func (o *Operand) at(row, col int) unsafe.Pointer { return unsafe.Add(o.Ptr, row*o.Row+col*o.Step) }

func bytesAt(p unsafe.Pointer, n int) []byte { return unsafe.Slice((*byte)(p), n) }

func (k *typed) dst(args *Args, row, col int) unsafe.Pointer {
	return unsafe.Add(args.Dst.Ptr, row*args.Dst.Row+col*k.size)
}

func (k *typed) run(args *Args) {
	args.staging.ahead = args.Ahead
	for row := range args.Rows {
		for i, size := range k.sizes {
			if o := &args.In[i]; o.Step == 0 && (row == 0 || o.Row != 0) {
				spread(&args.staging.operands[i], o.at(row, 0), size)
			}
		}
		k.row(args, row)
	}
}

// spread repeats an element over the widest vector.
func spread(to *[group]uint64, element unsafe.Pointer, size int) {
	var word uint64
	switch size {
	case 1:
		word = uint64(*(*uint8)(element)) * 0x0101010101010101
	case 2:
		word = uint64(*(*uint16)(element)) * 0x0001000100010001
	case 4:
		word = uint64(*(*uint32)(element)) * 0x0000000100000001
	default:
		word = *(*uint64)(element)
	}
	*(*[8]uint64)(to[:]) = [8]uint64{word, word, word, word, word, word, word, word}
}

func (k *typed) row(args *Args, row int) {
	for col := 0; col < args.Cols; {
		if col > args.Cols-group && args.Cols >= group && !k.inPlace(args) {
			col = args.Cols - group // computing some twice is cheaper than copying the others
		}
		whole := (args.Cols - col) &^ (group - 1)
		if whole > 0 {
			done := k.call(args, row, col, whole, false)
			if col += done; done == whole {
				continue
			}
		}
		n := min(group, args.Cols-col)
		if !k.rounds && whole > 0 || k.call(args, row, col, n, true) < n {
			k.leave(args, row, col, args.Cols-col, k.dst(args, row, col))
			return
		}
		results := unsafe.Pointer(&args.staging.results)
		for i := 0; k.rounds && i < n; i++ {
			if at := unsafe.Add(results, i*k.size); isNaN(at, k.size) {
				k.leave(args, row, col+i, 1, at)
			}
		}
		copy(bytesAt(k.dst(args, row, col), n*k.size), bytesAt(results, n*k.size))
		col += n
	}
}

func (k *typed) inPlace(args *Args) bool {
	return slices.ContainsFunc(args.In[:len(k.sizes)], func(o Operand) bool { return o.Ptr == args.Dst.Ptr })
}

func isNaN(at unsafe.Pointer, size int) bool {
	if size == 4 {
		return math.IsNaN(float64(*(*float32)(at)))
	}
	return math.IsNaN(*(*float64)(at))
}

// call runs the assembly on n elements, in place or else on copies, and returns at least n unless it stopped early.
func (k *typed) call(args *Args, row, col, n int, staged bool) (done int) {
	s := &args.staging
	if s.dst, s.left, s.marks = k.dst(args, row, col), n, 0; staged {
		if s.dst = unsafe.Pointer(&s.results); k.rounds {
			s.marks = 1
		}
	}
	for i, size := range k.sizes {
		o, from := &args.In[i], unsafe.Pointer(&s.operands[i])
		if o.Step != 0 && staged {
			copy(bytesAt(from, n*size), bytesAt(o.at(row, col), n*size))
		} else if o.Step != 0 {
			from = o.at(row, col)
		}
		s.in[i].ptr, s.in[i].step = from, o.Step
	}
	k.assembly(&s.span)
	return n - s.left
}

// leave has rest compute n elements of a row.
func (k *typed) leave(args *Args, row, col, n int, to unsafe.Pointer) {
	dst, rows, cols := args.Dst.Ptr, args.Rows, args.Cols
	var in [typedOperands]unsafe.Pointer
	for i := range k.sizes {
		in[i], args.In[i].Ptr = args.In[i].Ptr, args.In[i].at(row, col)
	}
	args.Dst.Ptr, args.Rows, args.Cols = to, 1, n
	k.rest(args)
	args.Dst.Ptr, args.Rows, args.Cols = dst, rows, cols
	for i := range k.sizes {
		args.In[i].Ptr = in[i]
	}
}
