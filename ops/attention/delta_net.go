package attention

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/activation"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{
		Domain: ops.MicrosoftDomain, Name: "GatedDeltaNet", Since: 1,
		Inputs: ops.Range{Min: 1, Max: deltaOperands}, Outputs: ops.Range{Min: 1, Max: 3}, Build: buildDeltaNet,
	})
}

// The operands of GatedDeltaNet after the query, the key and the value.
const (
	deltaStarts = 3 + iota
	deltaDecay
	deltaBeta
	deltaState
	deltaLogRate // a_log
	deltaBias
	deltaCounts
	deltaActive
	deltaOperands
)

// deltaNet is a linear attention on sequences that lie end to end, with the functions around it
// fused in. It stores each state transposed, in float32.
type deltaNet struct {
	ops.AnyRank
	updateRule
	gate              string // none, softplus or sigmoid
	lowerBound        float64
	normalises        bool
	rate              activation.Function // of beta
	sigmoid, softplus activation.Function
	capture           opkit.Capture
}

func buildDeltaNet(a *ops.Attrs) graph.Op {
	op := &deltaNet{
		updateRule: buildUpdateRule(a), gate: a.Choice("gate_activation", "none", "softplus", "qwen", "sigmoid", "kda"),
		lowerBound: a.Float("gate_lower_bound", -5), normalises: a.Bool("qk_l2_norm", false), capture: opkit.BuildCapture(a),
		sigmoid: activation.Named(a, "sigmoid"), softplus: activation.Named(a, "softplus"),
	}
	if name, isAlias := map[string]string{"qwen": "softplus", "kda": "sigmoid"}[op.gate]; isAlias {
		op.gate = name
	}
	if a.Choice("beta_activation", "none", "sigmoid") == "sigmoid" {
		op.rate = op.sigmoid
	}
	return op
}

// deltaShape is the dimensions of a deltaNet.
type deltaShape struct {
	tokens                              graph.Shape // one axis, or a batch and a length
	batch, keyHeads, heads, depth, size graph.Dim
	decayWidth                          graph.Dim // for each head: 1, or the depth
}

func deltaHeads(c *opkit.OperandCheck, in []graph.Type) (s deltaShape) {
	packed, axes := !in[1].Present(), in[0].Rank()-2
	if packed {
		axes++
	}
	c.That(packed != in[2].Present(), "key and value must be given together")
	c.That(axes == 1 || axes == 2, "query must have one or two axes of tokens")
	axes = min(max(axes, 1), 2)
	if packed {
		c.That(in[deltaState].Present(), "a packed query needs initial_state")
		x, state := c.Dims("query", in[0], axes+1), c.Dims("initial_state", in[deltaState], 4)
		s.tokens, s.heads, s.size, s.depth = x[:axes], state[1], state[2], state[3]
		s.keyHeads = c.Divide("the width of the packed queries and keys", x[axes].Sub(s.heads.Mul(s.size)), s.depth.Times(2))
	} else {
		q, v := c.Dims("query", in[0], axes+2), c.Dims("value", in[2], axes+2)
		s.tokens, s.keyHeads, s.depth, s.heads, s.size = q[:axes], q[axes], q[axes+1], v[axes], v[axes+1]
		c.Shape("key", in[1], q...)
		c.Shape("value", in[2], s.each(s.heads, s.size)...)
	}
	count, _ := s.keyHeads.Int()
	c.That(count >= 0, "the packed query is too narrow for initial_state")
	c.Divide("the number of value heads", s.heads, s.keyHeads)
	return s
}

// each returns the shape that has these dimensions for each token.
func (s deltaShape) each(dims ...graph.Dim) graph.Shape { return slices.Concat(s.tokens, dims) }

func deltaShapeOf(c *opkit.OperandCheck, in []graph.Type) deltaShape {
	s := deltaHeads(c, in)
	switch {
	case len(s.tokens) == 2:
		c.That(!in[deltaStarts].Present(), "cu_seqlens needs the tokens on one axis")
		s.batch = s.tokens[0]
	case in[deltaStarts].Present():
		s.batch = c.CountSequences("cu_seqlens", in[deltaStarts])
	default:
		c.That(in[deltaState].Present(), "the number of sequences needs cu_seqlens or initial_state")
		s.batch = c.Dims("initial_state", in[deltaState], 4)[0]
		c.Divide("the number of tokens", s.tokens[0], s.batch)
	}
	decay := s.each(s.heads)
	if s.decayWidth = graph.Known(1); in[deltaDecay].Rank() > len(decay) {
		s.decayWidth, decay = s.depth, s.each(s.heads, s.depth)
	}
	c.Shape("decay", in[deltaDecay], decay...)
	return s
}

