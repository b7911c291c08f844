package exec

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/testkit/mockdevice"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// wantDistinct checks that no two tensors start at the same place.
func wantDistinct(t *testing.T, tensors []tensor.Value, more ...tensor.Value) {
	t.Helper()
	seen := map[*byte]int{}
	for i, v := range slices.Concat(tensors, more) {
		start := &ops.Must(v.(*tensor.Tensor).Bytes())[0]
		if other, shared := seen[start]; shared {
			t.Errorf("tensors %d and %d share memory", other, i)
		}
		seen[start] = i
	}
}

// awkwardOutputs returns a result twice, a view of it, the input, a constant, a shape, and a host result.
func awkwardOutputs(b *ops.Builder) []*graph.Value {
	x := b.Input("x", tensor.Float32, -1, 35)
	y := b.Op("Tanh", nil, b.Op("Sin", nil, x))
	return values(y, y, b.Op("Reshape", nil, y, b.Ints(-1)), x, b.Const(floats(9, 3)), b.Op("Shape", nil, x), b.Op("Neg", nil, y))
}

func zerosLike(like []tensor.Value) []tensor.Value {
	var zeros []tensor.Value
	for _, v := range like {
		zeros = append(zeros, ops.Must(tensor.New(v.(*tensor.Tensor).DType(), v.(*tensor.Tensor).Shape()...)))
	}
	return zeros
}

func TestOutputsShareNoMemory(t *testing.T) {
	everywhere(t, awkwardOutputs, func(f *fixture) {
		x := floats(1, 2, 35)
		first := f.check(x)
		wantDistinct(f.t, slices.Concat(first, f.check(floats(2, 2, 35)), f.check(floats(3, 2, 35))), x)
		f.want(first, f.expected(x))
	})
}

func TestOutputsGoIntoTheCallersTensors(t *testing.T) {
	everywhere(t, awkwardOutputs, func(f *fixture) {
		for given := range 1 << len(f.graph.Outputs) {
			x := floats(uint64(given), 2, 35)
			want := f.expected(x)
			targets := zerosLike(want)
			for i := range targets {
				if given>>i&1 == 0 {
					targets[i] = nil
				}
			}
			out := slices.Clone(targets)
			if err := f.run(out, x); err != nil {
				f.t.Fatal(err)
			}
			f.want(out, want)
			wantDistinct(f.t, out, x)
			for i, target := range targets {
				if target != nil && out[i] != target {
					f.t.Fatalf("output %d is not the tensor that was given", i)
				}
			}
		}
	})
}

func TestAStridedTargetGetsExactlyItsOwnElements(t *testing.T) {
	everywhere(t, awkwardOutputs, func(f *fixture) {
		x, whole, want := floats(1, 2, 35), floats(2, 2, 40), floats(2, 2, 40)
		out := make([]tensor.Value, len(f.graph.Outputs))
		out[0] = ops.Must(whole.Slice(1, 3, 38))
		if err := f.run(out, x); err != nil {
			f.t.Fatal(err)
		}
		ops.Must0(ops.Must(want.Slice(1, 3, 38)).CopyFrom(f.expected(x)[0].(*tensor.Tensor)))
		f.want([]tensor.Value{whole}, []tensor.Value{want})
	})
}

func TestATargetOfTheWrongShapeIsAnError(t *testing.T) {
	everywhere(t, awkwardOutputs, func(f *fixture) {
		for i := range f.graph.Outputs {
			out := make([]tensor.Value, len(f.graph.Outputs))
			out[i] = floats(1, 35, 2)
			var failed *OutputError
			if err := f.run(out, floats(1, 2, 35)); !errors.As(err, &failed) || failed.Index != i {
				f.t.Errorf("got %v, want an error for output %d", err, i)
			}
		}
		f.check(floats(1, 2, 35))
	})
}

func TestDeviceTensorsAreUsedInPlace(t *testing.T) {
	mock := &mockdevice.Device{}
	f := planOn(t, mock, chain("Sin", "Exp"))
	host := floats(1, 104)
	whole, other := mock.Tensor(host), mock.Tensor(floats(2, 100))
	x, y, want := ops.Must(whole.Slice(0, 4, 104)), other, []tensor.Value{ops.Must(host.Slice(0, 4, 104))}
	for range 5 {
		for range 3 { // enough to record and replay on these addresses
			if err := f.run([]tensor.Value{y}, x); err != nil {
				t.Fatal(err)
			}
		}
		f.want([]tensor.Value{mock.Read(y)}, f.expected(want...))
		x, y, want = y, x, []tensor.Value{mock.Read(y)}
	}
	wantCopies(t, mock, 0, 0)
	wantEqual(t, "copies on the device", mock.Counts().Copies, 0)
	ops.Must0(errors.Join(whole.Close(), other.Close()))
}

