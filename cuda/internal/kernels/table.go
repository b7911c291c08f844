package kernels

import (
	"reflect"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

func init() {
	device.Tables["cuda"] = func(op graph.Op) bool {
		_, elementwise := op.(ops.Elementwise)
		_, found := compilers[reflect.TypeOf(op)]
		return elementwise || found
	}
}
