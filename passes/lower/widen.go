package lower

import (
	"encoding/binary"
	"maps"
	"math"
	"runtime"
	"slices"
	"sync"

	"github.com/x448/float16"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// Widen is the pass that computes float16 and bfloat16 nodes in float32, for a device that has no
// arithmetic on them. Values are rounded to 16 bits only where the model can tell: at its own
// Casts, at its outputs, and before a comparison or another step function. Give it to [Portable],
// so that the later passes see a float32 model.
var Widen = rewrite.Pass{
	Name:    "widen",
	Summary: "computes float16 and bfloat16 nodes in float32",
	Run: func(e *rewrite.Editor) error {
		w := &widener{Editor: e, wanted: map[*graph.Value]bool{}, unrounded: map[*graph.Value]*graph.Value{}, casts: map[halfKey]*graph.Value{}}
		nodes := slices.Collect(e.Nodes())
		for _, n := range slices.Backward(nodes) {
			w.noteWanted(n)
		}
		for _, n := range nodes {
			if n.Graph != nil {
				w.convert(n)
			}
		}
		return nil
	},
}

// widener replaces a node by its float32 form and a Cast back to 16 bits. Later nodes read past the
// Cast, which then remains only for readers that need the rounding.
type widener struct {
	*rewrite.Editor
	wanted    map[*graph.Value]bool         // arithmetic reads it, perhaps after it has been moved around
	unrounded map[*graph.Value]*graph.Value // by the result of each Cast back
	casts     map[halfKey]*graph.Value      // exact float32 copies
}

// roleOf never returns ByResult.
func roleOf(n *graph.Node) ops.FloatRole {
	in, role := n.InputTypes(), ops.ByResult
	if !ops.IsStatic(n.Op) || ops.IsRandom(n) || !ops.AllTensors(in) {
		return ops.TypeBound
	}
	switch op := n.Op.(type) {
	case ops.FloatUser:
		role = op.FloatRole(in)
	case ops.Viewer:
		role = ops.Moves
	case ops.ShapeReader:
		role = ops.Selects
	}
	switch {
	case role != ops.ByResult:
		return role
	case len(n.Outputs) == 0 || n.Outputs[0] != nil && !n.Outputs[0].Type.DType.IsFloat():
		return ops.Decides
	default:
		return ops.Computes
	}
}

func (w *widener) isWanted(v *graph.Value) bool { return w.wanted[v] }

func (w *widener) noteWanted(n *graph.Node) {
	if r := roleOf(n); r == ops.Computes || r == ops.Moves && slices.ContainsFunc(n.Outputs, w.isWanted) {
		for _, v := range n.Inputs {
			w.wanted[v] = query.IsNarrow(v)
		}
	}
}

func (w *widener) convert(n *graph.Node) {
	if n.Kind() == "Cast" {
		w.convertCast(n)
		return
	}
	if !slices.ContainsFunc(n.Inputs, query.IsNarrow) {
		w.gatherFirst(n)
		return
	}
	followsWide := slices.ContainsFunc(n.Inputs, func(v *graph.Value) bool { return w.unrounded[v] != nil })
	switch r := roleOf(n); r {
	case ops.Computes:
		w.widen(n, false)
	case ops.Decides:
		if ops.ProgramOf(n) == nil { // elementwise kernels take 16 bits
			w.widen(n, true)
		}
	case ops.Moves:
		if !extendsState(n) && (followsWide || slices.ContainsFunc(n.Outputs, w.isWanted)) {
			w.widen(n, false)
		}
	case ops.Selects: // so an embedding table stays as it is
		if followsWide {
			w.widen(n, false)
		}
	case ops.TypeBound, ops.ByResult:
	}
}

// extendsState reports whether n turns an input of a graph into an output, as with a key/value
// cache. Widening that would convert the whole of it twice.
func extendsState(n *graph.Node) bool {
	v := n.Inputs[0]
	return len(n.Inputs) > 1 && query.IsNarrow(v) && v.Producer == nil && v.Const() == nil && n.Outputs[0] != nil && n.Outputs[0].IsOutput()
}

func isNarrowCache(n *graph.Node, operand int) bool {
	op, ok := n.Op.(ops.CacheKeeper)
	return ok && op.KeepsNarrow(operand, n.Inputs[operand].Type)
}

// convertCast keeps every Cast, but for one that narrows between a Softmax and a product. That
// cannot overflow, and would hide an attention.
func (w *widener) convertCast(n *graph.Node) {
	x, y := n.Inputs[0], n.Outputs[0]
	switch {
	case query.IsFloat32(y) && query.IsNarrow(x) && x.Const() != nil && slices.ContainsFunc(y.Uses(), isFactor):
		p := w.Patch("widen-weights", n)
		p.Replace(y, p.Const(ToFloat32(x.Const()))).Apply()
	case query.IsNarrow(y) && query.IsFloat32(x) && query.Producer(x, "Softmax") != nil && query.SoleReader(y, "MatMul") != nil:
		w.unrounded[y] = x
	}
}

// gatherFirst casts the rows that are gathered from a 16-bit table, in place of the whole table.
func (w *widener) gatherFirst(n *graph.Node) {
	if n.Kind() != "Gather" {
		return
	}
	if cast := query.Producer(n.Inputs[0], "Cast"); cast != nil && query.IsNarrow(cast.Inputs[0]) && cast.Inputs[0].Const() != nil {
		p := w.Patch("gather-first", n, cast)
		p.Replace(n.Outputs[0], p.Copy(cast, p.Copy(n, cast.Inputs[0], n.Inputs[1])[0])[0]).Apply()
	}
}

func isFactor(use graph.Use) bool { return use.Node != nil && factors(use.Node) > 0 }

func (w *widener) widen(n *graph.Node, rounded bool) {
	p, inputs, made := w.Patch("to-float32", n), slices.Clone(n.Inputs), map[halfKey]*graph.Value{}
	cast := func(v *graph.Value, to tensor.DType) *graph.Value {
		return p.OpAt(ops.MaxOpset, "Cast", graph.Attrs{"to": int64(to)}, v)
	}
	for i, v := range n.Inputs {
		if !query.IsNarrow(v) || isNarrowCache(n, i) {
			continue
		}
		key := halfKey{v, n.Graph}
		if v.Const() != nil {
			key.graph = nil
		}
		switch known := w.casts[key]; {
		case w.unrounded[v] != nil && !rounded:
			inputs[i] = w.unrounded[v]
		case known != nil && (known.Const() != nil || known.Producer.Graph != nil):
			inputs[i] = known
		case made[key] != nil:
			inputs[i] = made[key]
		case v.Const() != nil:
			inputs[i] = p.Const(ToFloat32(v.Const()))
			made[key] = inputs[i]
		default:
			inputs[i] = cast(v, tensor.Float32)
			made[key] = inputs[i]
		}
	}
	results, narrowed := p.Copy(n, inputs...), map[*graph.Value]*graph.Value{}
	for i, old := range n.Outputs {
		if old == nil {
			continue
		}
		result := results[i]
		if query.IsNarrow(old) && query.IsFloat32(result) {
			if !old.IsUsed() {
				continue
			}
			result = cast(result, old.Type.DType)
			narrowed[result] = results[i]
		}
		p.Replace(old, result)
	}
	if !p.Apply() {
		return
	}
	maps.Copy(w.casts, made)
	maps.Copy(w.unrounded, narrowed)
}

var float16Values = sync.OnceValue(func() *[1 << 16]float32 {
	var values [1 << 16]float32
	for bits := range values {
		values[bits] = float16.Frombits(uint16(bits)).Float32()
	}
	return &values
})

// ToFloat32 converts weights on all cores.
func ToFloat32(t *tensor.Tensor) *tensor.Tensor {
	return ops.Must(tensor.Derived(tensor.Float32, t.Shape(), func(result *tensor.Tensor) { widenInto(result, t) }, t))
}

func widenInto(result, t *tensor.Tensor) {
	narrow, wide, table := ops.Must(t.Bytes()), ops.Must(tensor.Data[float32](result)), float16Values()
	share := max(len(wide)/runtime.GOMAXPROCS(0)+1, 1<<15)
	isBrain := t.DType() == tensor.BFloat16
	var wg sync.WaitGroup
	for start := 0; start < len(wide); start += share {
		wg.Go(func() {
			for i := start; i < min(start+share, len(wide)); i++ {
				if bits := binary.LittleEndian.Uint16(narrow[2*i:]); isBrain {
					wide[i] = math.Float32frombits(uint32(bits) << 16)
				} else {
					wide[i] = table[bits]
				}
			}
		})
	}
	wg.Wait()
}
