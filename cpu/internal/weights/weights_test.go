package weights

import (
	"math"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/blockquant"
	"github.com/kiln/kiln/ops/moe"
	"github.com/kiln/kiln/tensor"
)

const depth, width = 64, 21

type example struct {
	format    Format
	matrices  int
	constants []*tensor.Tensor
}

// examples has every format. A new one needs only a line here.
func examples() map[string]example {
	floats := func(shape ...int) *tensor.Tensor { return sample.New(1).Tensor(tensor.Float32, shape...) }
	bytes := func(shape ...int) *tensor.Tensor {
		data := make([]byte, ops.Product(shape))
		for i := range data {
			data[i] = byte(i * i % 251)
		}
		return ops.Must(tensor.FromSlice(data, shape...))
	}
	groups, table := make([]int32, depth), &blockquant.Table{-1, 0.5, 2, 3, -4, 0.25, 6, 7, 8, 0, 1, 1.5, -2, -3, 5, 4}
	for i := range groups {
		groups[i] = int32(i % 2)
	}
	blocks, codes := Blocks{Op: blockquant.MatMul{K: depth, N: width, Bits: 4, Block: 32}}, bytes(width*depth/2)
	bnb4 := func(transposed bool) example {
		op := blockquant.Bnb4{K: depth, N: width, Block: 32, Table: table, Transposed: transposed}
		return example{Bnb4{op}, 1, []*tensor.Tensor{nil, codes, floats(2 * width)}}
	}
	layer := moe.Layer{Format: moe.Format{Bits: 4}, Weights: 0, Scales: 1, Bias: -1, Zeros: -1, Factors: -1}
	return map[string]example{
		"float32":    {Float32{0, gemm.Stack{Count: 2, K: depth, N: width, Scale: 1}}, 2, []*tensor.Tensor{floats(2, depth, width)}},
		"blocks":     {blocks, 1, []*tensor.Tensor{nil, codes, floats(2 * width), bytes(width), nil}},
		"g_idx":      {blocks, 1, []*tensor.Tensor{nil, codes, floats(2 * width), nil, ops.Must(tensor.FromSlice(groups, depth))}},
		"bnb4":       bnb4(true),
		"loose bnb4": bnb4(false),
		"experts":    {Experts{layer, 2, width, depth}, 2, []*tensor.Tensor{bytes(2, width, depth/2), floats(2, width)}},
	}
}

func target(level isa.Level) Target {
	return Target{gemm.Options{Level: level, Threads: 2}, func(...[]float32) {}}
}

// tally counts the finished values in each row.
type tally []atomic.Int32

func (t tally) Finish(_ int, b gemm.Block) {
	for row := range b.Rows {
		t[b.Row+row].Add(int32(b.Cols))
	}
}

func TestEveryFormatMultipliesByItsRows(t *testing.T) {
	for name, e := range examples() {
		for _, level := range isa.Available() {
			w := e.format.Pack(e.constants, target(level))
			p, pairs := w.NewProduct(), []gemm.Pair{{A: 1, B: e.matrices - 1}, {A: 0, B: 0}}
			for _, rows := range []int{1, 5, 30} {
				p.Plan(rows, pairs)
				a := ops.Must(tensor.Data[float32](sample.New(2).Tensor(tensor.Float32, 2, rows, depth)))
				c, scratch, finished := make([]float32, 2*rows*width), make([]float32, p.Scratch()), make(tally, 2*rows)
				run := func(finisher gemm.Finisher) {
					o := p.Next()
					o.A, o.C, o.Scratch, o.Finisher = a, c, scratch, finisher
					p.RunNext()
				}
				run(finished)
				weights := make([]float32, depth)
				for i, got := range c {
					row := i / width
					w.Row(weights, pairs[row/rows].B*width+i%width)
					var want, size float64
					for k, x := range a[(pairs[row/rows].A*rows+row%rows)*depth:][:depth] {
						term := float64(x) * float64(weights[k])
						want, size = want+term, size+math.Abs(term)
					}
					if !(math.Abs(float64(got)-want) <= 1e-5*size) || finished[row].Load() != width {
						t.Fatalf("%s, %s, %d rows: value %d is %v, want %v; %d of its row were finished", name, level, rows, i, got, want, finished[row].Load())
					}
				}
				if n := testing.AllocsPerRun(3, func() { p.Plan(rows, pairs); run(nil); w.Row(weights, 0) }); n > 0 {
					t.Errorf("%s, %s, %d rows: %v allocations", name, level, rows, n)
				}
			}
		}
	}
}

func TestAStorePacksAndCountsOnce(t *testing.T) {
	e, on := examples()["blocks"], target(isa.Available()[0])
	node := func(constants []*tensor.Tensor) *graph.Node {
		n := &graph.Node{Inputs: make([]*graph.Value, len(constants))}
		for i, c := range constants {
			if c != nil {
				n.Inputs[i] = graph.Constant("w", c)
			}
		}
		return n
	}
	var s Store
	first, absorbed := s.Pack(node(e.constants), e.format, on)
	if again, _ := s.Pack(node(e.constants), e.format, on); again != first || s.Bytes() != first.Size() || !slices.Equal(absorbed, []int{1, 2, 3}) {
		t.Errorf("packing twice took %d bytes, want %d, and absorbed %v", s.Bytes(), first.Size(), absorbed)
	}
	e.constants[blockquant.ZeroPoints] = nil
	if other, _ := s.Pack(node(e.constants), e.format, on); other == first || s.Bytes() != first.Size()+other.Size() {
		t.Error("weights with other zero points were shared, or not counted")
	}
}
