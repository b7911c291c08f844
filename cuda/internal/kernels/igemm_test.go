package kernels

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/cuda/internal/offline"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/tensor"
)

// rig binds and runs launches without an executor.
type rig struct {
	*session
	st stream
}

func newRig(t *testing.T, card *gpu.Card, precision device.Precision) rig {
	t.Helper()
	s := ops.Must(Device{Card: card}.Open(device.Options{Precision: precision})).(*session)
	st := ops.Must(s.NewStream()).(stream)
	ops.Must0(st.Enter())
	t.Cleanup(func() {
		st.Leave()
		ops.Must0(st.Close())
		ops.Must0(s.Close())
	})
	return rig{s, st}
}

// paperSession can plan for a card, and no more.
func paperSession(card *offline.Context, precision device.Precision) *session {
	return &session{card: &gpu.Card{Properties: card.Card}, precision: precision}
}

func (r rig) upload(t *tensor.Tensor) *device.Buffer {
	return &device.Buffer{Pointer: ops.Must(r.Constant(t)), DType: t.DType(), Shape: t.Shape()}
}

func (r rig) download(at device.Pointer, dtype tensor.DType, shape ...int) *tensor.Tensor {
	t := ops.Must(tensor.New(dtype, shape...))
	ops.Must0(r.st.Download(ops.Must(t.Bytes()), at))
	ops.Must0(r.st.Wait())
	return t
}

func uniform(seed uint64, limit float64, dtype tensor.DType, shape ...int) *tensor.Tensor {
	t := ops.Must(tensor.New(dtype, shape...))
	ops.Must0(t.FillUniform(seed, -limit, limit))
	return t
}

var productModes = []struct {
	name      string
	dtype     tensor.DType
	precision device.Precision
	tolerance float64
}{
	{"float16", tensor.Float16, device.FP32, 2e-3},
	{"tf32", tensor.Float32, device.TF32, 2e-3},
	{"fp32", tensor.Float32, device.FP32, 1e-5},
	{"bfloat16", tensor.BFloat16, device.FP32, 2e-2},
	{"float64", tensor.Float64, device.FP32, 1e-12},
}

// raggedConvolution has ragged tiles and more steps than stages. It comes with its right result.
func (r rig) raggedConvolution(dtype tensor.DType) (convolution, *tensor.Tensor) {
	op := &spatial.Conv{Group: 2, Window: spatial.Window{Strides: []int{1, 2}, Dilations: []int{2, 1}, Pads: []int{2, 0, 1, 1}}}
	x, w, bias := uniform(1, 1, dtype, 2, 144, 10, 19), uniform(2, 0.04, dtype, 272, 72, 3, 3), uniform(3, 1, dtype, 272)
	return convolution{
		batch: 2, axes: [2]spatial.WindowAxis(op.Geometry(x.Shape(), w.Shape())), groups: 2, filters: 136, depth: 72, packed: true,
		x:      r.upload(ops.Transposed(x, ops.ToChannelsLast(4))),
		w:      ops.Must(r.packFilter(w, r.layoutOf(newFilterShape(w.Shape(), 2, false), dtype))),
		finish: device.FoldBias(dtype, 1, 1, nil), operands: []*device.Buffer{r.upload(bias)},
	}, ops.Transposed(ops.Must(ops.EvalFirst(&ops.Env{}, op, x, w, bias)), ops.ToChannelsLast(4))
}

// bindTiling gives a convolution an output like a tensor, and the scratch memory of a tiling.
func (r rig) bindTiling(c convolution, way tiling, like *tensor.Tensor) (*device.Buffer, device.Launch) {
	args := &device.Args{Stream: r.st}
	c.out = r.upload(ops.Must(tensor.New(like.DType(), like.Shape()...)))
	launch := r.implicitProduct(args, &c, way)
	for _, b := range args.Scratches {
		b.Pointer = r.upload(ops.Must(tensor.New(b.DType, b.Shape...))).Pointer
	}
	return c.out, launch
}

