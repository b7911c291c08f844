package cpu

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/cpu/internal/blockwise"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/ml"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

// The transforms of ai.onnx.ml that work on numbers.
func init() {
	device.Register(registry, nil, compileScaler)
	device.Register(registry, nil, compileBinarizer)
	device.Register(registry, nil, compileImputer)
	device.Register(registry, nil, compileNormalizer)
	device.Register(registry, nil, compileExtractor)
	device.Register(registry, nil, compileFeatureVectorizer)
}

// featureProgram is an elementwise program of a node's operand, and of lists with a value for each feature.
type featureProgram struct {
	region.Builder
	x     region.Ref // in float32 if it is that, and otherwise in a wider type
	lists []*device.Buffer
}

func newFeatureProgram(n *graph.Node, wide tensor.DType) *featureProgram {
	p := &featureProgram{}
	if p.x = p.Input(n.Inputs[0].Type.DType); p.Type(p.x) != tensor.Float32 {
		p.x = p.Cast(p.x, wide)
	}
	return p
}

func (p *featureProgram) list(values *tensor.Tensor) region.Ref {
	values = ops.Must(values.Convert(p.Type(p.x)))
	if values.Len() == 1 {
		return p.Scalar(values)
	}
	p.lists = append(p.lists, constantBuffer(values))
	return p.Input(values.DType())
}

func (p *featureProgram) kernel(s *session, n *graph.Node, result region.Ref) (*device.Kernel, error) {
	program, err := p.Finish(p.Cast(result, n.Outputs[0].Type.DType))
	if err = cmp.Or(err, needCasts(n.Inputs[0])); err != nil || checkProgram(program) != nil {
		return nil, device.Refuse("the tuned kernel does not take %s", n.Inputs[0].Type.DType)
	}
	code := blockwise.Compile(s.level, program)
	return s.kernel("elementwise", func(args *device.Args) (device.Launch, error) {
		return launchOf(code.Bind(args, slices.Concat(args.In, p.lists), args.Out, s.threads).Run), nil
	}), nil
}

func floatList(values []float64) *tensor.Tensor {
	return ops.Must(tensor.FromSlice(values, len(values)))
}

func compileScaler(s *session, n *graph.Node, op *ml.Scaler) (*device.Kernel, error) {
	p := newFeatureProgram(n, tensor.Float64)
	centred := p.Apply(region.Sub, p.x, p.list(floatList(op.Offsets)))
	if n.Inputs[0].Type.DType != tensor.Float64 {
		centred = p.Cast(p.Cast(centred, tensor.Float32), p.Type(p.x))
	}
	return p.kernel(s, n, p.Apply(region.Mul, centred, p.list(floatList(op.Scales))))
}

func compileBinarizer(s *session, n *graph.Node, op *ml.Binarizer) (*device.Kernel, error) {
	p := newFeatureProgram(n, tensor.Float64)
	return p.kernel(s, n, p.Apply(region.Where, p.Apply(region.Less, p.Number(p.x, op.Threshold), p.x), p.Number(p.x, 1), p.Number(p.x, 0)))
}

func compileImputer(s *session, n *graph.Node, op *ml.Imputer) (*device.Kernel, error) {
	if op.Values.DType() == tensor.String {
		return nil, device.Refuse("the imputed values are strings")
	}
	if !n.Inputs[0].Type.DType.IsFloat() {
		p := newFeatureProgram(n, tensor.Int64)
		return p.kernel(s, n, p.Apply(region.Where, p.Apply(region.Equal, p.x, p.Scalar(tensor.Scalar(op.MissingInt))), p.list(op.Values), p.x))
	}
	p := newFeatureProgram(n, tensor.Float64)
	if math.IsNaN(op.MissingFloat) {
		return p.kernel(s, n, p.Apply(region.Where, p.Apply(region.Equal, p.x, p.x), p.x, p.list(op.Values)))
	}
	return p.kernel(s, n, p.Apply(region.Where, p.Apply(region.Equal, p.x, p.Number(p.x, op.MissingFloat)), p.list(op.Values), p.x))
}

