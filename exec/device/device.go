// Package device is the contract between the executor and whatever runs kernels.
//
// Work is done at three times. A [Session] compiles each node once, when a model loads. A [Kernel]
// is bound once for each set of shapes in each workspace. The [Launch] that this gives runs many
// times, on one goroutine at a time, and should neither allocate nor decide anything.
// None of its names is promised.
package device

import (
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// Precision is the least exact arithmetic that a device may use for float32.
type Precision int

// The precisions.
const (
	FP32 Precision = iota
	TF32
	FP16
)

// Options are a model's settings for its devices.
type Options struct {
	Threads   int // 0 follows GOMAXPROCS
	Precision Precision
}

// Device is a processor that models can be loaded on.
type Device interface {
	// Name is what the user calls it, such as "cpu" or "cuda:0".
	Name() string
	// Open starts the session of one model.
	Open(Options) (Session, error)
}

// Session holds what one model keeps on a device. Compile and Passes are called while loading,
// on one goroutine; NewStream is called from any.
type Session interface {
	// Passes returns the device's passes. The table of package passes says when each runs.
	Passes() []rewrite.Pass
	// Compile prepares a static node whose operands and outputs are tensors of numbers. It returns
	// an *Unsupported if the device has no kernel that is right for every shape the node can meet.
	// It is not called for an [ops.Viewer]. The host is also asked about each node that [IsCall],
	// and whose operands are tensors.
	Compile(n *graph.Node) (*Kernel, error)
	// NewStream returns the queue of one workspace.
	NewStream() (Stream, error)
	// Close frees everything. The streams are closed first.
	Close() error
}

// Packer is a Session that knows how much memory its kernels keep for the operands that they
// absorbed. For another, those are taken to keep their size.
type Packer interface {
	PackedBytes() int
}

// Unsupported says why a device leaves a node to another.
type Unsupported struct{ Reason string }

func (u *Unsupported) Error() string { return u.Reason }

// Refuse returns an *Unsupported.
func Refuse(format string, args ...any) error { return &Unsupported{fmt.Sprintf(format, args...)} }

// Kernel is a compiled node. All workspaces share it, so Bind must be safe for concurrent use.
type Kernel struct {
	// Name is shown by inspect and the profile.
	Name string
	// Note, if not empty, tells users of a choice that the name does not explain.
	Note string
	// Absorbed lists the operands that the kernel does not read at run time: constants that it
	// packed when compiled, and operands that it reads from Args.Types. They get no memory.
	Absorbed []int
	// Roomy lists the operands that may have a [Room], which the launch looks at on each run.
	Roomy []int
	// Appends lists the results that can grow in an operand's Room.
	Appends []Append
	// A kernel that may append has none of the next three.
	//
	// TakesStrided, if not nil, reports whether the kernel can read an operand with these [Buffer.Strides].
	TakesStrided func(operand int, shape, strides []int) bool
	// GivesPitched, if not nil, reports whether the kernel can write a first result of this shape whose
	// rows, along the last axis, have even gaps between them. It must leave the gaps alone.
	GivesPitched func(in []graph.Type, shape []int) bool
	// Widths, if not nil, says that the result is the operands side by side along the last axis, and
	// how wide each is. See [Args.InPlace].
	Widths []int
	// Bind specialises the kernel to shapes that the shape rule accepted. It is not called if
	// every output is empty, but operands may be.
	Bind func(args *Args) (Launch, error)
}

// Launch does a node's work, or queues it on the stream. It writes every element of its outputs,
// which start as garbage and overlap no operand, apart from what an [Append] allows.
type Launch func(env *ops.Env) error

// Args describes one node to Bind. The buffers have their shapes, but get their memory only just
// before each run: a Launch keeps the *Buffer, and reads its Pointer every time.
type Args struct {
	Stream Stream
	Types  []graph.Type // of the operands; Const is set for the operator's ValueInputs
	In     []*Buffer    // nil where omitted
	Out    []*Buffer    // one for each type that the shape rule gave; nil where omitted, but never the first
	// InPlace lists the operands of a kernel with Widths that lie in their part of the result already.
	InPlace []int

	Results Results // nil, unless the node [IsCall]

	// Scratches and Literals are the buffers that Scratch and Literal have handed out.
	Scratches []*Buffer
	Literals  map[*Buffer]*tensor.Tensor
}

// Literal returns a buffer that holds a small, contiguous table which Bind worked out.
func (a *Args) Literal(t *tensor.Tensor) *Buffer {
	b := &Buffer{DType: t.DType(), Shape: t.Shape()}
	if a.Literals == nil {
		a.Literals = map[*Buffer]*tensor.Tensor{}
	}
	a.Literals[b] = t
	return b
}

// Scratch returns bytes that the launch has to itself while it runs. They start as garbage.
func (a *Args) Scratch(bytes int) *Buffer {
	b := bytesBuffer(bytes)
	a.Scratches = append(a.Scratches, b)
	return b
}

// Stream runs launches in order, for one goroutine at a time. On the host, a launch is done when
// it returns; a device with memory of its own has a [RemoteStream].
type Stream interface {
	// BindView returns the launch that copies a view of src, in dst's shape, into dst.
	// dst is not empty.
	BindView(dst, src *Buffer, view ops.View) (Launch, error)
	// Close frees the stream.
	Close() error
}
