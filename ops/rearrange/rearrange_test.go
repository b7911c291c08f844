package rearrange

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
)

func TestRearranging(t *testing.T) {
	optest.Run(t, []optest.Case{
		{Op: "DepthToSpace", Name: "depth first", Opset: 1, Attrs: graph.Attrs{"blocksize": int64(2)},
			In: optest.Values{optest.Iota(1, 8, 1, 1)}, Want: optest.Values{optest.Shaped(optest.Floats(0, 2, 4, 6, 1, 3, 5, 7), 1, 2, 2, 2)}},
		{Op: "DepthToSpace", Name: "channel first", Attrs: graph.Attrs{"blocksize": int64(2), "mode": "CRD"},
			In: optest.Values{optest.Iota(1, 8, 1, 1)}, Want: optest.Values{optest.Iota(1, 2, 2, 2)}},
		{Op: "DepthToSpace", Name: "remainder", Attrs: graph.Attrs{"blocksize": int64(2)},
			In: optest.Values{optest.Iota(1, 6, 1, 1)}, Err: "not a multiple of 4"},
		{Op: "SpaceToDepth", Name: "two channels", Attrs: graph.Attrs{"blocksize": int64(2)},
			In: optest.Values{optest.Iota(1, 2, 2, 2)}, Want: optest.Values{optest.Shaped(optest.Floats(0, 4, 1, 5, 2, 6, 3, 7), 1, 8, 1, 1)}},
		{Op: "SpaceToDepth", Name: "no block", Attrs: graph.Attrs{"blocksize": int64(0)},
			In: optest.Values{optest.Iota(1, 1, 1, 1)}, Err: "cannot be 0"},
		{Op: "CenterCropPad", Name: "odd margins",
			In: optest.Values{optest.Iota(1, 4), optest.Ints(2, 1)}, Want: optest.Values{optest.Shaped(optest.Floats(1, 0), 2, 1)}},
		{Op: "CenterCropPad", Name: "from nothing",
			In: optest.Values{optest.Of([]string{}), optest.Ints(1)}, Want: optest.Values{optest.Of([]string{""})}},
		{Op: "ReverseSequence", Name: "by time",
			In: optest.Values{optest.Iota(2, 2), optest.Ints(2, 0)}, Want: optest.Values{optest.Shaped(optest.Floats(2, 1, 0, 3), 2, 2)}},
		{Op: "ReverseSequence", Name: "too long",
			In: optest.Values{optest.Iota(2, 1), optest.Ints(3)}, Err: "sequence length 3"},
	}...)
}

func TestSpaceToDepthByChannel(t *testing.T) {
	optest.Run(t, optest.Case{
		Op: "SpaceToDepth", Attrs: graph.Attrs{"blocksize": int64(2), "mode": "CRD"},
		In: optest.Values{optest.Iota(1, 2, 2, 2)}, Want: optest.Values{optest.Iota(1, 8, 1, 1)},
	})
}
