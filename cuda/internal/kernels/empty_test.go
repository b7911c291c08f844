package kernels_test

import (
	"reflect"
	"slices"
	"testing"

	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/cuda/internal/kernels"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/tensor"
)

// degenerateCorners gives each kernel a scalar, if its operator takes one, and an empty axis in each role.
func degenerateCorners() (corners []corner) {
	s := sample.New(1)
	x := func(shape ...int) *tensor.Tensor { return s.Uniform(tensor.Float32, 0.1, 0.9, shape...) }
	index := func(shape ...int) *tensor.Tensor { return s.Integers(tensor.Int64, 0, 0, shape...) }
	sizes := func(shape []int) *tensor.Tensor {
		var list []int64
		for _, n := range shape {
			list = append(list, int64(n))
		}
		return int64List(list...)
	}
	add := func(opType string, attrs graph.Attrs, in ...*tensor.Tensor) {
		corners = append(corners, corner{opType: opType, attrs: attrs, in: in, within: 1e-5})
	}
	microsoft := func(opType string, attrs graph.Attrs, outputs int, in ...*tensor.Tensor) {
		corners = append(corners, corner{domain: ops.MicrosoftDomain, opType: opType, attrs: attrs, in: in, outputs: outputs, within: 1e-5})
	}
	bytes := func(shape ...int) *tensor.Tensor { return s.Integers(tensor.Uint8, 0, 255, shape...) }
	for _, shape := range [][]int{{}, {0}, {0, 3}, {3, 0}} {
		for _, opType := range []string{"Exp", "Transpose", "RandomUniformLike", "RandomNormalLike", "Bernoulli", "ReduceSum", "ReduceMax", "ReduceLogSumExp"} {
			add(opType, nil, x(shape...))
		}
		add("Add", nil, x(shape...), x())
		add("Expand", nil, x(), sizes(shape))
		add("ConstantOfShape", nil, sizes(shape))
		add("Dropout", nil, x(shape...), x(), tensor.Scalar(true))
		add("Tile", nil, x(shape...), sizes(slices.Repeat([]int{2}, len(shape))))
		add("Pad", nil, x(shape...), sizes(slices.Repeat([]int{1}, 2*len(shape))))
		add("Gather", nil, x(2), index(shape...))
		add("GatherND", nil, x(2), index(append(shape, 1)...))
		add("ScatterND", nil, x(2), index(append(shape, 1)...), x(shape...))
		add("QuantizeLinear", nil, x(shape...), x())
		add("DequantizeLinear", nil, bytes(shape...), x(), bytes())
		corners = append(corners, corner{opType: "DynamicQuantizeLinear", in: operandList(x(shape...)), outputs: 3})
		microsoft("GatherBlockQuantized", graph.Attrs{"block_size": int64(16)}, 1, bytes(2, 8), index(shape...), x(2, 1))
	}
	for _, shape := range [][]int{{0, 3}, {3, 0}} {
		add("Softmax", nil, x(shape...))
		add("Trilu", nil, x(shape...))
		add("CumSum", nil, x(shape...), index())
		add("ReduceSum", nil, x(shape...), int64List(1))
		add("Concat", graph.Attrs{"axis": int64(0)}, x(shape...), x(2, shape[1]))
		add("GatherElements", nil, x(3, 3), index(shape...))
		add("LayerNormalization", nil, x(shape...), x(shape[1]))
		add("TopK", nil, x(shape...), int64List(int64(shape[1])))
		add("ScatterElements", nil, x(3, 3), index(shape...), x(shape...))
		add("RotaryEmbedding", nil, x(shape[0], 2, shape[1], 4), x(1, 2), x(1, 2), index(shape...))
		microsoft("MatMulNBits", graph.Attrs{"K": int64(16), "N": int64(2), "block_size": int64(16)}, 1, x(append(shape, 16)...), bytes(2, 1, 8), x(2))
		microsoft("GroupQueryAttention", graph.Attrs{"num_heads": int64(2), "kv_num_heads": int64(1)}, 3,
			x(append(shape, 16)...), nil, nil, x(shape[0], 1, 2, 4), x(shape[0], 1, 2, 4), s.Integers(tensor.Int32, 0, 1, shape[0]), int32List(2))
	}
	for _, size := range [][3]int{{0, 8, 3}, {2, 0, 3}, {2, 8, 0}} {
		m, k, n := size[0], size[1], size[2]
		add("MatMul", nil, x(m, k), x(k, n))
		add("MatMulInteger", nil, bytes(m, k), bytes(k, n), bytes())
		add("ConvInteger", nil, bytes(m, k, 4, 4), bytes(n, k, 3, 3), bytes())
		add("Conv", nil, x(m, k, 3, 4, 4), x(n, k, 2, 3, 3), x(n))
		add("GridSample", nil, x(m, 2, k, 3), x(m, n, 2, 2))
		add("RoiAlign", nil, x(1, n, k, 3), x(m, 4), index(m))
		add("Gemm", nil, x(m, k), x(k, n), x())
		add("Conv", nil, x(m, k, 4, 4), x(n, k, 3, 3), x(n))
		add("ConvTranspose", nil, x(m, k, 4, 4), x(k, n, 3, 3), x(n))
		add("BatchNormalization", nil, x(m, k, n), x(k), x(k), x(k), x(k))
		add("InstanceNormalization", nil, x(m, k, n), x(k), x(k))
		add("GroupNormalization", graph.Attrs{"num_groups": int64(2)}, x(m, k, n), x(k), x(k))
		add("FusedAttention", nil, x(1, 2, m, 8), x(1, 2, k, 8), x(1, 2, k, 8*n))
	}
	for _, shape := range [][]int{{0, 2, 4, 4}, {2, 0, 4, 4}} {
		add("MaxPool", graph.Attrs{"kernel_shape": []int64{2, 2}}, x(shape...))
		add("DepthToSpace", graph.Attrs{"blocksize": int64(1)}, x(shape...))
		add("SpaceToDepth", graph.Attrs{"blocksize": int64(2)}, x(shape...))
		add("GlobalAveragePool", nil, x(shape...))
		add("Resize", nil, x(shape...), nil, ops.Make(tensor.Float32, []float64{1, 1, 2, 2}, 4))
	}
	add("MatMul", nil, x(5), x(5))
	add("MatMulInteger", nil, bytes(5), bytes(5))
	microsoft("GatherBlockQuantized", graph.Attrs{"block_size": int64(16)}, 1, bytes(0, 8), index(), x(0, 1))
	add("MatMul", nil, x(0, 2, 5), x(0, 5, 2))
	add("ArgMax", graph.Attrs{"keepdims": int64(0)}, x(5))
	add("ArgMax", nil, x(5, 0))
	add("Multinomial", nil, x(0, 5))
	add("Multinomial", graph.Attrs{"replacement": int64(0)}, x(0, 5))
	add("Range", nil, tensor.Scalar[float32](1), tensor.Scalar[float32](1), tensor.Scalar[float32](1))
	return corners
}

func TestRankZeroAndZeroSizeInEveryKernel(t *testing.T) {
	card, corners := gputest.Card(t), degenerateCorners()
	untried := kernels.Registry.Operators()
	for _, c := range corners {
		for _, n := range c.prepare(t, card).Model.Graph.Nodes {
			op := n.Op
			if lowered, ok := op.(*compound.Lowered); ok {
				op = lowered.Base
			}
			untried = slices.DeleteFunc(untried, reflect.TypeOf(op).AssignableTo)
		}
	}
	for _, op := range untried {
		t.Errorf("no case reaches the kernel of %v", op)
	}
	for _, c := range corners {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			c.check(t, card)
		})
	}
}
