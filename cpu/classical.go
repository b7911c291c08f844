package cpu

import (
	"cmp"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/trees"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/ml"
	"github.com/kiln/kiln/tensor"
)

func init() { device.RegisterCall(registry, nil, compileModel) }

// scoring is the part of a classifier or regressor that differs between trees, linear models and SVMs.
type scoring struct {
	name  string
	dtype tensor.DType           // in which it reads the features
	cost  int                    // of a row, in values
	block func(features int) int // the most rows that it takes at once
	// bind returns what fills the zeroed scores of some rows of x, and for a classifier their winners.
	bind func(args *device.Args, x *device.Buffer, workers, block int) scoreRows
}

type scoreRows func(worker, first int, scores ml.Matrix, winners []int)

func compileModel(s *session, n *graph.Node, op *ml.Model) (*device.Kernel, error) {
	dtype := n.Inputs[0].Type.DType
	if op.Labels != nil && op.Labels.DType() != tensor.Int64 && op.Labels.DType() != tensor.String {
		return nil, device.Refuse("the tuned kernel takes no labels of %s", op.Labels.DType())
	}
	var sc scoring
	var err error
	switch m := op.Scorer.(type) {
	case *ml.Forest:
		sc, err = s.forestScoring(m, dtype, func(ml.Matrix, []int) {})
	case *ml.TreeClassifier:
		sc, err = s.forestScoring(m.Forest, dtype, m.Decide)
	case *ml.Linear:
		sc = s.linearScoring(m, m, m.Decide)
	case *ml.BinaryLinear:
		sc = s.linearScoring(m, m.Linear, m.Decide)
	case *ml.SVMRegressor:
		sc = s.regressionScoring(m)
	case *ml.SVMClassifier:
		sc = s.contestScoring(m)
	}
	return s.kernel(sc.name, func(args *device.Args) (device.Launch, error) { return s.bindModel(args, op, sc), nil }), cmp.Or(err, needCasts(n.Inputs[0]))
}

func (s *session) bindModel(args *device.Args, op *ml.Model, sc scoring) device.Launch {
	x, convert := s.converted(args, args.In[0], sc.dtype)
	rows, width, y, finish := args.Out[0].Shape[0], op.Width, args.Out[len(args.Out)-1], func() {}
	if y != nil && y.DType != tensor.Float64 {
		y, finish = s.produced(args, y, tensor.Float32)
	}
	// Every thread gets a few blocks, unless they would be too little work.
	block := min(rows, sc.block(x.Shape[len(x.Shape)-1]), max(1, (64<<10)/width), max(gemm.CeilDiv(rows, 4*s.threads), chunkValues/sc.cost)+15)
	if block < rows && block > 16 {
		block &^= 15
	}
	l := s.newLoop(gemm.CeilDiv(rows, block), block*sc.cost)
	score, runners := sc.bind(args, x, l.workers, block), s.runnersFor(l)
	room, places := workerScratch[float64](args, l.workers, block*width), workerScratch[int](args, l.workers, block)
	l.body = func(worker, from, to int) {
		for first := from * block; first < min(to*block, rows); first += block {
			n := min(block, rows-first)
			scores, winners := ml.Matrix{Rows: n, Columns: width, Data: room(worker)[:n*width]}, places(worker)[:n]
			if clear(scores.Data); op.Labels == nil {
				winners = nil
			}
			score(worker, first, scores, winners)
			if labels := args.Out[0]; labels.DType == tensor.String {
				pickLabels(device.Strings(labels)[first:], op.Labels, winners)
			} else if winners != nil {
				pickLabels(device.Slice[int64](labels)[first:], op.Labels, winners)
			}
			if y != nil {
				transformScores(&runners[worker], op.Transform, y, first, scores)
			}
		}
	}
	return func(env *ops.Env) error {
		convert()
		err := l.runUntil(env)
		finish()
		return err
	}
}

func pickLabels[T int64 | string](dst []T, labels *tensor.Tensor, winners []int) {
	all := ops.Must(tensor.Data[T](labels))
	for i, winner := range winners {
		dst[i] = all[winner]
	}
}