func (op *deltaNet) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(ops.SameFloat(in[:3]...))
	for _, t := range in[deltaDecay:deltaCounts] {
		c.That(!t.Present() || t.DType.IsFloat(), "the gates and the state must hold floats")
	}
	if anyUnranked(in) {
		return c.Types(graph.Unranked(in[0].DType), graph.Unranked(tensor.Float32), graph.Unranked(tensor.Float32))
	}
	s := deltaShapeOf(&c, in)
	c.That(in[deltaDecay].Present() == op.decays && in[deltaBeta].Present() == op.learns, "decay and beta must be given exactly when update_rule uses them")
	c.Shape("beta", in[deltaBeta], s.each(s.heads)...)
	state := graph.Shape{s.batch, s.heads, s.size, s.depth}
	c.Shape("initial_state", in[deltaState], state...)
	if op.gate != "none" && op.decays {
		c.That(in[deltaLogRate].Present() && in[deltaBias].Present(), "gate_activation needs a_log and dt_bias")
		c.Shape("a_log", in[deltaLogRate], s.heads)
		size := in[deltaBias].Shape.Size()
		c.That(!size.Differs(s.heads) || !size.Differs(s.heads.Mul(s.decayWidth)), "dt_bias must have a value for each head, or for each of its decays")
	}
	op.capture.Check(&c, in[deltaCounts], s.batch)
	c.Integer("state_update_active", in[deltaActive])
	c.Keep(opkit.CheckOneElement("state_update_active", in[deltaActive]))
	update := s.heads.Mul(s.decayWidth.Add(s.size)).Add(s.keyHeads.Mul(s.depth)).Times(int(op.capture))
	return c.Types(graph.TensorOf(in[0].DType, s.each(s.heads, s.size)), graph.TensorOf(tensor.Float32, state),
		graph.TensorOf(tensor.Float32, graph.Shape{s.batch, update}))
}

// byToken returns an operand as one batch of heads, whose rows are the tokens of all the sequences.
func byToken(t *tensor.Tensor, tokens, count, size int) heads {
	return load(ops.Must(t.Reshape(1, tokens, count*size)), count)
}

// prepare returns the queries, keys, values and logarithms of the decays, with their functions applied.
func (op *deltaNet) prepare(in []*tensor.Tensor, tokens, keyHeads, count, depth, size, decayWidth int) (q, k, v, decay heads) {
	if in[1] == nil {
		all := ops.Must(in[0].Reshape(1, tokens, 2*keyHeads*depth+count*size))
		parts := splitColumns(all, []int{keyHeads * depth, keyHeads * depth, count * size})
		q, k, v = load(parts[0], keyHeads), load(parts[1], keyHeads), load(parts[2], count)
	} else {
		q, k, v = byToken(in[0], tokens, keyHeads, depth), byToken(in[1], tokens, keyHeads, depth), byToken(in[2], tokens, count, size)
	}
	if op.normalises {
		epsilon := 1e-12
		if op.gate == "sigmoid" { // as in ONNX Runtime
			epsilon = 1e-6
		}
		for _, x := range []heads{q, k} {
			x.eachRow(func(_, _, _ int, row []float64) { floats.Scale(1/math.Sqrt(floats.Dot(row, row)+epsilon), row) })
		}
	}
	if !op.decays {
		return q, k, v, newHeads(1, count, tokens, 1)
	}
	decay = byToken(in[deltaDecay], tokens, count, decayWidth)
	logRates, biases := ops.Floats(in[deltaLogRate]), ops.Floats(in[deltaBias])
	decay.eachRow(func(_, h, _ int, row []float64) {
		for d := 0; d < len(row) && op.gate != "none"; d++ {
			width := len(biases) / count
			if rate, x := math.Exp(logRates[h]), row[d]+biases[h*width+d%width]; op.gate == "softplus" {
				row[d] = -rate * op.softplus.At(x)
			} else {
				row[d] = op.lowerBound * op.sigmoid.At(rate*x)
			}
		}
	})
	return q, k, v, decay
}

