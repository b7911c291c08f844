package kernels

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/cuda/internal/offline"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/tensor"
)

// layer is a square convolution, or with a kernel of 0, a product with side rows in each batch.
type layer struct {
	side, depth, filters, kernel, stride int
	epilogue                             string // what follows the bias
}

// tunedLayers are those of ResNet-50, ViT, BERT and MiniLM.
var tunedLayers = []layer{
	{224, 3, 64, 7, 2, ""}, {56, 64, 64, 1, 1, ""}, {56, 64, 64, 3, 1, ""}, {56, 64, 256, 1, 1, "add"}, {56, 256, 64, 1, 1, ""},
	{56, 256, 128, 1, 1, ""}, {56, 128, 128, 3, 2, ""}, {56, 256, 512, 1, 2, ""}, {28, 128, 512, 1, 1, "add"}, {28, 512, 128, 1, 1, ""},
	{28, 128, 128, 3, 1, ""}, {28, 512, 256, 1, 1, ""}, {28, 256, 256, 3, 2, ""}, {28, 512, 1024, 1, 2, ""}, {14, 256, 1024, 1, 1, "add"},
	{14, 1024, 256, 1, 1, ""}, {14, 256, 256, 3, 1, ""}, {14, 1024, 512, 1, 1, ""}, {14, 512, 512, 3, 2, ""}, {14, 1024, 2048, 1, 2, ""},
	{7, 512, 2048, 1, 1, "add"}, {7, 2048, 512, 1, 1, ""}, {7, 512, 512, 3, 1, ""}, {1, 2048, 1000, 0, 1, ""},
	{224, 3, 768, 16, 16, ""}, {197, 768, 2304, 0, 1, ""}, {197, 768, 768, 0, 1, "add"}, {197, 768, 3072, 0, 1, "gelu"}, {197, 3072, 768, 0, 1, "add"},
	{128, 768, 2304, 0, 1, ""}, {128, 768, 768, 0, 1, "add"}, {128, 768, 3072, 0, 1, "gelu"}, {128, 3072, 768, 0, 1, "add"},
	{128, 384, 1152, 0, 1, ""}, {128, 384, 384, 0, 1, "add"}, {128, 384, 1536, 0, 1, "gelu"}, {128, 1536, 384, 0, 1, "add"},
}

// trial is one layer at one batch size, with the ways to run it.
type trial struct {
	name  string
	size  productSize
	fused bool // cuBLASLt applies the epilogue
	ways  []*timedWay
}

type timedWay struct {
	name        string
	launch      device.Launch
	work        productWork
	nanoseconds float64
}

// blasWay names cuBLASLt, and yardstick names it where it is no choice: on a pointwise convolution.
const blasWay, yardstick = "blas", "(blas)"

// tuner has pools of random numbers and of room for results, which all trials share.
type tuner struct {
	rig
	dtype                         tensor.DType
	inputs, weights, out, scratch device.Pointer
}

const poolBytes = 160 << 20

func newTuner(r rig, dtype tensor.DType) *tuner {
	block := r.upload(uniform(1, 0.25, dtype, 8*100003))
	pool := func() device.Pointer {
		memory := ops.Must(r.card.Alloc(poolBytes + block.Size()))
		r.memory = append(r.memory, memory)
		at := device.Pointer{Device: memory.Address()}
		for done := 0; done < poolBytes; done += block.Size() {
			ops.Must0(r.st.Copy(at.Add(done), block.Pointer, block.Size()))
		}
		return at
	}
	return &tuner{r, dtype, pool(), pool(), pool(), pool()}
}

func (u *tuner) buffer(at device.Pointer, shape ...int) *device.Buffer {
	return &device.Buffer{Pointer: at, DType: u.dtype, Shape: shape}
}

func (u *tuner) epilogue(kind string) *region.Program {
	var b region.Builder
	y := b.Widen(b.Input(u.dtype))
	switch kind {
	case "add":
		y = b.Apply(region.Add, y, b.Widen(b.Input(u.dtype)))
	case "gelu":
		gate := b.Apply(region.Add, b.Apply(region.Erf, b.Apply(region.Mul, y, b.Number(y, math.Sqrt(0.5)))), b.Number(y, 1))
		y = b.Apply(region.Mul, b.Apply(region.Mul, y, b.Number(y, 0.5)), gate)
	default:
		return device.FoldBias(u.dtype, 1, 1, nil)
	}
	return device.FoldBias(u.dtype, 1, 1, ops.Must(b.Finish(b.Cast(y, u.dtype))))
}

