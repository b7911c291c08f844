package kernels

import (
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/compound"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/tensor"
)

func init() { device.RegisterLowered(registry, checkPool, compilePool) }

func checkPool(_ *session, n *graph.Node, _ *spatial.Pool) error {
	if len(n.Outputs) > 0 && n.Outputs[0] == nil {
		return device.Refuse("the kernel does not give indices alone")
	}
	return needArithmetic(n.Inputs[0])
}

// pooling is a pool of known shapes. Its image is [outer, spatial axes..., inner] in either layout.
type pooling struct {
	*spatial.Pool
	stream
	args         *device.Args
	epilogue     *programCode
	axes         spatial.Geometry
	outer, inner int
	width        int // of a vector along inner
}

func compilePool(s *session, n *graph.Node, op *spatial.Pool) (*device.Kernel, error) {
	lowered, epilogue := compound.AsLowered(n), s.epilogueOf(n)
	return plainKernel("pool", nil, func(st stream, args *device.Args) device.Launch {
		x := args.In[0]
		p := pooling{Pool: op, stream: st, args: args, epilogue: epilogue, outer: x.Shape[0] * x.Shape[1], inner: 1}
		shape := x.Shape
		if lowered.ChannelsLast {
			shape = ops.Permute(shape, ops.ToChannelsFirst(len(shape)))
			p.outer, p.inner = shape[0], shape[1]
		}
		p.axes, p.width = op.Geometry(shape), vectorWidth(min(16/x.DType.Size(), 8), p.inner)
		if p.indices() == nil && !slices.ContainsFunc(p.axes, slides) {
			return p.wholeImages(s.card.Multiprocessors)
		}
		return p.windows()
	})
}

// slides reports whether an axis has anything but one window that covers it exactly.
func slides(a spatial.WindowAxis) bool {
	return a.Out != 1 || a.Kernel != a.In || a.PadBegin != 0 || a.Dilation != 1
}

func (p *pooling) indices() *device.Buffer {
	if len(p.args.Out) < 2 {
		return nil
	}
	return p.args.Out[1]
}

// totalType is what windows are reduced in. Powers overflow float32 long before their root does.
func (p *pooling) totalType() tensor.DType {
	if p.Kind == spatial.LpPool || p.args.In[0].DType == tensor.Float64 {
		return tensor.Float64
	}
	return tensor.Float32
}

// start begins a launch that reads x, with all that pool.cuh needs.
func (p *pooling) start(name string, x *device.Buffer) *gpu.Call {
	return p.call(name, "pool").In("x", x).Define("WIDTH", p.width).Double("power", p.P).
		Define("IS_MAX", p.Kind == spatial.MaxPool).Define("IS_LP", p.Kind == spatial.LpPool).
		Define("pixel_t", gpu.TypeName(p.args.In[0].DType)).Define("total_t", gpu.TypeName(p.totalType()))
}

func (p *pooling) windows() device.Launch {
	c := p.start("pool_windows", p.args.In[0]).Out("indices", p.indices())
	p.epilogue.declare(c, p.args.In[1:], p.args.Out[:1])
	var kernel []string
	var in, out, strides, dilations, pads, padded, columnMajor []int
	for _, a := range p.axes {
		kernel, columnMajor = append(kernel, strconv.Itoa(a.Kernel)), append(columnMajor, ops.Product(in))
		in, out, strides, dilations = append(in, a.In), append(out, a.Out), append(strides, a.Stride), append(dilations, a.Dilation)
		pads, padded = append(pads, a.PadBegin), append(padded, a.PadBegin+a.In+a.PadEnd)
		c.Counts(a.PadBegin + a.In + a.PadEnd + a.Out*a.Stride + a.Extent())
	}
	steps := ops.DenseStrides(in)
	c.Ints("steps", steps)
	if p.ColumnMajor {
		steps = columnMajor
	}
	pixels, _, taps := p.axes.Sizes()
	count := p.args.Out[0].Len() / p.width
	return c.Define("AXES", len(in)).Define("KERNEL", strings.Join(kernel, ", ")).Define("TAPS", taps).Define("COUNTS_PADDING", p.CountIncludePad).
		Ints("in", in).Divisors("out", out).Ints("strides", strides).Ints("dilations", dilations).Ints("pads", pads).Ints("padded", padded).
		Ints("index_steps", steps).Int("pixels", pixels).Divisor("vectors", p.inner/p.width).Int("count", count).Over(count)
}

// wholeImages is a global pool. Images that are too few to fill the card are cut into parts, which
// a second launch joins.
func (p *pooling) wholeImages(multiprocessors int) device.Launch {
	const maxColumns, threads, leastLoads = 8, 256, 16
	pixels, _, _ := p.axes.Sizes()
	vectors := p.inner / p.width
	across := min(1<<bits.Len(uint(vectors-1)), maxColumns)
	tiles := p.outer * ceilDiv(vectors, across)

	launch := func(x, partial *device.Buffer, rows, parts int) device.Launch {
		c := p.start("pool_global", x).Out("partial", partial).Define("READS_PIXELS", x == p.args.In[0])
		if partial == nil {
			p.epilogue.declare(c, p.args.In[1:], p.args.Out[:1])
		}
		g := gpu.Geometry{Grid: [3]int{min(tiles*parts, 32*multiprocessors)}, Threads: threads}
		if rows*across < threads {
			g.Threads = 32
		}
		return c.Define("ACROSS", across).Int("pixels", pixels).Int("rows", rows).Int("rows_per_part", ceilDiv(rows, parts)).
			Int("vectors", vectors).Divisor("column_tiles", ceilDiv(vectors, across)).Divisor("parts", parts).Int("tiles", tiles*parts).Launch(g)
	}
	parts := min(4*multiprocessors/tiles, pixels*across/(threads*leastLoads))
	if parts < 2 {
		return launch(p.args.In[0], nil, pixels, 1)
	}
	partial := gpu.Scratch(p.args, p.totalType(), p.outer, parts, p.inner)
	return inOrder(launch(p.args.In[0], partial, pixels, parts), launch(partial, nil, parts, 1))
}
