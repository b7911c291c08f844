package bitcast

import (
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestBitCast(t *testing.T) {
	to := func(dtype tensor.DType) graph.Attrs { return graph.Attrs{"to": int64(dtype)} }
	one := func(dtype tensor.DType, value int64) optest.Values {
		return optest.Values{ops.Make(dtype, []int64{value})}
	}
	optest.Run(t, []optest.Case{
		{Op: "BitCast", Attrs: to(tensor.Int32), In: one(tensor.Float32, 1), Want: one(tensor.Int32, 0x3F800000)},
		{Op: "BitCast", Name: "sign extension", Attrs: to(tensor.Int4), In: one(tensor.Uint4, 15), Want: one(tensor.Int4, -1)},
		{Op: "BitCast", Name: "zero extension", Attrs: to(tensor.Uint2), In: one(tensor.Int2, -2), Want: one(tensor.Uint2, 2)},
		{Op: "BitCast", Name: "widths", Attrs: to(tensor.Int64), In: one(tensor.Float32, 1), Err: "cannot read the bits"},
	}...)
}