// sequenceStarts returns where each sequence starts, and then where the last one ends.
func sequenceStarts(given *tensor.Tensor, batch, tokens int) ([]int64, error) {
	if given != nil {
		return opkit.SequenceStarts("cu_seqlens", given, tokens)
	}
	starts := make([]int64, batch+1)
	for b := range batch {
		starts[b+1] = int64(tokens / batch * (b + 1))
	}
	return starts, nil
}

// swapped views a state, which may be nil, with its last two axes exchanged.
func swapped(state *tensor.Tensor) *tensor.Tensor {
	if state == nil {
		return nil
	}
	return ops.Must(state.Transpose(0, 1, 3, 2))
}

func (op *deltaNet) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	s := deltaShapeOf(new(opkit.OperandCheck), ops.TypesOfTensors(in))
	dims, _ := graph.Shape{s.batch, s.tokens.Size(), s.keyHeads, s.heads, s.depth, s.size, s.decayWidth}.Ints()
	batch, tokens, count := dims[0], dims[1], dims[3]
	starts, err := sequenceStarts(in[deltaStarts], batch, tokens)
	if err != nil || count == 0 {
		return err
	}
	env.Need(16, batch, count, dims[4], dims[5])
	q, k, v, decay := op.prepare(in, tokens, dims[2], count, dims[4], dims[5], dims[6])
	states, y, rates := newHeads(batch, count, k.size, v.size), newHeads(1, count, tokens, v.size), make([]float64, tokens*count)
	copy(states.data, ops.Floats(swapped(in[deltaState])))
	copy(rates, ops.Floats(in[deltaBeta]))
	for head := range batch * count {
		b, h := head/count, head%count
		state, shared := states.matrix(b, h), h/(count/k.count)
		for t := int(starts[b]); t < int(starts[b+1]); t++ {
			env.Poll()
			op.update(state, k.row(0, shared, t), v.row(0, h, t), decay.row(0, h, t), op.rate.At(rates[t*count+h]))
			op.read(y.row(0, h, t), q.row(0, shared, t), state)
		}
	}
	y.store(ops.Must(out[0].Reshape(1, tokens, count*v.size)))
	states.store(swapped(out[1]))
	if out[2] != nil && (in[deltaActive] == nil || ops.Ints(in[deltaActive])[0] != 0) {
		for i, x := range decay.data {
			decay.data[i] = math.Exp(x)
		}
		ops.Store(out[2], op.transitions(starts, ops.Ints(in[deltaCounts]), decay, k, v))
	}
	return nil
}

// transitions lists, for each sequence, the rows of its first tokens in each of the factors in turn.
func (op *deltaNet) transitions(starts, counts []int64, factors ...heads) (list []float64) {
	for b := range len(starts) - 1 {
		captured := op.capture.Count(counts, b, int(starts[b+1]-starts[b]))
		for _, x := range factors {
			for row := range captured * x.count {
				list = append(list, x.row(0, row%x.count, int(starts[b])+row/x.count)...)
			}
			list = append(list, make([]float64, (int(op.capture)-captured)*x.count*x.size)...)
		}
	}
	return list
}

// update takes in one token, and leaves in value what it wrote under the key. decay is the logarithm
// of one factor, or of one for each row.
func (r updateRule) update(state, key, value, decay []float64, beta float64) {
	row := func(d int) []float64 { return state[d*len(value):][:len(value)] }
	for d, k := range key {
		if r.decays {
			floats.Scale(math.Exp(decay[d%len(decay)]), row(d))
		}
		if r.learns {
			floats.AddScaled(value, -k, row(d))
		}
	}
	if r.learns {
		floats.Scale(beta, value)
	}
	for d, k := range key {
		floats.AddScaled(row(d), k, value)
	}
}

// read fills y, which is zeros, with what a query finds in the state.
func (r updateRule) read(y, query, state []float64) {
	for d, q := range query {
		floats.AddScaled(y, q, state[d*len(y):][:len(y)])
	}
	floats.Scale(scaleFor(r.scale, len(query)), y)
}