// checkTilings runs a convolution in every chosen way.
func checkTilings(t *testing.T, card *gpu.Card, keep func(tensor.DType, tiling) bool, runs bool) {
	for _, mode := range productModes {
		t.Run(mode.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, card, mode.precision)
			c, want := r.raggedConvolution(mode.dtype)
			var checks []func()
			for _, way := range r.tilings(c.size()) {
				if !keep(mode.dtype, way) {
					continue
				}
				out, launch := r.bindTiling(c, way, want)
				checks = append(checks, func() {
					err := launch(&ops.Env{})
					if err == nil && runs {
						got := r.download(out.Pointer, mode.dtype, want.Shape()...)
						err = compare.Values(got, want, compare.Tolerance{Relative: mode.tolerance, Absolute: mode.tolerance})
					}
					if err != nil {
						t.Errorf("%s: %v", way, err)
					}
				})
			}
			for _, check := range checks {
				check()
			}
		})
	}
}

func TestEveryTilingMatchesTheReference(t *testing.T) {
	checkTilings(t, gputest.Card(t), func(dtype tensor.DType, way tiling) bool { return dtype == tensor.Float16 || way.split%4 != 2 }, true)
}

func TestTilingsCompile(t *testing.T) {
	for _, context := range []*offline.Context{offline.Turing(), offline.Hopper()} {
		t.Run(fmt.Sprint("sm_", context.Card.Capability), func(t *testing.T) {
			checkTilings(t, gputest.Offline(t, context), func(dtype tensor.DType, way tiling) bool {
				return way.split == 1 && dtype == tensor.Float16 || way.split == 4 && way.m == 64 && way.n == 64
			}, false)
		})
	}
}

func TestEveryProductHasATiling(t *testing.T) {
	for _, card := range []*offline.Context{offline.Turing(), offline.Hopper()} {
		for _, mode := range productModes {
			s := paperSession(card, mode.precision)
			for _, p := range []productSize{{mode.dtype, 1, 1, 1, 8, false}, {mode.dtype, 1, 49, 512, 4608, true}, {mode.dtype, 32, 1 << 24, 4096, 1 << 16, true}} {
				way := s.bestTiling(p)
				if s.sharedBytes(p, way) > card.Card.SharedPerBlock || way.split > p.steps() || mode.name == "fp32" && way.unit != scalarFMA {
					t.Errorf("%s, %s: %+v cannot run as %s", card.Card.Name, mode.name, p, way)
				}
			}
		}
	}
}

func TestFiltersArePackedChannelsLastWithZeros(t *testing.T) {
	w := ops.Make(tensor.Float32, []float64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, 2, 3, 2)
	for transposed, want := range map[bool][]float64{
		false: {1, 3, 5, 2, 4, 6, 0, 0, 7, 9, 11, 8, 10, 12, 0, 0},
		true:  {1, 7, 2, 8, 3, 9, 4, 10, 5, 11, 6, 12},
	} {
		layout := paperSession(offline.Hopper(), device.FP32).layoutOf(newFilterShape(w.Shape(), 1, transposed), tensor.Float32)
		if got := ops.Floats(layout.arrange(ops.Must(isa.Detect()), w)); !slices.Equal(got, want) {
			t.Errorf("transposed %v: got %v, want %v", transposed, got, want)
		}
	}
}

func TestRoundingToTF32(t *testing.T) {
	got := []uint32{0x3f800fff, 0x3f801000, 0xbf801000, 0x3fffffff, 0xff800000, 0x7f800001, 0xffffffff}
	roundToTF32(got)
	if want := []uint32{0x3f800000, 0x3f802000, 0xbf802000, 0x40000000, 0xff800000}; !slices.Equal(got[:5], want) {
		t.Errorf("got %x, want %x", got[:5], want)
	}
	for _, bits := range got[5:] {
		if read := math.Float32frombits(bits >> 13 << 13); !math.IsNaN(float64(read)) {
			t.Errorf("the tensor cores would read a NaN as %v", read)
		}
	}
}
