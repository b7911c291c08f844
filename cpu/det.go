package cpu

import (
	"math"
	"sync/atomic"

	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/linalg"
	"github.com/kiln/kiln/tensor"
)

func init() { device.Register(registry, nil, compileDet) }

func compileDet(s *session, n *graph.Node, _ linalg.Det) (*device.Kernel, error) {
	if n.Inputs[0].Type.DType == tensor.Float64 {
		return s.kernel("det", func(args *device.Args) (device.Launch, error) { return bindDet[float64](s, n, args), nil }), nil
	}
	if err := needFloat32(n.Inputs[0]); err != nil {
		return nil, err
	}
	return s.kernel("det", func(args *device.Args) (device.Launch, error) { return bindDet[float32](s, n, args), nil }), nil
}

// bindDet leaves infinities and NaN to the reference kernel, whose pivots decide what comes of them.
func bindDet[T float32 | float64](s *session, n *graph.Node, args *device.Args) device.Launch {
	x, y := args.In[0], args.Out[0]
	side := x.Shape[len(x.Shape)-1]
	l := s.newLoop(y.Len(), side*side*side)
	copies := perWorker[float64](args, l.workers, side*side)
	var (
		stop    pool.Stop
		strange atomic.Bool
	)
	l.body = func(worker, from, to int) {
		matrix, results := copies(worker), device.Slice[T](y)
		for i := from; i < to; i++ {
			var zero float64 // unless a value is not finite
			for j, v := range planeOf[T](x, i, len(matrix)) {
				matrix[j], zero = float64(v), zero+0*float64(v)
			}
			det := eliminate(stop, matrix, side)
			if results[i] = T(det); math.IsNaN(zero + det) {
				strange.Store(true)
			}
		}
	}
	return func(env *ops.Env) error {
		stop = env.Context
		pool.Until(stop, l.workers, l.chunks, l)
		if stop = nil; strange.Swap(false) {
			return runReference(env, n, args)
		}
		return nil
	}
}

// eliminate returns the determinant by Gauss's method with partial pivoting, and spoils the matrix.
func eliminate(stop pool.Stop, matrix []float64, side int) float64 {
	const longRow = 16
	det := 1.0
	for col := 0; col < side && (side-col < longRow || !pool.Stopped(stop)); col++ {
		best, size := col, uint64(0)
		for row := col; row < side; row++ {
			if bits := math.Float64bits(matrix[row*side+col]) << 1; bits > size {
				best, size = row, bits
			}
		}
		if size == 0 {
			return 0
		}
		pivot, top := matrix[best*side+col:][:side-col], matrix[col*side+col:][:side-col]
		for j, v := range pivot {
			pivot[j], top[j] = top[j], v
		}
		if det *= top[0]; best != col {
			det = -det
		}
		for row := col + 1; row < side; row++ {
			below := matrix[row*side+col:][:len(top)]
			factor := -below[0] / top[0]
			if len(top) >= longRow {
				floats.AddScaled(below, factor, top)
				continue
			}
			for j := 1; j < len(top); j++ {
				below[j] += factor * top[j]
			}
		}
	}
	return det
}