func TestDeviceViewsThatAreNotAlignedAreCopied(t *testing.T) {
	mock := &mockdevice.Device{}
	f := planOn(t, mock, chain("Sin", "Exp"))
	want := floats(1, 203)
	whole := mock.Tensor(want)
	part := func(t *tensor.Tensor, start int) *tensor.Tensor { return ops.Must(t.Slice(0, start, start+100)) }
	for range 3 {
		f.mustRun([]tensor.Value{part(whole, 102)}, part(whole, 1))
	}
	ops.Must0(part(want, 102).CopyFrom(f.expected(part(want, 1))[0].(*tensor.Tensor)))
	f.want([]tensor.Value{mock.Read(whole)}, []tensor.Value{want})
	wantCopies(t, mock, 0, 0)
	ops.Must0(whole.Close())
}

func TestEveryKindOfOutputCanGoToTheDevice(t *testing.T) {
	for _, mock := range []*mockdevice.Device{{}, {Refused: []string{"Sin", "Neg"}}} {
		f := planOn(t, mock, built(awkwardOutputs))
		host := floats(1, 2, 35)
		x, want := mock.Tensor(host), f.expected(host)
		f.want(f.mustRun(make([]tensor.Value, len(want)), x), want)
		out := zerosLike(want)
		for i, v := range out {
			out[i] = mock.Tensor(v.(*tensor.Tensor))
		}
		for i, v := range f.mustRun(out, x) {
			out[i] = mock.Read(v.(*tensor.Tensor))
			ops.Must0(v.(*tensor.Tensor).Close())
		}
		f.want(out, want)
		ops.Must0(x.Close())
	}
}

func (f *fixture) mustRun(out []tensor.Value, in ...tensor.Value) []tensor.Value {
	f.t.Helper()
	if err := f.run(out, in...); err != nil {
		f.t.Fatal(err)
	}
	return out
}

func TestAFaultInAKernelNamesItsNodeAndTheNextRunWorks(t *testing.T) {
	everywhere(t, func(b *ops.Builder) []*graph.Value {
		picked := b.Op("Gather", nil, b.Input("x", tensor.Float32, 70, 70), b.Input("indices", tensor.Int64, 2))
		return values(b.Op("Neg", nil, b.Op("Sin", nil, picked)))
	}, func(f *fixture) {
		x := floats(1, 70, 70)
		for range 3 {
			wantError(f.t, f.run(make([]tensor.Value, 1), x, ints(1, 70)), `node "Gather_1" (Gather)`)
			f.check(x, ints(1, -70))
		}
	})
}

func TestAHugeResultIsAnError(t *testing.T) {
	everywhere(t, func(b *ops.Builder) []*graph.Value {
		return values(b.Op("ConstantOfShape", nil, b.Input("shape", tensor.Int64, 2)))
	}, func(f *fixture) {
		wantError(f.t, f.run(make([]tensor.Value, 1), ints(1<<30, 1<<30)), "ConstantOfShape")
		f.check(ints(2, 3))
	})
}

func TestAnObserverSeesEveryLaunchOfAWarmRun(t *testing.T) {
	f := planOn(t, &mockdevice.Device{Refused: []string{"Tanh"}}, chain("Neg", "Exp", "Tanh"))
	for range 3 {
		f.check(floats(1, 100))
	}
	var seen []*Placement
	observer := func(e Event) { seen = append(seen, e.Node) }
	if err := f.Run(t.Context(), []tensor.Value{floats(1, 100)}, make([]tensor.Value, 1), RunOptions{Observer: observer}); err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(seen, f.Report().Nodes) {
		t.Errorf("saw %v, want %v", seen, f.Report().Nodes)
	}
}

func TestGoroutinesShareAPlanUntilItCloses(t *testing.T) {
	everywhere(t, awkwardOutputs, func(f *fixture) {
		var warm, done sync.WaitGroup
		for worker := range 8 {
			warm.Add(1)
			done.Go(func() {
				ready := sync.OnceFunc(warm.Done)
				defer ready()
				for run := 0; ; run++ {
					if run == 10 {
						ready()
					}
					if err := f.checkConcurrently(floats(uint64(run), 1+(worker+run/3)%4, 35)); err != nil {
						if !errors.Is(err, ErrClosed) || run < 10 {
							f.t.Error(err)
						}
						return
					}
				}
			})
		}
		warm.Wait()
		if err := f.Close(); err != nil {
			f.t.Error(err)
		}
		done.Wait()
	})
}

func (f *fixture) checkConcurrently(in ...tensor.Value) error {
	out := make([]tensor.Value, len(f.graph.Outputs))
	if err := f.Run(f.t.Context(), in, out, RunOptions{}); err != nil {
		return fmt.Errorf("running: %w", err)
	}
	return compare.Lists(out, f.expected(in...), tolerance)
}