// bind starts to compile every way to run a layer. It returns the weights, for measure to move.
func (u *tuner) bind(l layer, batch int) (*trial, *device.Buffer) {
	args, prepare := &device.Args{Stream: u.st}, inOrder()
	c := matrixConvolution(u.buffer(u.inputs, batch*l.side, l.depth), batch*l.side, l.depth)
	if l.kernel > 0 {
		window := spatial.Window{Strides: []int{l.stride, l.stride}, Pads: slices.Repeat([]int{l.kernel / 2 * (l.kernel % 2)}, 4)}
		c.batch, c.axes = batch, [2]spatial.WindowAxis(window.Slide([]int{l.side, l.side}, []int{l.kernel, l.kernel}))
		c.x.Shape = []int{batch, l.side, l.side, l.depth}
	}
	if c.filters = l.filters; l.depth != wholeVectors(l.depth, u.dtype) {
		prepare = c.unfold(args)
	}
	size := c.size()
	c.w, c.packed, c.out, c.finish = u.buffer(u.weights, size.n, size.k), true, u.buffer(u.out, size.m, size.n), u.epilogue(l.epilogue)
	c.operands = []*device.Buffer{u.buffer(u.inputs, size.n), u.buffer(u.inputs.Add(poolBytes/2), size.m, size.n)}[:len(c.finish.Inputs)-1]
	tr := &trial{name: fmt.Sprintf("b%d k%ds%d %dx%dx%d%s", batch, l.kernel, l.stride, size.m, size.n, size.k, l.epilogue), size: size}
	if c.isPointwise() {
		p := &product{a: factor{Buffer: c.x}, b: factor{Buffer: c.w}, out: c.out, alpha: 1, finish: c.finish, operands: c.operands}
		p.M, p.N, p.K = size.m, size.n, size.k
		_, _, tr.fused = p.sums()
		name := map[bool]string{true: blasWay, false: yardstick}[l.kernel == 0]
		tr.ways = append(tr.ways, &timedWay{name: name, launch: ops.Must(u.blasProduct(args, p))})
	}
	for _, way := range u.tilings(size) {
		tr.ways = append(tr.ways, &timedWay{name: way.String(), launch: inOrder(prepare, u.implicitProduct(args, c, way))})
	}
	for i, b := range args.Scratches { // only the first is in use together with another
		b.Pointer = u.scratch.Add(min(i, 1) * poolBytes / 2)
	}
	return tr, c.w
}

// ends runs a launch once on a spoilt output, and returns the start and the end of its result.
func (u *tuner) ends(launch device.Launch, elements int) *tensor.Tensor {
	n := min(elements/2, 1<<14)
	bytes, last := n*u.dtype.Size(), u.out.Add((elements-n)*u.dtype.Size())
	ops.Must0(cmp.Or(u.st.Copy(u.out, u.inputs, bytes), u.st.Copy(last, u.inputs, bytes), launch(&ops.Env{})))
	ops.Must0(cmp.Or(u.st.Copy(u.scratch, u.out, bytes), u.st.Copy(u.scratch.Add(bytes), last, bytes)))
	return u.download(u.scratch, u.dtype, 2*n)
}

// measure times each way as a graph of launches that read different weights, as a model's layers do.
func (u *tuner) measure(t *testing.T, tr *trial, weights *device.Buffer) {
	launches := 48
	if tr.size.m*tr.size.n*tr.size.k > 1<<30 || tr.size.m*tr.size.n > 1<<22 {
		launches = 12
	}
	var want *tensor.Tensor
	for _, way := range tr.ways {
		weights.Pointer = u.weights
		got := u.ends(way.launch, tr.size.m*tr.size.n)
		want = cmp.Or(want, got)
		if err := compare.Values(got, want, compare.Tolerance{Relative: 1e-2, Absolute: 1e-2}); err != nil {
			t.Errorf("%s: %s against %s: %v", tr.name, way.name, tr.ways[0].name, err)
		}
		recording := ops.Must(u.st.Record(func() (err error) {
			for i := range launches {
				weights.Pointer = u.weights.Add(i % (poolBytes / weights.Size()) * weights.Size())
				err = cmp.Or(err, way.launch(&ops.Env{}))
			}
			return err
		}))
		const replays = 3
		way.nanoseconds = math.Inf(1)
		for range 2 {
			start := time.Now()
			for range replays {
				ops.Must0(recording.Replay())
			}
			ops.Must0(u.st.Wait())
			way.nanoseconds = min(way.nanoseconds, float64(time.Since(start))/float64(replays*launches))
		}
		recording.Close()
	}
}

// TestTuneProducts times every way to run the products of some common models on a GPU, and writes
// the times to the CSV file that KILN_TUNE names.
func TestTuneProducts(t *testing.T) {
	path := os.Getenv("KILN_TUNE")
	if path == "" {
		t.Skip("KILN_TUNE names no file")
	}
	r := newRig(t, gputest.Card(t), device.TF32)
	file := ops.Must(os.Create(path))
	defer file.Close()
	table := csv.NewWriter(file)
	var runs []func()
	for _, set := range []struct {
		dtype   tensor.DType
		batches []int
	}{{tensor.Float16, []int{1, 32}}, {tensor.Float32, []int{1}}} {
		u := newTuner(r, set.dtype)
		for _, batch := range set.batches {
			for _, l := range tunedLayers {
				tr, weights := u.bind(l, batch)
				runs = append(runs, func() {
					u.measure(t, tr, weights)
					tr.countWork(r.session)
					fmt.Println(tr.summary())
					ops.Must0(table.WriteAll(tr.records()))
				})
			}
		}
	}
	for _, run := range runs {
		run()
	}
}

