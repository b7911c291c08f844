package onnx

import (
	"cmp"
	"fmt"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/tensor"
)

// Roughly what the reader keeps for one node, and for each value, attribute or string.
const nodeBytes, itemBytes = 512, 128

// survey walks a file as the reader will, and holds it to the limits before anything is built.
// Other faults are left to the reader, which stops where the survey passes over one.
type survey struct {
	*reader
	bytes   float64
	inlined int
	depth   int
	prefix  int // the length that calls add to a name
	err     error
}

func (r *reader) checkLimits(file *onnxpb.Graph) error {
	s := &survey{reader: r}
	s.graph(file, &scope{})
	return cmp.Or(s.err, limit.CheckFree(s.bytes-s.bytesInFile(file)))
}

// bytesInFile counts the weights that are in memory already.
func (*survey) bytesInFile(file *onnxpb.Graph) (bytes float64) {
	for _, t := range file.GetInitializers() {
		bytes += float64(len(t.Raw))
	}
	return bytes
}

// check keeps the first error, with the name of what was being looked at.
func (s *survey) check(kind, name string, err error) {
	if err != nil && s.err == nil {
		s.err = fmt.Errorf("%s %q: %w", kind, name, err)
	}
}

func (s *survey) add(kind, name string, bytes float64) {
	s.bytes += bytes + float64(s.prefix+len(name))
	s.check("the model is too large at "+kind, name, s.Limits.CheckMemory(s.bytes))
}

func (s *survey) graph(file *onnxpb.Graph, in *scope) {
	for _, t := range file.GetInitializers() {
		s.tensor(t)
	}
	for _, t := range file.GetSparseInitializers() {
		s.sparseTensor(t)
	}
	for _, ports := range [][]*onnxpb.ValueInfo{file.GetInputs(), file.GetOutputs()} {
		for _, port := range ports {
			s.valueType(port.GetName(), port.Type)
		}
	}
	s.nodes(file.GetNodes(), in)
}

func (s *survey) nodes(nodes []*onnxpb.Node, in *scope) {
	for _, node := range nodes {
		if s.err != nil {
			return
		}
		s.node(node, in)
	}
}

func (s *survey) node(file *onnxpb.Node, in *scope) {
	name := cmp.Or(file.GetName(), file.GetOpType())
	if in.call != nil {
		s.inlined++
		s.check("node", name, s.Limits.CheckNodes(s.inlined))
	}
	s.add("node", name, float64(nodeBytes+itemBytes*(len(file.Inputs)+len(file.Attributes))))
	for _, output := range file.Outputs {
		s.add("value", output, itemBytes)
	}
	n := graph.Node{Domain: graph.CanonicalDomain(file.GetDomain()), OpType: file.GetOpType()}
	n.Opset, _ = s.opset(n.Domain, in)
	if f := s.callee(&n, file.GetOverload()); f != nil {
		s.add("node", name, float64(itemBytes*(len(f.Inputs)+len(f.Defaults)+len(f.Opsets))))
		if body, err := newBody(f, &n, file.Attributes, in); err == nil {
			const suffix = 16 // of a name that was made up, or taken
			s.prefix += len(name) + suffix
			s.nested(name, func() { s.nodes(f.Nodes, body) })
			s.prefix -= len(name) + suffix
		}
		return
	}
	for _, a := range file.Attributes {
		if given, ok := in.follow(a); ok && s.err == nil {
			s.attribute(given.file, given.scope)
		}
	}
}

func (s *survey) nested(name string, walk func()) {
	s.depth++
	if s.check("at", name, s.Limits.CheckNesting(s.depth)); s.err == nil {
		walk()
	}
	s.depth--
}

func (s *survey) attribute(a *onnxpb.Attribute, in *scope) {
	const numberBytes = 16 // the file's copy and the operator's
	s.add("attribute", a.GetName(), float64(numberBytes*(len(a.Floats)+len(a.Ints))+itemBytes*len(a.Texts)+len(a.GetText())))
	for _, t := range append([]*onnxpb.Tensor{a.Tensor}, a.Tensors...) {
		s.tensor(t)
	}
	for _, t := range append([]*onnxpb.SparseTensor{a.SparseTensor}, a.SparseTensors...) {
		s.sparseTensor(t)
	}
	for _, t := range append([]*onnxpb.Type{a.Type}, a.Types...) {
		s.valueType(a.GetName(), t)
	}
	if a.Graph != nil {
		s.nested(a.GetName(), func() { s.graph(a.Graph, in) })
	}
}

// tensor goes by the shape only if the data is elsewhere. The reader reports one that disagrees with its data.
func (s *survey) tensor(file *onnxpb.Tensor) {
	if file == nil {
		return
	}
	s.check("tensor", file.GetName(), s.Limits.CheckRank(len(file.Dims)))
	bytes := denseBytes(file.GetDataType(), file.Dims)
	if !file.GetExternal() {
		const mostBytesPerEntry = 16
		entries := s.rawSize(file) + len(file.Floats) + len(file.Doubles) + len(file.Int32Data) + len(file.Int64Data) + len(file.Uint64Data) + len(file.Strings)
		bytes = min(bytes, float64(mostBytesPerEntry*entries))
	}
	s.add("tensor", file.GetName(), itemBytes+bytes)
}

func (s *survey) sparseTensor(file *onnxpb.SparseTensor) {
	if file == nil {
		return
	}
	s.tensor(file.Values)
	s.tensor(file.Indices)
	s.check("sparse tensor", file.Values.GetName(), s.Limits.CheckRank(len(file.Dims)))
	s.add("sparse tensor", file.Values.GetName(), denseBytes(file.Values.GetDataType(), file.Dims))
}

func denseBytes(code int32, dims []int64) float64 {
	if dtype := tensor.DType(code); dtype.Valid() {
		return float64(graph.ElementBytes(dtype)) * max(limit.Product(dims...), 0)
	}
	return 0
}

func (s *survey) valueType(name string, file *onnxpb.Type) {
	for depth := 0; file != nil && s.err == nil; depth++ {
		rank := len(cmp.Or(file.Tensor, file.SparseTensor).GetShape().GetDims())
		s.check("value", name, cmp.Or(s.Limits.CheckRank(rank), s.Limits.CheckNesting(depth)))
		s.add("value", name, float64(itemBytes*(1+rank)))
		file = cmp.Or(file.GetSequence().GetElement(), file.GetOptional().GetElement(), file.GetMap().GetValue())
	}
}
