package kernels

import (
	"math"
	"slices"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/num/nest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/reduction"
	"github.com/kiln/kiln/tensor"
)

func init() {
	device.Register(registry, checkReduction[*reduction.Reduce], compileReduce)
	device.Register(registry, checkReduction[*reduction.ArgReduce], compileArgReduce)
}

func checkReduction[Op graph.Op](_ *session, n *graph.Node, _ Op) error {
	if dtype := n.Inputs[0].Type.DType; !gpu.Computes(dtype) {
		return device.Refuse("kernels do no arithmetic on %s", dtype)
	}
	return nil
}

// reducer names a kind and a state of reduce.cu, and the type of their arithmetic.
type reducer struct {
	kind, state string
	arithmetic  tensor.DType
	selectLast  bool
}

// reductionType returns the type in which the elements of a row are combined.
func reductionType(dtype tensor.DType) tensor.DType {
	switch {
	case dtype == tensor.Float64:
		return dtype
	case dtype.IsFloat():
		return tensor.Float32
	case dtype.IsUnsigned() || dtype == tensor.Bool:
		return tensor.Uint64
	default:
		return tensor.Int64
	}
}

func compileReduce(s *session, n *graph.Node, op *reduction.Reduce) (*device.Kernel, error) {
	dtype := n.Inputs[0].Type.DType
	r := reducer{kind: op.Kind.String(), state: "Fold", arithmetic: reductionType(dtype)}
	if op.Kind == reduction.ReduceLogSumExp {
		r.state = "Exponentials"
	}
	fractional := op.Kind == reduction.ReduceL2 || op.Kind == reduction.ReduceLogSum || op.Kind == reduction.ReduceLogSumExp
	// A part of a product can leave the range of float32 although the whole is within it.
	if dtype.IsFloat() && op.Kind == reduction.ReduceProd || !dtype.IsFloat() && fractional {
		r.arithmetic = tensor.Float64
	}
	return &device.Kernel{Name: "reduce", Absorbed: ops.ValueInputs(op), Bind: func(args *device.Args) (device.Launch, error) {
		axes, _ := op.ResolveAxes(args.Types)
		return s.reduce(args, r, axes), nil
	}}, nil
}

func compileArgReduce(s *session, n *graph.Node, op *reduction.ArgReduce) (*device.Kernel, error) {
	r := reducer{kind: "ArgMax", state: "Extreme", arithmetic: reductionType(n.Inputs[0].Type.DType), selectLast: op.SelectLast}
	if op.Min {
		r.kind = "ArgMin"
	}
	return &device.Kernel{Name: "arg-reduce", Bind: func(args *device.Args) (device.Launch, error) {
		return s.reduce(args, r, []int{ops.Must(ops.Axis(op.Axis, len(args.In[0].Shape)))}), nil
	}}, nil
}

// reducePlan is one launch of reduce.cu. A row is what becomes one result.
type reducePlan struct {
	x, y                 *device.Buffer
	fromStates, toStates bool
	kept, reduced        []nest.Axis
	teams                teams
	width                int
	teamRows             int // 1, or the width if vectors lie across rows
	vectors, parts       int // of a row
}

// planReduction splits rows into parts if they are too few to fill the card, or too long to add up accurately.
func (s *session) planReduction(shape, axes []int, widest int) reducePlan {
	keptShape, reducedShape := slices.Clone(shape), slices.Repeat([]int{1}, len(shape))
	for _, axis := range axes {
		keptShape[axis], reducedShape[axis] = 1, shape[axis]
	}
	dense := ops.DenseStrides(shape)
	p := reducePlan{kept: nest.Merge(keptShape, dense), reduced: nest.Merge(reducedShape, dense), width: 1, teamRows: 1}
	rows, size, neighbours := ops.Product(keptShape), ops.Product(reducedShape), 1
	if _, last := nest.Pop(p.kept, 1); last.Strides[0] == 1 && size > 0 {
		p.width = vectorWidth(min(widest, 4, powerOfTwoFrom(last.Len)/2), last.Len)
		p.teamRows, p.vectors, neighbours = p.width, size, last.Len/p.width
	} else {
		_, last = nest.Pop(p.reduced, 1)
		p.width = vectorWidth(widest, last.Len)
		p.vectors = size / p.width
	}
	const fewest, usual, most = 4, 16, 1024 // vectors for a lane
	groups := rows / p.teamRows
	lanes := max(ceilDiv(p.vectors, usual), min(ceilDiv(p.vectors, fewest), s.busyThreads()/groups))
	if neighbours == 1 {
		lanes = max(lanes, min(p.vectors/2, 8)) // so that a team reads whole lines
	}
	p.teams = newTeams(neighbours, lanes)
	each := ceilDiv(p.vectors, p.teams.lanes)
	p.parts = max(1, ceilDiv(each, most), min(each/usual, 2*s.busyThreads()/(groups*p.teams.lanes)))
	return p
}

func (s *session) reduce(args *device.Args, r reducer, axes []int) device.Launch {
	x, y := args.In[0], args.Out[0]
	lowest, highest := uint64(0), uint64(math.MaxUint64)>>(64-x.DType.Bits())
	if r.arithmetic == tensor.Int64 {
		highest >>= 1
		lowest = ^highest
	}
	launch := func(p reducePlan) device.Launch {
		keptShape, keptStrides := columns(p.kept, 1)
		shape, strides := columns(p.reduced, 1)
		c := streamOf(args).call("reduce", "team").In("x", p.x).Out("y", p.y).Code("typedef "+gpu.TypeName(r.arithmetic)+" R;").
			Define("KIND", r.kind).Define("STATE", r.state).Define("SELECT_LAST", r.selectLast).
			Define("FROM_STATES", p.fromStates).Define("TO_STATES", p.toStates).Define("WIDTH", p.width).
			Define("KEPT_RANK", len(keptShape)).Divisors("kept_shape", keptShape).Ints("kept_strides", keptStrides[0]).
			Define("RANK", len(shape)).Divisors("shape", shape).Ints("strides", strides[0]).
			Int("rows", y.Len()).Int("vectors", p.vectors).Int("span", ceilDiv(p.vectors, p.parts)).
			Int("count", x.Len()/y.Len()).Int("lowest", int(lowest)).Int("highest", int(highest))
		return p.teams.launch(c, y.Len()/p.teamRows, p.parts)
	}
	first := s.planReduction(x.Shape, axes, min(16/x.DType.Size(), 8))
	if first.x, first.y = x, y; first.parts == 1 {
		return launch(first)
	}
	first.y, first.toStates = gpu.Scratch(args, tensor.Uint64, y.Len(), first.parts, 2), true
	second := reducePlan{
		x: first.y, y: y, fromStates: true, kept: []nest.Axis{{Len: y.Len(), Strides: []int{first.parts}}},
		teams: newTeams(1, ceilDiv(first.parts, 4)), width: 1, teamRows: 1, vectors: first.parts, parts: 1,
	}
	return inOrder(launch(first), launch(second))
}
