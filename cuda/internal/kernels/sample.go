package kernels

import (
	"fmt"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/spatial"
	"github.com/kiln/kiln/ops/vision"
)

func init() {
	device.Register(registry, checkGridSample, compileGridSample)
	device.Register(registry, func(_ *session, n *graph.Node, _ *vision.RoiAlign) error { return needFloats(n.Inputs[0]) }, compileRoiAlign)
}

func checkGridSample(_ *session, n *graph.Node, _ *spatial.GridSample) error {
	if x := n.Inputs[0].Type; !x.Ranked || x.Rank() > 5 {
		return device.Refuse("the kernel takes one to three spatial axes")
	}
	return needFloats(n.Inputs...)
}

func compileGridSample(_ *session, _ *graph.Node, op *spatial.GridSample) (*device.Kernel, error) {
	const run = 8 // of channels, which share the work on a point
	mode, padding, alignCorners := op.Form()
	return plainKernel("grid-sample", nil, func(st stream, args *device.Args) device.Launch {
		x, y := args.In[0], args.Out[0]
		points, runs := ops.Product(y.Shape[2:]), ceilDiv(x.Shape[1], run)
		count := x.Shape[0] * runs * points
		return st.call("grid_sample").In("x", x).In("grid", args.In[1]).Out("y", y).
			Define("MODE", mode).Define("PADDING", padding).Define("ALIGN_CORNERS", alignCorners).Define("AXES", len(x.Shape)-2).Define("RUN", run).
			Ints("sizes", x.Shape[2:]).Divisor("points", points).Divisor("runs", runs).Int("channels", x.Shape[1]).Int("count", count).Over(count)
	})
}

func compileRoiAlign(s *session, n *graph.Node, op *vision.RoiAlign) (*device.Kernel, error) {
	imageFault := s.fault(n, func(image, batch int64) error { return fmt.Errorf("a region names image %d of %d", image, batch) })
	sizeFault := s.fault(n, func(region, _ int64) error {
		return fmt.Errorf("region %d: its size is NaN, or it would need more than %d samples along each bin", region, vision.MaxSamples)
	})
	samples, scale, halfPixel := op.Form()
	return plainKernel("roi-align", nil, func(st stream, args *device.Args) device.Launch {
		x, y := args.In[0], args.Out[0]
		return st.call("roi_align").In("x", x).In("rois", args.In[1]).In("images", args.In[2]).Out("y", y).
			NamedFault("image_fault", imageFault).NamedFault("size_fault", sizeFault).
			Define("TAKE_MAX", op.TakeMax).Define("HALF_PIXEL", halfPixel).Define("MOST_SAMPLES", vision.MaxSamples).Int("samples", samples).Double("scale", scale).
			Int("batch", x.Shape[0]).Divisor("channels", x.Shape[1]).Int("height", x.Shape[2]).Int("width", x.Shape[3]).
			Divisor("bin_rows", y.Shape[2]).Divisor("bin_columns", y.Shape[3]).Int("count", y.Len()).Over(y.Len())
	})
}
