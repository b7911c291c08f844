package cpu

import (
	"maps"
	"math"
	"slices"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/strided"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/ml"
	"github.com/kiln/kiln/tensor"
)

// The operators of ai.onnx.ml that look up or attach categories, which may be strings.
func init() {
	device.RegisterCall(registry, nil, compileEncoder)
	device.RegisterCall(registry, nil, compileOneHotEncoder)
	device.RegisterCall(registry, nil, compileZipMap)
}

// lookup finds the positions of keys. Integers that lie close together have a table in place of the map.
type lookup struct {
	*ml.Index
	least int64
	table []int // ends with the position of what is no key
}

// lookupValues is about what one lookup costs.
const lookupValues = 4

func newLookup(index *ml.Index, x *graph.Value) (*lookup, error) {
	l := &lookup{Index: index}
	if index.DType == tensor.String {
		return l, nil
	}
	if keys := slices.Sorted(maps.Keys(index.Numbers)); len(keys) > 0 && !index.DType.IsFloat() {
		if span := uint64(keys[len(keys)-1] - keys[0]); span < uint64(4*len(keys)+1024) {
			l.least, l.table = keys[0], slices.Repeat([]int{index.Size}, int(span)+2)
			for key, position := range index.Numbers {
				l.table[key-l.least] = position
			}
		}
	}
	return l, needCasts(x)
}

func findKey[K comparable](positions map[K]int, key K, absent int) int {
	if position, found := positions[key]; found {
		return position
	}
	return absent
}

// bindLookup returns the locator of the first operand's elements, which gives Size for one that is no key,
// and what must run before it.
func (s *session) bindLookup(args *device.Args, l *lookup) (locator, func()) {
	x := args.In[0]
	if l.DType == tensor.String {
		return func(positions []int, first int) error {
			for i, key := range device.Strings(x)[first:][:len(positions)] {
				positions[i] = findKey(l.Strings, key, l.Size)
			}
			return nil
		}, func() {}
	}
	reals, widen := (*device.Buffer)(nil), func() {}
	if x.DType.IsFloat() || l.DType.IsFloat() {
		reals, widen = s.converted(args, x, tensor.Float64)
	}
	if l.DType.IsFloat() {
		return func(positions []int, first int) error {
			for i, key := range device.Slice[float64](reals)[first:][:len(positions)] {
				positions[i] = findKey(l.Numbers, ml.FloatKey(key), l.Size)
			}
			return nil
		}, widen
	}
	integers, convert := s.converted(args, x, tensor.Int64)
	return func(positions []int, first int) error {
			for i, key := range device.Slice[int64](integers)[first:][:len(positions)] {
				if l.table != nil {
					positions[i] = l.table[min(uint64(key-l.least), uint64(len(l.table)-1))]
				} else {
					positions[i] = findKey(l.Numbers, key, l.Size)
				}
			}
			for i, values := 0, device.Slice[float64](reals); values != nil && i < len(positions); i++ {
				if math.IsNaN(values[first+i]) { // it converts to 0, but is not that category
					positions[i] = l.Size
				}
			}
			return nil
		}, func() {
			widen()
			convert()
		}
}

func compileEncoder(s *session, n *graph.Node, op *ml.Encoder) (*device.Kernel, error) {
	table, err := op.TableFor(n.Inputs[0].Type.DType)
	if err != nil {
		return nil, device.Refuse("%v", err)
	}
	keys, err := newLookup(table.Keys, n.Inputs[0])
	return s.kernel("lookup", func(args *device.Args) (device.Launch, error) {
		y := args.Out[0]
		locate, convert := s.bindLookup(args, keys)
		return after(convert, s.bindLocated(args, y.Len(), lookupValues, locate, func(positions []int, first int) {
			if size := y.DType.Size(); y.DType != tensor.String {
				strided.Take(unsafe.Add(y.Host, first*size), device.HostPointer(ops.Must(table.Values.Bytes())).Host, size, positions, strided.Single)
			} else {
				pickLabels(device.Strings(y)[first:], table.Values, positions)
			}
		})), nil
	}), err
}

func compileOneHotEncoder(s *session, n *graph.Node, op *ml.OneHotEncoder) (*device.Kernel, error) {
	categories, err := newLookup(op.Categories, n.Inputs[0])
	size := op.Categories.Size
	return s.kernel("one-hot", func(args *device.Args) (device.Launch, error) {
		find, convert := s.bindLookup(args, categories)
		locate := func(positions []int, first int) error {
			if err := find(positions, first); err != nil || !op.Strict || !slices.Contains(positions, size) {
				return err
			}
			return op.Unknown(first + slices.Index(positions, size))
		}
		return after(convert, s.bindLocated(args, args.In[0].Len(), lookupValues+size, locate, func(positions []int, first int) {
			rows := device.Slice[float32](args.Out[0])[first*size:][:len(positions)*size]
			clear(rows)
			for i, position := range positions {
				if position < size {
					rows[i*size+position] = 1
				}
			}
		})), nil
	}), err
}

// compileZipMap makes maps that share one copy of the keys, and whose values are rows of one copy of the operand.
func compileZipMap(s *session, _ *graph.Node, op *ml.ZipMap) (*device.Kernel, error) {
	return s.kernel("zip-map", func(args *device.Args) (device.Launch, error) {
		count := args.In[0].Len() / op.Keys.Len()
		return func(env *ops.Env) error {
			if err := env.Room(float64(count*ops.ValueOverhead + args.In[0].Size())); err != nil {
				return err
			}
			keys := ops.Must(op.Keys.Clone())
			rows := ops.Must(tensor.FromSlice(slices.Clone(device.Slice[float32](args.In[0])), count, keys.Len())).Rows()
			all := make(tensor.Sequence, count)
			for i := range all {
				all[i] = tensor.Map{Keys: keys, Values: &rows[i]}
			}
			return args.Results.Set(all)
		}, nil
	}), nil
}
