package kernels

import (
	"cmp"
	"slices"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/num/nest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/norm"
)

func init() {
	device.Register(registry, checkNorm[*norm.LayerNorm], compileLayerNorm)
	device.Register(registry, checkNorm[*norm.GroupNorm], func(s *session, n *graph.Node, op *norm.GroupNorm) (*device.Kernel, error) {
		return s.groupNormKernel("group-norm", n, op.Groups, op.Epsilon), nil
	})
	device.Register(registry, checkNorm[*norm.InstanceNorm], func(s *session, n *graph.Node, op *norm.InstanceNorm) (*device.Kernel, error) {
		return s.groupNormKernel("instance-norm", n, 0, op.Epsilon), nil
	})
	device.Register(registry, func(s *session, n *graph.Node, op *norm.BatchNorm) error {
		if op.Training {
			return device.Refuse("the kernel does not train")
		}
		return checkNorm(s, n, op)
	}, compileBatchNorm)
}

func checkNorm[Op graph.Op](_ *session, n *graph.Node, _ Op) error {
	return needFloats(slices.Concat(n.Inputs, n.Outputs)...)
}

// standardization is a launch of standardize.cu. The data is the node's first operand.
type standardization struct {
	rows, size int
	rms        bool
	epsilon    float64

	shape                   []int // of the data, for the next two to broadcast to
	scaleShape, biasShape   []int
	bias, mean, inverseRoot *device.Buffer // each may be nil
}

func compileLayerNorm(s *session, n *graph.Node, op *norm.LayerNorm) (*device.Kernel, error) {
	constant := hasConstantParameters(n)
	return &device.Kernel{Name: "layer-norm", Bind: func(args *device.Args) (device.Launch, error) {
		p := standardization{
			rms: op.RMS, epsilon: op.Epsilon, shape: args.In[0].Shape, scaleShape: args.In[1].Shape,
			inverseRoot: args.Out[len(args.Out)-1],
		}
		p.rows, p.size = op.Rows(p.shape)
		if !op.RMS {
			p.mean = args.Out[1]
		}
		if len(args.In) > 2 && args.In[2] != nil {
			p.bias, p.biasShape = args.In[2], args.In[2].Shape
		}
		return s.standardize(args, &p, constant), nil
	}}, nil
}

// groupNormKernel takes 0 groups to mean one for each channel.
func (s *session) groupNormKernel(name string, n *graph.Node, groups int, epsilon float64) *device.Kernel {
	constant := hasConstantParameters(n)
	return &device.Kernel{Name: name, Bind: func(args *device.Args) (device.Launch, error) {
		x, parameters := args.In[0], args.In[1].Len()
		batch := x.Shape[0]
		rows, column := batch*cmp.Or(groups, x.Shape[1]), []int{parameters, 1}
		return s.standardize(args, &standardization{
			rows: rows, size: x.Len() / rows, epsilon: epsilon, bias: args.In[2],
			shape: []int{batch, parameters, x.Len() / batch / parameters}, scaleShape: column, biasShape: column,
		}, constant), nil
	}}
}

// hasConstantParameters reports whether the scale and bias can be read while the kernel before still runs.
func hasConstantParameters(n *graph.Node) bool {
	return !slices.ContainsFunc(n.Inputs[1:], func(v *graph.Value) bool { return v != nil && v.Type.Const == nil })
}

func (s *session) standardize(args *device.Args, p *standardization, constant bool) device.Launch {
	x, scale := args.In[0], args.In[1]
	outer, inner := nest.Pop(nest.Merge(p.shape, ops.BroadcastStrides(p.scaleShape, p.shape), ops.BroadcastStrides(p.biasShape, p.shape)), 2)
	lengths, strides := columns(append(outer, inner), 2)
	width := vectorWidth(min(16/x.DType.Size(), 32/scale.DType.Size()), p.size, inner.Len)
	widthOf := func(parameter int) int { return max(width*min(inner.Strides[parameter], 1), 1) }
	return s.overPieces(args, heldRows{rows: p.rows, size: p.size, inner: 1, width: width}, func() *gpu.Call {
		return streamOf(args).call("standardize", "team", "piece").WaitsItself().
			In("scale", scale).In("bias", p.bias).Out("mean", p.mean).Out("inverse", p.inverseRoot).
			Define("RMS", p.rms).Define("CONSTANT_PARAMETERS", constant).Define("SCALE_WIDTH", widthOf(0)).Define("BIAS_WIDTH", widthOf(1)).
			Define("RANK", len(lengths)).Divisors("shape", lengths).Ints("scale_strides", strides[0]).Ints("bias_strides", strides[1]).
			Double("epsilon", p.epsilon)
	})
}

func compileBatchNorm(_ *session, _ *graph.Node, op *norm.BatchNorm) (*device.Kernel, error) {
	return &device.Kernel{Name: "batch-norm", Bind: func(args *device.Args) (device.Launch, error) {
		x, c := args.In[0], streamOf(args).call("batchnorm")
		for i, name := range []string{"x", "scale", "bias", "mean", "variance"} {
			c.In(name, args.In[i])
		}
		_, channels, inner := op.Around(x.Shape)
		width := vectorWidth(16/x.DType.Size(), inner)
		return c.Out("y", args.Out[0]).Define("WIDTH", width).Divisor("plane_vectors", inner/width).Divisor("channels", channels).
			Double("epsilon", op.Epsilon).Int("vectors", x.Len()/width).Over(x.Len() / width), nil
	}}, nil
}
