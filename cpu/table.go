package cpu

import (
	"reflect"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/quant"
)

func init() {
	device.Tables["cpu"] = func(op graph.Op) bool {
		_, elementwise := op.(ops.Elementwise)
		_, found := compilers[reflect.TypeOf(op)]
		return elementwise || found || quant.IsProduct(op)
	}
}