func compileNormalizer(s *session, n *graph.Node, op *ml.Normalizer) (*device.Kernel, error) {
	return s.kernel("normalizer", func(args *device.Args) (device.Launch, error) {
		x, y, convert := args.In[0], args.Out[0], func() {}
		if x.DType != tensor.Float32 {
			x, convert = s.converted(args, x, tensor.Float64)
		}
		width := x.Shape[len(x.Shape)-1]
		l := s.newLoop(x.Len()/width, 2*width)
		runners, totals := s.runnersFor(l), workerScratch[float32](args, l.workers, l.perChunk)
		l.body = func(worker, from, to int) {
			dst := device.Slice[float32](y)[from*width : to*width]
			if x.DType == tensor.Float32 {
				normalizeFloats(&runners[worker], op.Norm, dst, device.Slice[float32](x)[from*width:to*width], totals(worker)[:to-from])
				return
			}
			for at := 0; at < len(dst); at += width {
				row := device.Slice[float64](x)[from*width+at:][:width]
				norm := wideNorm(op.Norm, row)
				for i, v := range row {
					dst[at+i] = float32(v / norm)
				}
			}
		}
		return inOrder(convert, l.run), nil
	}), needCasts(n.Inputs[0])
}

// wideNorm returns what a row is divided by.
func wideNorm(kind string, row []float64) float64 {
	switch kind {
	case "MAX":
		return cmp.Or(slices.Max(row), 1)
	case "L1":
		return cmp.Or(floats.Norm(row, 1), 1)
	default:
		return cmp.Or(floats.Norm(row, 2), 1)
	}
}

// normalizeFloats finds the norms in float64, and divides in vectors by those that float32 holds well.
func normalizeFloats(r *vec.Runner, kind string, dst, src, norms []float32) {
	const leastNormal = 0x1p-126
	width := len(src) / len(norms)
	if r.Size(len(norms), width); kind == "MAX" {
		r.Fold(vec.RowMax, norms, vec.Operand{}, vec.Matrix(src, width))
	}
	isSum := kind == "L1"
	for i := range norms {
		if kind != "MAX" {
			norms[i] = float32(lengthOf(src[i*width:][:width], isSum))
		}
		norms[i] = cmp.Or(norms[i], 1)
	}
	r.Map(vec.Div, vec.Matrix(dst, width), vec.Matrix(src, width), vec.Column(norms))
	for i, norm := range norms {
		if kind != "MAX" && (norm < leastNormal || norm > math.MaxFloat32) {
			row := src[i*width:][:width]
			length := lengthOf(row, isSum)
			for j, v := range row {
				dst[i*width+j] = float32(float64(v) / length)
			}
		}
	}
}

// lengthOf returns the L1 or the L2 norm, from two sums that do not wait for each other.
func lengthOf(row []float32, isSum bool) float64 {
	var even, odd float64
	if len(row)%2 == 1 {
		if even, row = math.Abs(float64(row[0])), row[1:]; !isSum {
			even *= even
		}
	}
	if isSum {
		for i := 1; i < len(row); i += 2 {
			even, odd = even+math.Abs(float64(row[i-1])), odd+math.Abs(float64(row[i]))
		}
		return even + odd
	}
	for i := 1; i < len(row); i += 2 {
		a, b := float64(row[i-1]), float64(row[i])
		even, odd = even+a*a, odd+b*b
	}
	return math.Sqrt(even + odd)
}

func compileExtractor(s *session, n *graph.Node, _ ml.Extractor) (*device.Kernel, error) {
	return s.kernel("gather", func(args *device.Args) (device.Launch, error) {
		rows, size, _ := ops.Around(args.In[0].Shape, len(args.In[0].Shape)-1)
		indices, convert := s.converted(args, args.In[1], tensor.Int64)
		take := s.bindTake(args, rows, size, 1, indices.Len(), func(positions []int, first int) error {
			for i, index := range device.Slice[int64](indices)[first:][:len(positions)] {
				if positions[i] = int(index); uint64(index) >= uint64(size) {
					return opkit.IndexError(index, size)
				}
			}
			return nil
		})
		return after(convert, take), nil
	}), needCasts(n.Inputs[1])
}

func compileFeatureVectorizer(s *session, n *graph.Node, op *ml.FeatureVectorizer) (*device.Kernel, error) {
	zero := constantBuffer(tensor.Scalar[float32](0))
	return s.kernel("concat", func(args *device.Args) (device.Launch, error) {
		y, column := args.Out[0], 0
		at := func(column int) place { return place{y, ops.View{Offset: column, Strides: []int{y.Shape[1], 1}}} }
		var stages []func()
		for i, width := range op.Widths {
			x, convert := s.converted(args, args.In[i], tensor.Float32)
			features := x.Shape[len(x.Shape)-1]
			kept := min(features, width)
			stages = append(stages, convert,
				s.bindCopy([]int{y.Shape[0], kept}, at(column), place{x, ops.View{Strides: []int{features, 1}}}),
				s.bindFill([]int{y.Shape[0], width - kept}, at(column+kept), zero))
			column += width
		}
		return inOrder(stages...), nil
	}), needCasts(n.Inputs...)
}
