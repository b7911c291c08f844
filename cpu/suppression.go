package cpu

import (
	"cmp"

	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/cpu/internal/order"
	"github.com/kiln/kiln/cpu/internal/suppress"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/vision"
	"github.com/kiln/kiln/tensor"
)

func init() { device.RegisterCall(registry, nil, compileSuppression) }

// suppressor works on one list of scores at a time: those of one class in one image.
type suppressor struct {
	boxes, scores  *device.Buffer
	centred        bool
	classes, count int
	items          func(worker int) []order.Item
	shelves        func(worker int) []suppress.Shelf
	chosen         func(list int) []int // their number, and then the boxes

	// Of the run.
	empty    suppress.Kept
	limit    int64
	floor    float32
	hasFloor bool
	stop     pool.Stop
}

func compileSuppression(s *session, n *graph.Node, op *vision.Suppression) (*device.Kernel, error) {
	return s.kernel("suppression", func(args *device.Args) (device.Launch, error) {
		y, shape := args.Out[0], args.In[1].Shape
		if args.In[1].Len() == 0 {
			shape = []int{0, 0, 0}
		}
		lists, count := shape[0]*shape[1], shape[2]
		limit, convert := s.converted(args, args.In[2], tensor.Int64)
		l := s.newLoop(lists, 2*count)
		sp := &suppressor{
			boxes: args.In[0], scores: args.In[1], centred: op.Centred, classes: shape[1], count: count,
			items: workerScratch[order.Item](args, l.workers, 2*count), chosen: workerScratch[int](args, lists, 1+count),
			shelves: workerScratch[suppress.Shelf](args, l.workers, gemm.CeilDiv(count, suppress.ShelfBoxes)),
		}
		l.body = sp.choose
		return func(env *ops.Env) error {
			convert()
			sp.limit, _ = optional[int64](limit)
			sp.floor, sp.hasFloor = optional[float32](args.In[4])
			threshold, _ := optional[float32](args.In[3])
			if err := op.CheckThreshold(threshold); err != nil {
				return err
			}
			sp.empty, sp.stop = suppress.Kept{Level: s.level, Threshold: threshold}, env.Context
			err := l.runUntil(env)
			if sp.stop, y.Shape[0] = nil, 0; err != nil {
				return err
			}
			for list := range lists {
				y.Shape[0] += sp.chosen(list)[0]
			}
			if err := args.Results.Make(0); err != nil {
				return err
			}
			rows := device.Slice[[3]int64](y)[:0]
			for list := range lists {
				chosen, image, class := sp.chosen(list), int64(list/sp.classes), int64(list%sp.classes)
				for _, box := range chosen[1:][:chosen[0]] {
					rows = append(rows, [3]int64{image, class, int64(box)})
				}
			}
			return nil
		}, nil
	}), cmp.Or(needFloat32(n.Inputs[:2]...), needCasts(n.Inputs[2]))
}

// optional returns the element of an operand that may be omitted or empty.
func optional[T any](b *device.Buffer) (value T, given bool) {
	if values := device.Slice[T](b); len(values) > 0 {
		return values[0], true
	}
	return value, false
}

func (sp *suppressor) choose(worker, from, to int) {
	const betweenPolls = 1024
	for list := from; list < to; list++ {
		boxes, chosen, kept := device.Slice[[4]float32](sp.boxes)[list/sp.classes*sp.count:], sp.chosen(list), sp.empty
		kept.Shelves = sp.shelves(worker)
		for i, item := range sp.ranked(worker, device.Slice[float32](sp.scores)[list*sp.count:][:sp.count]) {
			if int64(kept.Len) >= sp.limit || i%betweenPolls == betweenPolls-1 && pool.Stopped(sp.stop) {
				break
			}
			if kept.Offer(suppress.NewBox(&boxes[item.At], sp.centred)) {
				chosen[kept.Len] = item.At
			}
		}
		chosen[0] = kept.Len
	}
}

// ranked returns the scores above any floor, best first and NaN last.
func (sp *suppressor) ranked(worker int, scores []float32) []order.Item {
	room, n, floor, all := sp.items(worker), 0, sp.floor, !sp.hasFloor
	for i, score := range scores {
		if score > floor || all {
			room[n], n = order.Item{Key: order.Float32Key(-score), At: i}, n+1
		}
	}
	sorted, _ := order.Sort(room[:n], room[sp.count:])
	return sorted
}
