package cpu

import (
	"sync"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/blockwise"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/region"
	"github.com/kiln/kiln/tensor"
)

func castProgram(from, to tensor.DType) (*region.Program, error) {
	var b region.Builder
	return b.Finish(b.Cast(b.Input(from), to))
}

// needCasts refuses values that bindCast does not take. Omitted ones pass.
func needCasts(values ...*graph.Value) error {
	for _, v := range values {
		if v == nil {
			continue
		}
		if p, err := castProgram(v.Type.DType, tensor.Float64); err != nil || blockwise.Check(p) != nil {
			return device.Refuse("the tuned kernel does not take %s", v.Type.DType)
		}
	}
	return nil
}

// bindCast returns the function that converts x into y.
func (s *session) bindCast(args *device.Args, y, x *device.Buffer) func() {
	if x.DType == y.DType || x.Len() == 0 {
		return s.bindCopy(x.Shape, whole(y), whole(x))
	}
	return blockwise.Compile(s.level, ops.Must(castProgram(x.DType, y.DType))).Bind(args, []*device.Buffer{x}, []*device.Buffer{y}, s.threads).Run
}

// converted returns an operand in a type, and the function that makes it so. An omitted one stays nil.
func (s *session) converted(args *device.Args, x *device.Buffer, dtype tensor.DType) (*device.Buffer, func()) {
	if x == nil || x.DType == dtype {
		return x, func() {}
	}
	y := scratchLike(args, dtype, x.Shape)
	return y, s.bindCast(args, y, x)
}

// produced returns where to make a result in a type, and the function that converts it to the result's own.
func (s *session) produced(args *device.Args, y *device.Buffer, dtype tensor.DType) (*device.Buffer, func()) {
	if y.DType == dtype {
		return y, func() {}
	}
	x := scratchLike(args, dtype, y.Shape)
	return x, s.bindCast(args, y, x)
}

// workerScratch returns room for n of T for each worker. T holds no pointers.
func workerScratch[T any](args *device.Args, workers, n int) func(worker int) []T {
	const cacheLine = 64
	bytes := (n*int(unsafe.Sizeof(*new(T))) + cacheLine) &^ (cacheLine - 1)
	memory := args.Scratch(workers * bytes)
	return func(worker int) []T { return unsafe.Slice((*T)(unsafe.Add(memory.Host, worker*bytes)), n) }
}

// runUntil is run for work that can take much longer than a pass over its memory.
func (l *loop) runUntil(env *ops.Env) error {
	pool.Until(env.Context, l.workers, l.chunks, l)
	return env.Context.Err()
}

// firstError is the failure at the lowest position, whichever thread meets it.
type firstError struct {
	mu  sync.Mutex
	at  int
	err error
}

// note reports whether there is an error.
func (f *firstError) note(at int, err error) bool {
	if err == nil {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil || at < f.at {
		f.at, f.err = at, err
	}
	return true
}

// take returns the error and forgets it, once the threads are done.
func (f *firstError) take() (err error) {
	err, f.err = f.err, nil
	return err
}

// after returns a launch that first converts its operands.
func after(convert func(), launch device.Launch) device.Launch {
	return func(env *ops.Env) error {
		convert()
		return launch(env)
	}
}
