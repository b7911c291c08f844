package cpu

import (
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/order"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/ordering"
)

func init() { device.RegisterCall(registry, nil, compileUnique) }

func compileUnique(s *session, n *graph.Node, op ordering.Unique) (*device.Kernel, error) {
	dtype, err := orderedType(n.Inputs[0])
	return s.kernel("unique", func(args *device.Args) (device.Launch, error) {
		x, y, shape, axis := args.In[0], args.Out[0], []int{args.In[0].Len()}, 0
		if !op.Flatten {
			shape, axis = x.Shape, ops.Must(ops.Axis(op.Axis, len(x.Shape)))
		}
		outer, size, inner := ops.Around(shape, axis)
		keys, convert := s.converted(args, x, dtype)
		g := grouping{size: size, columns: outer * inner, room: workerScratch[order.Item](args, 3, size), starts: workerScratch[bool](args, 1, size)}
		g.column = func(i int) order.Line {
			return order.Line{DType: dtype, Data: unsafe.Add(keys.Host, (i/inner*size*inner+i%inner)*dtype.Size()), Step: inner * dtype.Size()}
		}
		room := workerScratch[int](args, 1, size)
		firsts := func() []int { return room(0)[:y.Shape[axis]] }
		take := s.taker(y, x, outer, size, inner, firsts)
		return func(env *ops.Env) error {
			convert()
			members, groups, err := g.find(env, op.Sorted)
			if err != nil {
				return err
			}
			y.Shape[axis] = len(groups)
			for i, length := range [...]int{len(groups), size, len(groups)} {
				if list := args.Out[1+i]; list != nil {
					list.Shape[0] = length
				}
			}
			for i := range args.Out {
				if err := args.Results.Make(i); err != nil {
					return err
				}
			}
			g.describe(args.Out, firsts(), members, groups)
			take()
			return nil
		}, nil
	}), err
}

// grouping finds the equal slices along an axis, by a stable sort on each of their elements from the last.
type grouping struct {
	size, columns int
	column        func(int) order.Line // one element of every slice
	room          func(int) []order.Item
	starts        func(int) []bool
}

// find returns the slices with equal ones together, and the groups in the order of the result. The key of
// a group is its first slice, and its position is where it starts among the members.
func (g *grouping) find(env *ops.Env, sorted bool) (members, groups []order.Item, _ error) {
	members, spare, keys, starts := g.room(0), g.room(1), g.room(2), g.starts(0)
	for i := range members {
		members[i] = order.Item{At: i}
	}
	rekey := func(column int) {
		line := g.column(column)
		line.Read(keys, 0)
		for i, member := range members {
			members[i] = keys[member.At]
		}
	}
	for column := g.columns - 1; column >= 0 && g.size > 0; column-- {
		if err := env.Context.Err(); err != nil {
			return nil, nil, err
		}
		rekey(column)
		members, spare = order.Sort(members, spare)
	}
	clear(starts)
	for column := 0; column < g.columns && g.size > 0; column++ {
		if column > 0 {
			rekey(column)
		}
		for i := 1; i < g.size; i++ {
			starts[i] = starts[i] || members[i].Key != members[i-1].Key
		}
	}
	groups = keys[:0]
	for i, start := range starts {
		if start || i == 0 {
			groups = append(groups, order.Item{Key: uint64(members[i].At), At: i})
		}
	}
	if !sorted {
		groups, _ = order.Sort(groups, spare)
	}
	return members, groups, nil
}

// describe writes where each group first occurs, the group of each slice, and the groups' sizes.
func (g *grouping) describe(out []*device.Buffer, firsts []int, members, groups []order.Item) {
	indices, inverse, counts, starts := device.Slice[int64](out[1]), device.Slice[int64](out[2]), device.Slice[int64](out[3]), g.starts(0)
	for i, group := range groups {
		end := group.At + 1
		for end < g.size && !starts[end] {
			end++
		}
		if firsts[i] = int(group.Key); indices != nil {
			indices[i] = int64(group.Key)
		}
		if counts != nil {
			counts[i] = int64(end - group.At)
		}
		for at := group.At; inverse != nil && at < end; at++ {
			inverse[members[at].At] = int64(i)
		}
	}
}
