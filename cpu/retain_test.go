package cpu_test

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"weak"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/testkit/devicetest"
	"github.com/kiln/kiln/ops"
)

// decoys is a device that repeats each launch on copies of its buffers, and watches those copies.
type decoys struct {
	device.Device
	mu   sync.Mutex
	lent []decoy
}

type decoy struct {
	kernel string
	launch device.Launch // stays alive, as it would in a cached binding
	memory weak.Pointer[byte]
}

type decoySession struct {
	device.Session
	*decoys
}

func (d *decoys) Open(options device.Options) (device.Session, error) {
	inner, err := d.Device.Open(options)
	return decoySession{inner, d}, err
}

func (s decoySession) Compile(n *graph.Node) (*device.Kernel, error) {
	inner, err := s.Session.Compile(n)
	if err != nil {
		return nil, err
	}
	kernel := *inner
	kernel.Bind = func(args *device.Args) (device.Launch, error) {
		launch, err := inner.Bind(args)
		return func(env *ops.Env) error {
			if err := launch(env); err != nil {
				return err
			}
			return s.repeat(env, n.OpType+" as "+inner.Name, launch, slices.Concat(args.In, args.Out, args.Scratches))
		}, err
	}
	return &kernel, nil
}

func (d *decoys) repeat(env *ops.Env, kernel string, launch device.Launch, buffers []*device.Buffer) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, b := range buffers {
		if b == nil || b.Host == nil || b.Size() == 0 {
			continue
		}
		defer func(home device.Pointer) { b.Pointer = home }(b.Pointer)
		data := device.Slice[byte](b)
		b.Pointer = device.AllocHost(max(len(data), device.Alignment)) // the smallest objects share their memory
		copy(device.Slice[byte](b), data)
		d.lent = append(d.lent, decoy{kernel, launch, weak.Make((*byte)(b.Host))})
	}
	return launch(env)
}

// A workspace caches many bindings, so each launch that kept a pointer would keep another old arena or output.
func TestNoLaunchKeepsItsMemoryAlive(t *testing.T) {
	d := &decoys{}
	for i, level := range isa.Available() {
		d.Device = cpu.At(level)
		t.Run(level.String(), func(t *testing.T) {
			devicetest.Run(t, d, devicetest.Options{FirstSeed: uint64(100 * i), Seeds: 12, Device: device.Options{Threads: 2}})
		})
	}
	runtime.GC()
	var keepers []string
	for _, lent := range d.lent {
		if lent.memory.Value() != nil && !slices.Contains(keepers, lent.kernel) {
			keepers = append(keepers, lent.kernel)
		}
	}
	if len(d.lent) == 0 || keepers != nil {
		t.Errorf("of %d buffers, some are kept by %q", len(d.lent), keepers)
	}
}
