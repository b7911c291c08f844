package sequence

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/tensor"
)

func TestSequencesAndOptionals(t *testing.T) {
	optest.Run(t, []optest.Case{
		{Op: "SequenceConstruct", Name: "of different ranks",
			In: optest.Values{optest.Floats(1), tensor.Scalar[float32](2)}, Want: optest.Values{tensor.Sequence{optest.Floats(1), tensor.Scalar[float32](2)}}},
		{Op: "SequenceConstruct", Name: "of different types",
			In: optest.Values{optest.Floats(1), optest.Ints(2)}, Err: "different types"},
		{Op: "SequenceInsert", Name: "into nothing",
			In: optest.Values{tensor.Sequence{}, optest.Ints(1)}, Want: optest.Values{tensor.Sequence{optest.Ints(1)}}},
		{Op: "SequenceInsert", Name: "from the end",
			In: optest.Values{tensor.Sequence{optest.Floats(1), optest.Floats(2)}, optest.Floats(3), tensor.Scalar[int64](-1)}, Want: optest.Values{tensor.Sequence{optest.Floats(1), optest.Floats(3), optest.Floats(2)}}},
		{Op: "SequenceInsert", Name: "another type",
			In: optest.Values{tensor.Sequence{optest.Floats(1)}, optest.Ints(3)}, Err: "cannot insert"},
		{Op: "SequenceAt", Name: "past the end",
			In: optest.Values{tensor.Sequence{optest.Floats(1)}, tensor.Scalar[int64](1)}, Err: "position 1 is out of range"},
		{Op: "SequenceAt", Name: "of a tensor",
			In: optest.Values{optest.Floats(1), tensor.Scalar[int64](0)}, Err: "needs a sequence"},
		{Op: "SequenceErase", Name: "the last",
			In: optest.Values{tensor.Sequence{optest.Floats(1), optest.Floats(2)}}, Want: optest.Values{tensor.Sequence{optest.Floats(1)}}},
		{Op: "SequenceErase", Name: "from nothing",
			In: optest.Values{tensor.Sequence{}}, Err: "out of range"},
		{Op: "SequenceLength", Name: "of nothing",
			In: optest.Values{tensor.Sequence{}}, Want: optest.Values{tensor.Scalar[int64](0)}},
		{Op: "SplitToSequence", Name: "with a remainder",
			In: optest.Values{optest.Iota(3), tensor.Scalar[int64](2)}, Want: optest.Values{tensor.Sequence{optest.Floats(0, 1), optest.Floats(2)}}},
		{Op: "SplitToSequence", Name: "without the axis", Attrs: graph.Attrs{"axis": int64(-1), "keepdims": int64(0)},
			In: optest.Values{optest.Iota(2, 2)}, Want: optest.Values{tensor.Sequence{optest.Floats(0, 2), optest.Floats(1, 3)}}},
		{Op: "SplitToSequence", Name: "by zero",
			In: optest.Values{optest.Iota(3), tensor.Scalar[int64](0)}, Err: "must be positive"},
		{Op: "SplitToSequence", Name: "negative size",
			In: optest.Values{optest.Iota(3), optest.Ints(4, -1)}, Err: "do not split"},
		{Op: "ConcatFromSequence", Name: "on a new last axis", Attrs: graph.Attrs{"axis": int64(-1), "new_axis": int64(1)},
			In: optest.Values{tensor.Sequence{optest.Floats(0, 2), optest.Floats(1, 3)}}, Want: optest.Values{optest.Iota(2, 2)}},
		{Op: "ConcatFromSequence", Name: "nothing", Attrs: graph.Attrs{"axis": int64(0)},
			In: optest.Values{tensor.Sequence{}}, Err: "with elements"},
		{Op: "Optional", Name: "of a tensor",
			In: optest.Values{optest.Floats(1)}, Want: optest.Values{tensor.Optional{Value: optest.Floats(1)}}},
		{Op: "OptionalHasElement", Name: "omitted",
			In: optest.Values{}, Want: optest.Values{tensor.Scalar(false)}},
		{Op: "OptionalGetElement", Name: "empty",
			In: optest.Values{tensor.Optional{}}, Err: "is empty"},
	}...)
}
