package indexing_test

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	_ "github.com/kiln/kiln/ops/all"
	"github.com/kiln/kiln/tensor"
)

func TestConcatAndGathers(t *testing.T) {
	optest.Run(t, []optest.Case{
		{Op: "Concat", Name: "tracked columns", Attrs: graph.Attrs{"axis": int64(-1)},
			In: optest.Values{optest.Shaped(optest.Ints(1, 2), 2, 1), optest.Shaped(optest.Ints(3, 4), 2, 1)}, Want: optest.Values{optest.Shaped(optest.Ints(1, 3, 2, 4), 2, 2)}},
		{Op: "Concat", Name: "an empty part", Attrs: graph.Attrs{"axis": int64(0)},
			In: optest.Values{optest.Of([]string{"a"}), optest.Of([]string{}), optest.Of([]string{"b"})}, Want: optest.Values{optest.Of([]string{"a", "b"})}},
		{Op: "Concat", Name: "other shapes", Attrs: graph.Attrs{"axis": int64(0)},
			In: optest.Values{optest.Iota(1, 2), optest.Iota(1, 3)}, Err: "same shape"},
		{Op: "Concat", Name: "other types", Attrs: graph.Attrs{"axis": int64(0)},
			In: optest.Values{optest.Floats(1), optest.Ints(1)}, Err: "different types"},
		{Op: "Tile", Name: "both axes",
			In: optest.Values{optest.Iota(1, 2), optest.Ints(2, 2)}, Want: optest.Values{optest.Shaped(optest.Floats(0, 1, 0, 1, 0, 1, 0, 1), 2, 4)}},
		{Op: "Tile", Name: "rank 0",
			In: optest.Values{tensor.Scalar[float32](3), optest.Ints()}, Want: optest.Values{tensor.Scalar[float32](3)}},
		{Op: "Tile", Name: "never",
			In: optest.Values{optest.Iota(2), optest.Ints(0)}, Want: optest.Values{optest.Iota(0)}},
		{Op: "Tile", Name: "negative",
			In: optest.Values{optest.Iota(0), optest.Ints(-1)}, Err: "cannot repeat"},
		{Op: "Gather", Name: "tracked scalar",
			In: optest.Values{optest.Ints(4, 5, math.MaxInt64), tensor.Scalar[int64](-1)}, Want: optest.Values{tensor.Scalar[int64](math.MaxInt64)}},
		{Op: "Gather", Name: "strings",
			In: optest.Values{optest.Of([]string{"a", "b"}), optest.Ints(1, 1, 0)}, Want: optest.Values{optest.Of([]string{"b", "b", "a"})}},
		{Op: "Gather", Name: "out of range",
			In: optest.Values{optest.Ints(4, 5), optest.Ints(2)}, Err: "index 2 is out of range for an axis of size 2"},
		{Op: "Gather", Name: "float indices",
			In: optest.Values{optest.Iota(2), optest.Floats(0)}, Err: "int32 or int64"},
		{Op: "GatherElements", Name: "fewer rows", Attrs: graph.Attrs{"axis": int64(1)},
			In: optest.Values{optest.Iota(2, 3), optest.Shaped(optest.Ints(-1, 0), 1, 2)}, Want: optest.Values{optest.Shaped(optest.Floats(2, 0), 1, 2)}},
		{Op: "GatherElements", Name: "more rows", Attrs: graph.Attrs{"axis": int64(1)},
			In: optest.Values{optest.Iota(1, 2), optest.Shaped(optest.Ints(0, 0), 2, 1)}, Err: "longer than the data"},
		{Op: "GatherND", Name: "batched", Attrs: graph.Attrs{"batch_dims": int64(1)},
			In: optest.Values{optest.Iota(2, 3), optest.Shaped(optest.Ints(-1, 0), 2, 1)}, Want: optest.Values{optest.Floats(2, 3)}},
		{Op: "GatherND", Name: "out of range",
			In: optest.Values{optest.Iota(2, 3), optest.Ints(0, -4)}, Err: "index -4"},
		{Op: "GatherND", Name: "too deep",
			In: optest.Values{optest.Iota(2), optest.Ints(0, 0)}, Err: "more than the data has axes"},
	}...)
}
