//go:build amd64 || arm64

package gemm

//go:generate go run -C ../../../tools ./asmgen sweep gemm

import (
	"unsafe"

	"github.com/kiln/kiln/internal/host/isa"
)

// sweep computes the first columns of a block of very few rows, and returns the rest of it.
// Such a product waits for B, which arrives fastest as several panels, each read from end to end.
// The sums are taken in the order of any other tile.
func (p *Product) sweep(block Block) Block {
	level, k := p.B.level, p.B.K
	if level == isa.Generic || len(p.Spans) > 0 || k == 0 {
		return block
	}
	width, step := PanelWidth(level), EvenPart(k, maxDepth, 1)
	for panels := sweptPanels(block.Rows); panels > 1; panels /= 2 {
		for ; block.Cols >= panels*width; block.Col, block.Cols = block.Col+panels*width, block.Cols-panels*width {
			for done := 0; done < k; done += step {
				span := Span{done, min(step, k-done)}
				var args tileArgs // a literal would be built elsewhere, and copied
				args.a, args.aStride, args.rowStarts, args.spans = &p.A[0], 4*p.AStride, unsafe.SliceData(p.RowStarts), &span
				args.b, args.panelStride = &p.B.from(done, block.Col)[0], 4*k*width
				args.c, args.cStride, args.lastLanes, args.accumulate = &p.C[block.Col], 4*p.CStride, Lanes(level), Flag(done > 0)
				args.setEpilogue(&p.Epilogue, block.Col, done == 0, done+span.Len == k)
				for left := block.Rows; left > 0; {
					rows := EvenPart(left, 3, 1)
					args.row, left = block.Row+block.Rows-left, left-rows
					runSweep(level, rows, panels, &args)
				}
			}
		}
	}
	return block
}
