package cpu

import (
	"fmt"
	"slices"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/cpu/internal/weights"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/moe"
)

func init() { device.Register(registry, nil, compileMixture) }

// expertRows is the most tokens that an expert takes at once, which bounds the working memory.
const expertRows = 288

func compileMixture(s *session, n *graph.Node, op *moe.Mixture) (*device.Kernel, error) {
	packed := slices.Concat(weights.Experts{Layer: op.Layers[0]}.Operands(), weights.Experts{Layer: op.Layers[1]}.Operands())
	if err := needFloat32(n.Inputs[moe.Tokens]); err != nil {
		return nil, err
	}
	if err := needConstants(n, packed...); err != nil {
		return nil, err
	}
	packed = slices.DeleteFunc(packed, func(at int) bool { return n.Inputs[at] == nil })
	sizes, err := mixtureSizes(n, op)
	if err != nil {
		return nil, err
	}
	var layers [2]expertLayer
	for i, size := range sizes {
		layers[i] = expertLayer{Layer: op.Layers[i], n: size.N, k: size.K}
		layers[i].packed, _ = s.pack(n, layers[i].format(size.Experts))
	}
	return s.kernel("experts", func(args *device.Args) (device.Launch, error) {
		if width := args.Out[0].Shape[len(args.Out[0].Shape)-1]; width != layers[0].k {
			return nil, fmt.Errorf("the tokens have %d values, but the experts take %d", width, layers[0].k)
		}
		return s.bindMixture(args, op, &layers).run, nil
	}, packed...), nil
}

// expertLayer is one layer of every expert.
type expertLayer struct {
	moe.Layer
	n, k   int
	packed weights.Weights
}

func (l *expertLayer) format(experts int) weights.Format {
	if l.Bits == 0 {
		return weights.Float32{Operand: l.Weights, Stack: gemm.Stack{Count: experts, K: l.k, N: l.n, Transposed: true, Scale: 1}}
	}
	return weights.Experts{Layer: l.Layer, Count: experts, N: l.n, K: l.k}
}

// mixtureSizes finds the sizes for which the weights are valid. Where the width of a token is not
// known yet, the weights tell it.
func mixtureSizes(n *graph.Node, op *moe.Mixture) (moe.Sizes, error) {
	types, hidden := n.InputTypes(), 0
	x := types[moe.Tokens]
	if x.Rank() > 0 {
		hidden, _ = x.Shape[x.Rank()-1].Int()
	}
	if second := types[op.Layers[1].Weights]; hidden == 0 && second.Rank() == 3 {
		hidden, _ = second.Shape[1].Int()
	}
	types[moe.Tokens] = graph.TensorOf(x.DType, graph.KnownShape(1, hidden))
	for _, at := range []int{moe.Logits, op.Shares} {
		if moe.Operand(types, at).Present() {
			types[at] = graph.TensorOf(x.DType, graph.UnknownShape(2))
		}
	}
	if _, err := op.Infer(types); err != nil { // in a branch, that counts only if the node runs
		return moe.Sizes{}, device.Refuse("%v", err)
	}
	sizes, _ := op.SizesFor(types, hidden)
	return sizes, nil
}

// mixture is a MoE or a QMoE of known shapes. Each expert multiplies all of its tokens together.
type mixture struct {
	*moe.Mixture
	layers   *[2]expertLayer
	in       []*device.Buffer
	out      *device.Buffer
	routes   *moe.Routes[float32]
	products [2]weights.Product // by layer
	expert   [1]gemm.Pair       // that they multiply by
	each     *vec.Runner

	rows, inner, gates, values, scratch *device.Buffer
	share, alpha, linear, cubic, zero   float32 // here so that kernels can point at them
}