// transformScores writes rows of y, which is float32 or float64.
func transformScores(r *vec.Runner, t ml.Transform, y *device.Buffer, first int, scores ml.Matrix) {
	inVectors := y.DType == tensor.Float32 && (t == ml.Softmax || t == ml.Logistic)
	for i := 0; !inVectors && t != ml.Untransformed && i < scores.Rows; i++ {
		t.Apply(scores.Row(i))
	}
	if y.DType == tensor.Float64 {
		copy(device.Slice[float64](y)[first*scores.Columns:], scores.Data)
		return
	}
	dst := device.Slice[float32](y)[first*scores.Columns:][:len(scores.Data)]
	if t == ml.Softmax {
		softmaxOfScores(r, dst, scores)
		return
	}
	for i, score := range scores.Data {
		dst[i] = float32(score)
	}
	if t == ml.Logistic {
		r.Size(1, len(dst)).Map(vec.Sigmoid, vec.Matrix(dst, 0), vec.Matrix(dst, 0))
	}
}

// softmaxOfScores takes the exponentials of all the rows at once, since a row has only a few.
func softmaxOfScores(r *vec.Runner, dst []float32, scores ml.Matrix) {
	width := scores.Columns
	for at := 0; at < len(dst); at += width {
		row, out := scores.Data[at:][:width], dst[at:][:width]
		top := row[0]
		for _, score := range row[1:] {
			top = max(top, score)
		}
		for i, score := range row {
			out[i] = float32(score - top)
		}
	}
	r.Size(1, len(dst)).Map(vec.Exp, vec.Matrix(dst, 0), vec.Matrix(dst, 0))
	for at := 0; at < len(dst); at += width {
		row, sum := dst[at:][:width], 0.0
		for _, e := range row {
			sum += float64(e)
		}
		share := 1 / float32(sum)
		for i := range row {
			row[i] *= share
		}
	}
}

// forestScoring compares in float32 only what is that already, since a split must see the exact value.
func (s *session) forestScoring(f *ml.Forest, dtype tensor.DType, decide func(ml.Matrix, []int)) (scoring, error) {
	const mostRows, mostValues = 1024, 64 << 10
	if !trees.Fits(f) {
		return scoring{}, device.Refuse("the trees are too large for the tuned kernel")
	}
	sc := scoring{name: "trees", dtype: tensor.Float32, cost: 16 * (len(f.Roots) + 1)}
	sc.block = func(features int) int { return min(max(mostValues/max(features, 1), 64), mostRows) }
	if dtype != tensor.Float32 {
		e := trees.New[float64](f)
		sc.dtype, sc.bind = tensor.Float64, func(_ *device.Args, x *device.Buffer, _, _ int) scoreRows {
			features := x.Shape[len(x.Shape)-1]
			return func(_, first int, scores ml.Matrix, winners []int) {
				e.Score(device.Slice[float64](x)[first*features:], features, scores, dtype.IsFloat())
				decide(scores, winners)
			}
		}
		return sc, nil
	}
	e := trees.New[float32](f)
	sc.bind = func(args *device.Args, x *device.Buffer, workers, _ int) scoreRows {
		features, runners, peak := x.Shape[len(x.Shape)-1], vec.NewRunners(s.level, workers), workerScratch[float32](args, workers, 1)
		// Looking for NaN pays unless the trees read little of a row.
		looks := features > 0 && features <= 16*len(f.Roots)
		return func(worker, first int, scores ml.Matrix, winners []int) {
			rows := device.Slice[float32](x)[first*features:][:scores.Rows*features]
			if looks {
				runners[worker].Size(1, len(rows)).Fold(vec.RowMax, peak(worker), vec.Operand{}, vec.Matrix(rows, 0))
				runners[worker].Forget()
			}
			e.Score(rows, features, scores, !looks || isNaN(peak(worker)[0]))
			decide(scores, winners)
		}
	}
	return sc, nil
}