// records has a row for each way: layer, bytes in an element, m, n, k, fused, way, nanoseconds.
func (tr *trial) records() (rows [][]string) {
	for _, way := range tr.ways {
		row := []string{tr.name}
		for _, field := range []any{tr.size.dtype.Size(), tr.size.m, tr.size.n, tr.size.k, tr.fused, way.name, int(way.nanoseconds)} {
			row = append(row, fmt.Sprint(field))
		}
		rows = append(rows, row)
	}
	return rows
}

func readTrials(path string) (trials []*trial) {
	file := ops.Must(os.Open(path))
	defer file.Close()
	for _, row := range ops.Must(csv.NewReader(file).ReadAll()) {
		number := func(column int) int { return ops.Must(strconv.Atoi(row[column])) }
		size := productSize{map[int]tensor.DType{2: tensor.Float16, 4: tensor.Float32}[number(1)], 1, number(2), number(3), number(4), true}
		if len(trials) == 0 || trials[len(trials)-1].name != row[0] {
			trials = append(trials, &trial{name: row[0], size: size, fused: row[5] == "true"})
		}
		tr := trials[len(trials)-1]
		tr.ways = append(tr.ways, &timedWay{name: row[6], nanoseconds: float64(number(7))})
	}
	return trials
}

// countWork gives each way its work, and drops the ways that the session does not offer.
func (tr *trial) countWork(s *session) {
	work := map[string]productWork{blasWay: s.blasWork(tr.size, tr.fused), yardstick: s.blasWork(tr.size, tr.fused)}
	for _, way := range s.tilings(tr.size) {
		work[way.String()] = s.tilingWork(tr.size, way)
	}
	tr.ways = slices.DeleteFunc(tr.ways, func(way *timedWay) bool {
		way.work = work[way.name]
		return way.work == productWork{}
	})
}

// choices returns the way that the cost model takes, and the fastest that it could have taken.
func (tr *trial) choices() (chosen, best *timedWay) {
	ways := slices.DeleteFunc(slices.Clone(tr.ways), func(way *timedWay) bool { return way.name == yardstick })
	return slices.MinFunc(ways, func(a, b *timedWay) int { return cmp.Compare(a.work.nanoseconds(), b.work.nanoseconds()) }),
		slices.MinFunc(ways, func(a, b *timedWay) int { return cmp.Compare(a.nanoseconds, b.nanoseconds) })
}

func (tr *trial) summary() string {
	chosen, best := tr.choices()
	line := fmt.Sprintf("f%d %s: %s %.1f, best %s %.1f", tr.size.dtype.Bits(), tr.name, chosen.name, chosen.nanoseconds/1e3, best.name, best.nanoseconds/1e3)
	if first := tr.ways[0]; first.name == blasWay || first.name == yardstick {
		line += fmt.Sprintf(", blas %.1f", first.nanoseconds/1e3)
	}
	return line
}

// TestFitProductCosts needs no GPU. It prints the workPrices that best explain the file from
// TestTuneProducts on an H100 that KILN_FIT names, and fails if they choose badly.
func TestFitProductCosts(t *testing.T) {
	path := os.Getenv("KILN_FIT")
	if path == "" {
		t.Skip("KILN_FIT names no file")
	}
	trials := readTrials(path)
	for _, tr := range trials {
		tr.countWork(paperSession(offline.Hopper(), device.TF32))
	}
	before := workPrices
	defer func() { workPrices = before }()
	lossBefore := meanLoss(trials)
	fitPrices(trials)
	for _, tr := range trials {
		fmt.Println(tr.summary())
	}
	fmt.Printf("chosen time over best: %.3f before, %.3f with\nvar workPrices = productWork{\n", lossBefore, meanLoss(trials))
	for _, price := range workPrices {
		fmt.Printf("%.4g, ", price)
	}
	fmt.Println("\n}")
	if meanLoss(trials) > 1.1 {
		t.Error("the kinds of work do not explain these times")
	}
}

func meanLoss(trials []*trial) (loss float64) {
	for _, tr := range trials {
		chosen, best := tr.choices()
		loss += chosen.nanoseconds / best.nanoseconds / float64(len(trials))
	}
	return loss
}

// fitPrices minimises squared relative errors, one price at a time and none below zero. Ways that
// are far from the best count for little.
func fitPrices(trials []*trial) {
	for range 2000 {
		for kind := range workPrices {
			var slope, curve float64
			for _, tr := range trials {
				fastest := slices.MinFunc(tr.ways, func(a, b *timedWay) int { return cmp.Compare(a.nanoseconds, b.nanoseconds) })
				for _, way := range tr.ways {
					scale := fastest.nanoseconds / (way.nanoseconds * way.nanoseconds)
					slope += scale * scale * way.work[kind] * (way.nanoseconds - way.work.nanoseconds())
					curve += scale * scale * way.work[kind] * way.work[kind]
				}
			}
			if curve > 0 {
				workPrices[kind] = max(workPrices[kind]+slope/curve, 0)
			}
		}
	}
}