func (s *session) bindMixture(args *device.Args, op *moe.Mixture, layers *[2]expertLayer) *mixture {
	tokens, experts := args.In[moe.Logits].Shape[0], args.In[moe.Logits].Shape[1]
	rows := min(tokens, expertRows)
	m := &mixture{
		Mixture: op, layers: layers, in: args.In, out: args.Out[0], routes: moe.NewRoutes[float32](op, tokens, experts),
		each: &vec.NewRunners(s.level, 1)[0],
		rows: floatScratch(args, rows*layers[0].k), inner: floatScratch(args, rows*layers[0].n),
		alpha: float32(op.Alpha), linear: moe.GELULinear, cubic: moe.GELUCubic,
	}
	if op.Activation == moe.SwiGLU {
		m.gates, m.values = floatScratch(args, rows*layers[1].k), floatScratch(args, rows*layers[1].k)
	}
	scratch := 0
	for i, l := range layers {
		m.products[i] = l.packed.NewProduct()
		for count := 1; count <= rows; count++ { // fewer rows may take other kernels, which need more
			m.products[i].Plan(count, m.expert[:])
			scratch = max(scratch, m.products[i].Scratch())
		}
	}
	m.scratch = floatScratch(args, scratch)
	return m
}

func (m *mixture) run(env *ops.Env) error {
	defer m.each.Forget()
	floats := device.Slice[float32]
	m.routes.Choose(floats(m.in[moe.Logits]), floats(moe.Operand(m.in, m.Shares)))
	clear(floats(m.out))
	for expert := range m.in[moe.Logits].Shape[1] {
		for visits := m.routes.Of(expert); len(visits) > 0 && !pool.Stopped(env.Context); {
			count := min(len(visits), expertRows)
			m.visit(env, expert, visits[:count])
			visits = visits[count:]
		}
	}
	return nil
}

func (m *mixture) visit(env *ops.Env, expert int, visits []moe.Visit) {
	floats, hidden := device.Slice[float32], m.layers[0].k
	x, y, rows, inner := floats(m.in[moe.Tokens]), floats(m.out), floats(m.rows), floats(m.inner)
	for i, v := range visits {
		copy(rows[i*hidden:][:hidden], x[v.Token*hidden:])
	}
	m.multiply(env, 0, expert, len(visits), inner, rows)
	m.activate(inner[:len(visits)*m.layers[0].n])
	m.multiply(env, 1, expert, len(visits), rows, inner)
	m.each.Size(1, hidden)
	for i, v := range visits {
		sum := vec.Matrix(y[v.Token*hidden:], 0)
		m.share = float32(v.Share)
		m.each.Map(vec.MulAdd, sum, vec.Matrix(rows[i*hidden:], 0), vec.Scalar(&m.share), sum)
	}
}

func (m *mixture) multiply(env *ops.Env, layer, expert, rows int, c, a []float32) {
	l, product := &m.layers[layer], m.products[layer]
	m.expert[0].B = expert
	product.Plan(rows, m.expert[:])
	o := product.Next()
	o.A, o.C, o.Scratch, o.Stop = a, c, device.Slice[float32](m.scratch), env.Context
	product.RunNext()
	if bias := device.Slice[float32](m.in[l.Bias]); bias != nil {
		m.each.Size(rows, l.n).Map(vec.Add, vec.Matrix(c, l.n), vec.Matrix(c, l.n), vec.Matrix(bias[expert*l.n:], 0))
	}
}

// activate leaves the inputs of the second layer at the start of the results of the first.
func (m *mixture) activate(inner []float32) {
	x, each := vec.Matrix(inner, 0), m.each.Size(1, len(inner))
	switch m.Activation {
	case moe.ReLU:
		each.Map(vec.Max, x, x, vec.Scalar(&m.zero))
	case moe.GELU:
		each.Map(vec.CubicGate, x, x, vec.Scalar(&m.linear), vec.Scalar(&m.cubic))
	case moe.SiLU:
		each.Map(vec.SiLU, x, x)
	case moe.SwiGLU:
		gates, values := device.Slice[float32](m.gates)[:len(inner)/2], device.Slice[float32](m.values)
		limit, beta := float32(m.Limit), float32(m.Beta)
		for i := range gates {
			gates[i] = min(inner[2*i], limit)
			values[i] = gates[i] * (min(max(inner[2*i+1], -limit), limit) + beta)
		}
		each.Size(1, len(gates)).Map(vec.Mul, x, vec.Matrix(gates, 0), vec.Scalar(&m.alpha))
		each.Map(vec.Sigmoid, x, x)
		each.Map(vec.Mul, x, x, vec.Matrix(values, 0))
	}
}
