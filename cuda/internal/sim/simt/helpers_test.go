package simt_test

import (
	"bytes"

	"github.com/kiln/kiln/cuda/internal/sim/simt"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// call is a launch of one cluster, of a kernel whose first parameters point to a, b and c.
type call struct {
	blocks, threads, shared int
	a, b, c                 *tensor.Tensor
	overlapped              bool // the kernel before may still be using c
}

// run lays the tensors end to end, as in an arena. Only c may be written, and nothing has written it.
func (c call) run(text, name string) error {
	program, err := simt.Load(text, name)
	if err != nil {
		return err
	}
	shape := [3]int{c.blocks, 1, 1}
	launch := simt.Launch{Grid: shape, Cluster: shape, Threads: c.threads, Shared: c.shared, Parameters: make([]byte, program.ParameterBytes)}
	address := uint64(1 << 20)
	for i, t := range []*tensor.Tensor{c.a, c.b, c.c} {
		data, input := ops.Must(t.Bytes()), i < 2
		r := simt.Region{Name: "tensor " + "abc"[i:i+1], Address: address, Data: data, Written: make([]byte, len(data)), ReadOnly: input}
		if r.Volatile = c.overlapped && !input; input {
			r.Written = bytes.Repeat([]byte{1}, len(data))
		}
		launch.Tensors, address = append(launch.Tensors, simt.Tensor{Region: r, Offset: 8 * i}), address+uint64(len(data))
	}
	return program.Run(launch)
}

// module wraps statements in a kernel named k. %a, %b and %c point to a thread's 16 bytes of each
// tensor, %mine to its 16 bytes of shared memory, and %theirs to those of the thread in the next warp.
func module(body string) string {
	return `.version 8.0
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 tile[];
.visible .entry k(.param .u64 pa, .param .u64 pb, .param .u64 pc)
{
.reg .pred %p<4>;
.reg .b16 %h<4>;
.reg .b32 %r<8>;
.reg .b64 %d<8>;
.reg .b32 %thread, %base, %mine, %theirs;
.reg .b64 %a, %b, %c, %offset;
.shared .align 8 .b64 counter;
mov.u32 %thread, %tid.x;
mul.wide.u32 %offset, %thread, 16;
ld.param.u64 %a, [pa];
ld.param.u64 %b, [pb];
ld.param.u64 %c, [pc];
add.u64 %a, %a, %offset;
add.u64 %b, %b, %offset;
add.u64 %c, %c, %offset;
mov.u32 %base, tile;
mad.lo.u32 %mine, %thread, 16, %base;
xor.b32 %theirs, %mine, 512;
setp.eq.u32 %p0, %thread, 0;
` + body + "\nret;\n}\n"
}
