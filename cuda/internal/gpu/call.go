package gpu

import (
	_ "embed"
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"strings"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

//go:embed prelude.cuh
var prelude string

// Source is the CUDA C++ of one kernel. It defines `void run(const Args& a)`, which every thread
// of a launch runs. It may use the prelude, and whatever its Call declares.
type Source struct {
	Name string
	Text string
}

func entryName(s *Source) string { return "kiln_" + s.Name }

// Call builds a launch. Each method that adds an argument also declares it as a field of the
// kernel's struct Args, so the two sides cannot disagree. Arguments are free to vary; each new
// combination of types, list lengths, definitions and generated code is compiled anew.
type Call struct {
	stream *Stream
	source *Source

	definitions, fields, code strings.Builder
	wide                      bool
	waitsItself               bool

	parameter []byte
	buffers   []bufferArgument
	updates   []func(env *ops.Env) // of the arguments that each run sets
}

type bufferArgument struct {
	buffer *device.Buffer
	driver.Operand
}

// Call starts a launch of a kernel on the stream.
func (s *Stream) Call(source *Source) *Call { return &Call{stream: s, source: source} }

var typeNames = map[tensor.DType]string{
	tensor.Float32: "float", tensor.Float64: "double", tensor.Float16: "half", tensor.BFloat16: "bfloat", tensor.Bool: "bool",
	tensor.Int8: "i8", tensor.Int16: "i16", tensor.Int32: "i32", tensor.Int64: "i64",
	tensor.Uint8: "u8", tensor.Uint16: "u16", tensor.Uint32: "u32", tensor.Uint64: "u64",
}

// Computes reports whether kernels can do arithmetic on a type. The others can only be moved.
func Computes(dtype tensor.DType) bool { return typeNames[dtype] != "" }

// TypeName returns the prelude's name for an element type, or for its bits if it is only moved.
func TypeName(dtype tensor.DType) string {
	if name, ok := typeNames[dtype]; ok {
		return name
	}
	return bitsName(dtype.Size())
}

func bitsName(bytes int) string { return fmt.Sprintf("u%d", 8*bytes) }

// field appends a value to the parameter, aligned as C aligns it, and returns its offset.
func (c *Call) field(declaration string, alignment int, value any) int {
	c.fields.WriteString("  " + declaration + ";\n")
	c.parameter = append(c.parameter, make([]byte, -len(c.parameter)&(alignment-1))...)
	offset := len(c.parameter)
	c.parameter = ops.Must(binary.Append(c.parameter, binary.LittleEndian, value))
	return offset
}

func (c *Call) pointer(qualifier, name string, b *device.Buffer, element func(tensor.DType) string) *Call {
	if c.Define("HAS_"+strings.ToUpper(name), b != nil); b == nil {
		return c
	}
	fmt.Fprintf(&c.definitions, "typedef %s %s_t;\n", element(b.DType), name)
	offset := c.field(qualifier+name+"_t* "+name, 8, uint64(0))
	c.buffers = append(c.buffers, bufferArgument{b, driver.Operand{Name: name, Offset: offset, Bytes: b.Size(), Written: qualifier == ""}})
	return c
}

// In declares `const name_t* name`, where name_t is the buffer's element type. HAS_NAME is 1; or for
// a nil buffer it is 0, and nothing else is declared.
func (c *Call) In(name string, b *device.Buffer) *Call { return c.pointer("const ", name, b, TypeName) }

// Out is In for a buffer that the kernel writes.
func (c *Call) Out(name string, b *device.Buffer) *Call { return c.pointer("", name, b, TypeName) }

// InBits is In with name_t as the unsigned type of 1, 2, 4, 8 or 16 bytes, for a kernel that only moves data.
func (c *Call) InBits(name string, b *device.Buffer, bytes int) *Call {
	return c.pointer("const ", name, b, func(tensor.DType) string { return bitsName(bytes) })
}

// OutBits is InBits for a buffer that the kernel writes.
func (c *Call) OutBits(name string, b *device.Buffer, bytes int) *Call {
	return c.pointer("", name, b, func(tensor.DType) string { return bitsName(bytes) })
}

// Scratch is [device.Args.Scratch] with a type and a shape.
func Scratch(args *device.Args, dtype tensor.DType, shape ...int) *device.Buffer {
	b := args.Scratch(0)
	b.DType, b.Shape = dtype, shape
	return b
}

// Int declares `i64 name`.
func (c *Call) Int(name string, value int) *Call {
	c.field("i64 "+name, 8, int64(value))
	return c
}

// Varying is Int for a value that is known only when the launch runs, such as the size of a Room.
func (c *Call) Varying(name string, value func() int) *Call {
	offset := c.field("i64 "+name, 8, int64(0))
	c.updates = append(c.updates, func(*ops.Env) { binary.LittleEndian.PutUint64(c.parameter[offset:], uint64(value())) })
	return c
}

// Flag is Varying for a condition.
func (c *Call) Flag(name string, holds func() bool) *Call {
	return c.Varying(name, func() int {
		if holds() {
			return 1
		}
		return 0
	})
}

// Int32 declares `int name`. A value that does not fit fails the binding.
func (c *Call) Int32(name string, value int) *Call {
	if value != int(int32(value)) {
		panic(fmt.Sprintf("%s of the %s kernel is %d, which is too large", name, c.source.Name, value))
	}
	c.field("int "+name, 4, int32(value))
	return c
}

// Float declares `float name`.
func (c *Call) Float(name string, value float64) *Call {
	c.field("float "+name, 4, float32(value))
	return c
}

// Double declares `double name`.
func (c *Call) Double(name string, value float64) *Call {
	c.field("double "+name, 8, value)
	return c
}

// Ints declares `i64 name[n]`. C has no empty array, so an empty list has one unused element.
func (c *Call) Ints(name string, values []int) *Call {
	list := make([]int64, max(len(values), 1))
	for i, v := range values {
		list[i] = int64(v)
	}
	c.field(fmt.Sprintf("i64 %s[%d]", name, len(list)), 8, list)
	return c
}

// VaryingInts is Ints for a list of some length that is known only when the launch runs.
func (c *Call) VaryingInts(name string, length int, values func() []int) *Call {
	offset := c.field(fmt.Sprintf("i64 %s[%d]", name, length), 8, make([]int64, length))
	c.updates = append(c.updates, func(*ops.Env) {
		for i, v := range values() {
			binary.LittleEndian.PutUint64(c.parameter[offset+8*i:], uint64(v))
		}
	})
	return c
}

// divisor is the prelude's Divisor: a number, and the multiplication that divides 31-bit numbers by it.
type divisor struct {
	Value             int64
	Multiplier, Shift uint32
}

func newDivisor(value int) divisor {
	d := uint64(max(value, 1))
	if d > math.MaxInt32 {
		return divisor{int64(d), 0, 31}
	}
	shift := bits.Len64(d - 1)
	return divisor{int64(d), uint32((1<<shift-d)<<32/d + 1), uint32(shift)}
}

// Divisor declares `Divisor name`, which divides an index_t quickly. Zero stands as one.
func (c *Call) Divisor(name string, value int) *Call {
	c.field("Divisor "+name, 8, newDivisor(value))
	return c
}

// Divisors declares `Divisor name[n]`, like Ints.
func (c *Call) Divisors(name string, values []int) *Call {
	list := make([]divisor, max(len(values), 1))
	for i, v := range values {
		list[i] = newDivisor(v)
	}
	c.field(fmt.Sprintf("Divisor %s[%d]", name, len(list)), 8, list)
	return c
}

// Random declares `Philox random`, the node's random numbers in each run.
func (c *Call) Random(ownSeed *uint64) *Call {
	offset := c.field("Philox random", 8, [2]uint64{})
	c.updates = append(c.updates, func(env *ops.Env) {
		source := env.Source(ownSeed)
		binary.LittleEndian.PutUint64(c.parameter[offset:], source.Key)
		binary.LittleEndian.PutUint64(c.parameter[offset+8:], source.Nonce)
	})
	return c
}

// Fault declares `Fault fault`, whose report(value, limit) makes the run fail.
func (c *Call) Fault(f Fault) *Call { return c.NamedFault("fault", f) }

// NamedFault is Fault for a kernel that has several.
func (c *Call) NamedFault(name string, f Fault) *Call {
	c.field("Fault "+name, 8, [2]uint64{c.stream.fault.address, uint64(f)})
	return c
}

// Define adds a macro. Booleans become 0 and 1.
func (c *Call) Define(name string, value any) *Call {
	if flag, ok := value.(bool); ok {
		if value = 0; flag {
			value = 1
		}
	}
	fmt.Fprintf(&c.definitions, "#define %s %v\n", name, value)
	return c
}

// Code adds text between struct Args and the source.
func (c *Call) Code(text string) *Call {
	c.code.WriteString(text + "\n")
	return c
}

// Counts says that the kernel counts up to n in an index_t. That type is u32 while n and the length
// of every buffer are below 2^30, which leaves room for a stride past the end, and otherwise u64.
func (c *Call) Counts(n int) *Call {
	c.wide = c.wide || n >= 1<<30
	return c
}

// WaitsItself says that every thread calls wait_for_inputs() itself, before it touches any buffer
// but a weight and before it returns. What comes earlier overlaps with the kernel before.
func (c *Call) WaitsItself() *Call {
	c.waitsItself = true
	return c
}

// Geometry is the shape of a launch. A zero in Grid stands for one.
type Geometry struct {
	Grid    [3]int
	Threads int // in a block, along x; the source sees it as THREADS
	// MinBlocks is how many blocks should fit on a multiprocessor, which limits their registers.
	MinBlocks int
	Shared    int    // bytes of dynamic shared memory
	Cluster   [3]int // blocks that run together, from compute capability 9.0; zero for none
}

// Over launches enough threads for a source that visits n items with FOR_EACH.
func (c *Call) Over(n int) device.Launch {
	const threads, maxBlocks = 256, 1 << 20
	return c.Counts(n).Launch(Geometry{Grid: [3]int{min((n+threads-1)/threads, maxBlocks)}, Threads: threads})
}

// Launch finishes the Call, and starts to compile its kernel.
func (c *Call) Launch(g Geometry) device.Launch {
	operands := make([]driver.Operand, len(c.buffers))
	for i, arg := range c.buffers {
		operands[i] = arg.Operand
		c.Counts(arg.Bytes)
	}
	c.parameter = append(c.parameter, make([]byte, -len(c.parameter)&7)...)
	m := c.module(g)
	launch := &driver.Launch{
		Grid:    [3]int{max(g.Grid[0], 1), max(g.Grid[1], 1), max(g.Grid[2], 1)},
		Threads: g.Threads, Shared: g.Shared, Cluster: g.Cluster, Parameter: c.parameter, Operands: operands,
	}
	context, simulated := c.stream.card.context, c.stream.card.Simulated()
	return func(env *ops.Env) (err error) {
		if launch.Kernel == 0 {
			if launch.Kernel, err = m.kernel(context, g.Shared); err != nil {
				return err
			}
		}
		for i, arg := range c.buffers {
			if binary.LittleEndian.PutUint64(c.parameter[arg.Offset:], arg.buffer.Device); simulated {
				operands[i].Bytes = arg.buffer.Span()
			}
		}
		for _, update := range c.updates {
			update(env)
		}
		return c.stream.launch(launch)
	}
}

func (c *Call) module(g Geometry) *module {
	index, wait, bounds := "u32", "wait_for_inputs(); ", "THREADS"
	if c.wide {
		index = "u64"
	}
	if c.waitsItself {
		wait = ""
	}
	if g.MinBlocks > 0 {
		bounds = fmt.Sprintf("THREADS, %d", g.MinBlocks)
	}
	generated := fmt.Sprintf(`#define THREADS %d
typedef %s index_t;
%sstruct Args {
%s};
__forceinline__ void run(const Args& a);
extern "C" __global__ void __launch_bounds__(%s) %s(const __grid_constant__ Args a) { %srun(a); }
%s`, g.Threads, index, &c.definitions, &c.fields, bounds, entryName(c.source), wait, &c.code)
	source := c.source
	return c.stream.card.module(moduleKey{source, generated}, func() string {
		return fmt.Sprintf("%s%s#line 1 %q\n%s", prelude, generated, source.Name+".cu", source.Text)
	})
}
