package kiln

import (
	"context"
	"encoding/binary"
	"flag"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/suite"
	"github.com/kiln/kiln/internal/testkit/fenced"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// A mutation is this many bytes: its kind, two that pick a place, and one that picks a value.
const mutationBytes = 4

var oddNumbers = []int64{
	0, 1, 2, 3, 4, 5, 7, 9, 17, 65, -1, -2, -3, -100, 1 << 31, 1<<31 - 1, -1 << 31, 1 << 32, 1 << 40, 1 << 62, math.MaxInt64, math.MinInt64,
}

var oddFloats = []float32{0, -1, 0.5, 3, 1e-30, 1e12, float32(math.Inf(1)), float32(math.NaN())}

var operators = ops.All()

func tensorType(dtype *int32, dims []int64) *onnxpb.Type {
	shape := &onnxpb.Shape{}
	for _, size := range dims {
		shape.Dims = append(shape.Dims, &onnxpb.Dimension{Size: &size})
	}
	return &onnxpb.Type{Tensor: &onnxpb.TensorType{DataType: dtype, Shape: shape}}
}

func pick[T any](list []T, at int) T { return list[at%len(list)] }

// parts are the places of a model that a mutation can change.
type parts struct {
	nodes   []*onnxpb.Node
	tensors []*onnxpb.Tensor
	numbers []*int64
	floats  []*float32
	names   []string
}

func addresses[T any](list []T) (each []*T) {
	for i := range min(len(list), 16) {
		each = append(each, &list[i])
	}
	return each
}

func (p *parts) collect(g *onnxpb.Graph) {
	for _, in := range g.GetInputs() {
		p.names = append(p.names, in.GetName())
	}
	for _, t := range g.GetInitializers() {
		p.names, p.tensors = append(p.names, t.GetName()), append(p.tensors, t)
	}
	for _, n := range g.GetNodes() {
		p.nodes, p.names = append(p.nodes, n), append(p.names, n.Outputs...)
		for _, a := range n.Attributes {
			p.numbers = append(append(p.numbers, a.Int), addresses(a.Ints)...)
			p.floats = append(append(p.floats, a.Float), addresses(a.Floats)...)
			p.tensors = append(p.tensors, a.Tensor)
			p.collect(a.Graph)
		}
	}
}

// set changes one of the places, unless that is a field that the model omits.
func set[T any](places []*T, at int, value T) {
	if places = slices.DeleteFunc(slices.Clone(places), func(p *T) bool { return p == nil }); len(places) > 0 {
		*pick(places, at) = value
	}
}

// mutate makes a change that leaves the model well-formed, so that it gets past the decoder.
func mutate(m *onnxpb.Model, kind, at, value int) {
	p := parts{names: []string{""}}
	p.collect(m.Graph)
	p.tensors = slices.DeleteFunc(p.tensors, func(t *onnxpb.Tensor) bool { return t == nil })
	n, t := pick(append(p.nodes, &onnxpb.Node{}), at), pick(append(p.tensors, &onnxpb.Tensor{}), at)
	switch kind % 16 {
	case 0, 1:
		set(p.numbers, at, pick(oddNumbers, value))
	case 2:
		set(p.floats, at, pick(oddFloats, value))
	case 3:
		set(addresses(n.Inputs), at/7, pick(p.names, value))
	case 4:
		n.Attributes = slices.Delete(n.Attributes, min(value%4, len(n.Attributes)), min(value%4+1, len(n.Attributes)))
	case 5:
		m.Opsets = append([]*onnxpb.Opset{{Version: new(int64(1 + value%ops.MaxOpset))}},
			slices.DeleteFunc(m.Opsets, func(o *onnxpb.Opset) bool { return o.GetDomain() == "" })...)
	case 6, 7:
		if elements, err := tensor.FromBytes(tensor.DType(t.GetDataType()), t.Raw, len(t.Raw)/max(tensor.DType(t.GetDataType()).Size(), 1)); err == nil {
			list, _ := tensor.Data[int64](elements)
			set(addresses(list), at/7, pick(oddNumbers, value))
			reals, _ := tensor.Data[float32](elements)
			set(addresses(reals), at/7, pick(oddFloats, value))
		}
	case 8, 9: // another size along one axis
		set(addresses(t.Dims), at/7, pick(oddNumbers, value))
		refill(t)
	case 10: // another rank
		if value%2 == 0 {
			t.Dims = append(t.Dims, 1)
		} else {
			t.Dims = t.Dims[min(1, len(t.Dims)):]
		}
		refill(t)
	case 11:
		t.DataType = new(int32(1 + value%16))
		refill(t)
	case 12, 13: // another operator
		def := pick(operators, at/7*251+value)
		n.Domain, n.OpType, n.Attributes = &def.Domain, &def.Name, nil
	case 14, 15: // an input that may declare any size, since it has no data
		dims := slices.Clone(t.Dims)
		set(addresses(dims), at/7, pick(oddNumbers, value))
		m.Graph.Initializers = slices.DeleteFunc(m.Graph.Initializers, func(other *onnxpb.Tensor) bool { return other == t })
		m.Graph.Inputs = slices.DeleteFunc(m.Graph.Inputs, func(in *onnxpb.ValueInfo) bool { return in.GetName() == t.GetName() })
		m.Graph.Inputs = append(m.Graph.Inputs, &onnxpb.ValueInfo{Name: t.Name, Type: tensorType(t.DataType, dims)})
	}
}

// refill repeats a tensor's data to suit its shape. One that would be large is made empty instead.
func refill(t *onnxpb.Tensor) {
	size := float64(tensor.DType(t.GetDataType()).Size())
	for _, d := range t.Dims {
		size *= float64(d)
	}
	if size < 0 || size > 1<<20 {
		t.Dims[slices.Index(t.Dims, slices.Min(t.Dims))], size = 0, 0
	}
	old := slices.Concat(t.Raw, make([]byte, 8))
	*t = onnxpb.Tensor{Name: t.Name, DataType: t.DataType, Dims: t.Dims, Raw: slices.Repeat(old, int(size)/len(old)+1)[:int(size)]}
}

// withInputsAsDefaults puts a test folder's first inputs into its model, where mutations reach them.
func withInputsAsDefaults(c suite.Case) []byte {
	var m onnxpb.Model
	ops.Must0(proto.Unmarshal(ops.Must(os.ReadFile(c.Model())), &m))
	m.IrVersion = new(max(m.GetIrVersion(), 4))
	for i, in := range m.Graph.Inputs {
		var t onnxpb.Tensor
		data, err := os.ReadFile(string(c) + "/test_data_set_0/input_" + strconv.Itoa(i) + ".pb")
		if err == nil && in.GetType().GetTensor() != nil && proto.Unmarshal(data, &t) == nil {
			t.Name, m.Graph.Initializers = in.Name, append(m.Graph.Initializers, &t)
		}
	}
	return ops.Must(proto.Marshal(&m))
}

// declare makes each input's type suit its default. Modes differ in what is known at load: ranks,
// shapes, or the contents of all inputs but the first, or of all.
func declare(g *onnxpb.Graph, mode int) {
	seen := 0
	g.Inputs = slices.DeleteFunc(g.Inputs, func(in *onnxpb.ValueInfo) bool {
		seen++
		at := slices.IndexFunc(g.Initializers, func(t *onnxpb.Tensor) bool { return t.GetName() == in.GetName() })
		if at < 0 {
			return false
		}
		t := g.Initializers[at]
		if in.Type = tensorType(t.DataType, t.Dims); mode == 0 {
			in.Type = tensorType(t.DataType, slices.Repeat([]int64{-1}, len(t.Dims)))
		}
		return mode == 2 && seen > 1 || mode == 3
	})
}

// seedModels returns small models of many operators: the traps, and when fuzzing any conformance
// cases that `make conformance` has written.
func seedModels(fuzzing bool) (models [][]byte) {
	cases := slices.Concat(ops.Must(suite.Find("testdata/traps")), ops.Must(suite.Find("testdata/converted")))
	if fuzzing {
		more, _ := suite.Find(".cache/conformance/node")
		cases = append(cases, slices.DeleteFunc(more, func(c suite.Case) bool { return strings.Contains(c.Name(), "_expanded") })...)
	}
	for _, c := range cases {
		if data := withInputsAsDefaults(c); len(data) < 16<<10 {
			models = append(models, data)
		}
	}
	return models
}

// FuzzLoadAndRun changes one of the seed models, then loads and runs it against guard pages.
// Any error will do, unless it is an internal one.
func FuzzLoadAndRun(f *testing.F) {
	fuzzing := flag.Lookup("test.fuzz").Value.String() != "" || flag.Lookup("test.fuzzworker").Value.String() == "true"
	models := seedModels(fuzzing)
	if fuzzing {
		capMemory()
	}
	source := sample.New(1)
	for range 40 {
		f.Add(source.Uint64(), uint8(source.Uint64()), binary.LittleEndian.AppendUint64(nil, source.Uint64()))
	}
	f.Fuzz(func(t *testing.T, model uint64, mode uint8, mutations []byte) {
		data := mutated(models[model%uint64(len(models))], int(mode), mutations)
		if err := loadAndRunFenced(t.Context(), data); err != nil && strings.Contains(err.Error(), "internal error") {
			var m onnxpb.Model
			ops.Must0(proto.Unmarshal(data, &m))
			t.Fatalf("%v\n%.4000s", err, m.String())
		}
	})
}

func mutated(model []byte, mode int, mutations []byte) []byte {
	var m onnxpb.Model
	ops.Must0(proto.Unmarshal(model, &m))
	for i := 0; i+mutationBytes <= min(len(mutations), 4*mutationBytes); i += mutationBytes {
		mutate(&m, int(mutations[i]), int(mutations[i+1])<<8|int(mutations[i+2]), int(mutations[i+3]))
	}
	declare(m.Graph, mode%4)
	return ops.Must(proto.Marshal(&m))
}

func loadAndRunFenced(ctx context.Context, data []byte) error {
	m, err := LoadBytes(data, WithThreads(1), WithLimits(Limits{Memory: 32 << 20}), WithDevice(device.NewHandle(fenced.Device(ops.Must(cpu.New())))))
	if err != nil {
		return err
	}
	defer m.Close()
	ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond) // a loop may be endless
	defer cancel()
	_, err = m.Run(ctx, nil)
	return err
}
