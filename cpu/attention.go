package cpu

import (
	"github.com/kiln/kiln/cpu/internal/attend"
	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/attention"
)

func init() { device.Register(registry, nil, compileAttention) }

func compileAttention(s *session, n *graph.Node, op *attention.FusedAttention) (*device.Kernel, error) {
	if err := needFloat32(n.Inputs...); err != nil {
		return nil, err
	}
	if op.Q.Perm[3] != 3 || op.OutPerm[3] != 3 {
		return nil, device.Refuse("the tuned kernel needs each query and each result to be contiguous")
	}
	compiled := s.kernel("attention", func(args *device.Args) (device.Launch, error) {
		g := op.Geometry(args.Types)
		kernel := attend.New(s.level, attend.Shape{
			Batch: g.B, Heads: g.H, Queries: g.Sq, Keys: g.Sk, Depth: g.D, ValueDepth: g.Dv,
			Q: attend.Layout(g.Q), K: attend.Layout(g.K), V: attend.Layout(g.V),
			Mask: attend.Layout(g.Mask), Seen: attend.Layout(g.Seen), Out: attend.Layout(g.Out),
			Words: s.forms().Rounded(), Scale: float32(op.Scale), Fill: float32(op.Fill), Round: vec.Rounder(s.level, op.ScoreType), ZeroMaskedRows: op.ZeroMaskedRows,
			SpreadColumns: op.K.Perm[3] != 3 || op.V.Perm[3] != 3, // a later axis of size 1 may have a Room
		}, s.threads)
		in, out, scratch := args.In, args.Out[0], floatScratch(args, kernel.Scratch())
		return func(env *ops.Env) error {
			floats := device.Slice[float32]
			kernel.K, kernel.V = attend.Layout(op.K.Layout(in[1].Shape, in[1].Stride)), attend.Layout(op.V.Layout(in[2].Shape, in[2].Stride))
			kernel.Run(attend.Operands{
				Q: floats(in[0]), K: floats(in[1]), V: floats(in[2]), Mask: floats(in[3]), Seen: floats(in[4]), Out: floats(out),
				Scratch: floats(scratch), Stop: env.Context,
			})
			return nil
		}, nil
	})
	compiled.Roomy = []int{1, 2}
	return compiled, nil
}
