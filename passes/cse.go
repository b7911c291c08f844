package passes

import (
	"bytes"
	"fmt"
	"hash/maphash"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/internal/query"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// CommonSubexpressions is the pass that merges nodes that compute the same.
var CommonSubexpressions = rewrite.Pass{
	Name:    "common-subexpressions",
	Summary: "merges nodes that apply one operator to the same operands, or compute the same dimensions",
	Run: func(e *rewrite.Editor) error {
		type key struct {
			graph     *graph.Graph
			signature string
		}
		first := map[key]*graph.Node{}
		names := valueIDs{values: map[*graph.Value]int{}, contents: map[uint64]*graph.Value{}, seed: maphash.MakeSeed()}
		counts := map[key][]*graph.Value{}
		for n := range e.Nodes() {
			if len(n.Outputs) == 1 && n.Outputs[0] != nil && n.Outputs[0].Type.Tracked != nil {
				v := n.Outputs[0]
				k := key{n.Graph, v.Type.String() + graph.Shape(v.Type.Tracked).String()}
				if twin := sameIntegers(counts[k], v); twin != nil {
					e.Forward("same-integers", n, twin)
					continue
				}
				counts[k] = append(counts[k], v)
			}
			signature, spelled := names.signature(n)
			if !spelled {
				continue
			}
			switch twin := first[key{n.Graph, signature}]; {
			case twin == nil || twin.Graph == nil:
				first[key{n.Graph, signature}] = n
			case ops.IsRandom(n):
				e.Refuse("merge-twins", n, "its random numbers are not those of %q", twin.Name)
			default:
				e.Patch("merge-twins", n).MergeInto(twin).Apply()
			}
		}
		return nil
	},
}

// sameIntegers returns one of the latest values that inference shows to hold what v holds, or nil.
// They all print alike, but symbols that share a name need not be equal.
func sameIntegers(alike []*graph.Value, v *graph.Value) *graph.Value {
	for _, earlier := range alike[max(len(alike)-query.MaxChain, 0):] {
		if earlier.Producer.Graph != nil && graph.Shape(earlier.Type.Tracked).Equal(v.Type.Tracked) {
			return earlier
		}
	}
	return nil
}

// valueIDs numbers values, giving small constants with the same bits the same number.
type valueIDs struct {
	values   map[*graph.Value]int
	contents map[uint64]*graph.Value
	seed     maphash.Seed
}

func (ids valueIDs) of(v *graph.Value) int {
	if id, known := ids.values[v]; known || v == nil {
		return id
	}
	ids.values[v] = len(ids.values) + 1
	if data, ok := smallBytes(v.Const()); ok {
		hash := maphash.Bytes(ids.seed, data) ^ maphash.String(ids.seed, v.Type.String())
		if twin := ids.contents[hash]; twin == nil {
			ids.contents[hash] = v
		} else if other, _ := smallBytes(twin.Const()); bytes.Equal(data, other) &&
			twin.Type.DType == v.Type.DType && query.SameShape(twin.Type, v.Type) {
			ids.values[v] = ids.values[twin]
		}
	}
	return ids.values[v]
}

func smallBytes(t *tensor.Tensor) ([]byte, bool) {
	if t == nil || t.Len() > query.MaxCompared || t.DType() == tensor.String {
		return nil, false
	}
	data, err := t.Bytes()
	return data, err == nil
}

// signature spells out all that decides the results of n, unless an attribute has no spelling.
func (ids valueIDs) signature(n *graph.Node) (string, bool) {
	var b strings.Builder
	fmt.Fprintf(&b, "%q %d", n.Kind(), n.Opset)
	for _, v := range n.Inputs {
		fmt.Fprintf(&b, " %d", ids.of(v))
	}
	for _, v := range n.Outputs {
		fmt.Fprintf(&b, " %t", v != nil)
	}
	for _, name := range slices.Sorted(maps.Keys(n.Attrs)) {
		switch attr := n.Attrs[name].(type) {
		case int64, float32, string:
			fmt.Fprintf(&b, " %q=%#v", name, attr)
		case []int64, []float32, []string:
			if reflect.ValueOf(attr).Len() > query.MaxCompared {
				return "", false
			}
			fmt.Fprintf(&b, " %q=%#v", name, attr)
		case *tensor.Tensor:
			fmt.Fprintf(&b, " %q=@%d", name, ids.of(graph.Constant("", attr)))
		default:
			return "", false
		}
	}
	return b.String(), true
}
