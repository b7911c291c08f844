package cpu

import (
	"reflect"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/internal/ops/quant"
)

func init() {
	device.Tables["cpu"] = func(op graph.Op) bool {
		_, elementwise := op.(ops.Elementwise)
		_, found := compilers[reflect.TypeOf(op)]
		return elementwise || found || quant.IsProduct(op)
	}
}
