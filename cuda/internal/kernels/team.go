package kernels

import (
	"math/bits"

	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/tensor"
)

// teams is the arrangement of threads in team.cuh.
type teams struct{ across, lanes int }

const (
	warpLanes     = 32
	largestBundle = 512 // of across*lanes threads
)

func powerOfTwoFrom(n int) int { return 1 << bits.Len(uint(max(n, 1)-1)) }

// newTeams interleaves up to `neighbours` teams, each with the lanes wanted if the block has room.
func newTeams(neighbours, lanes int) teams {
	across := min(powerOfTwoFrom(neighbours), warpLanes)
	return teams{across, min(powerOfTwoFrom(lanes), largestBundle/across)}
}

// launch gives a team to each part of each row.
func (t teams) launch(c *gpu.Call, rows, parts int) device.Launch {
	threads := max(t.across*t.lanes, 128)
	return c.Define("ACROSS", t.across).Define("LANES", t.lanes).Divisor("parts", parts).Counts(rows).
		Launch(gpu.Geometry{Grid: [3]int{ceilDiv(rows, threads/t.lanes) * parts}, Threads: threads})
}

// busyThreads is about how many threads it takes to keep the card's memory busy.
func (s *session) busyThreads() int { return 512 * s.card.Multiprocessors }

// heldRows are rows of size elements, inner apart, that a kernel takes through piece.cuh.
type heldRows struct{ rows, size, inner, width int }

// overPieces launches the kernel that call starts, twice if a row is too long for one team.
func (s *session) overPieces(args *device.Args, r heldRows, call func() *gpu.Call) device.Launch {
	vectors := r.size / r.width
	var t teams
	var held, parts int
	for _, held = range []int{1, 4, max(16/r.width, 4)} {
		t = newTeams(r.inner, ceilDiv(vectors, held))
		parts = max(ceilDiv(vectors, t.lanes*held), 1)
		// One vector to a thread is quickest while the card has threads to spare.
		if parts == 1 && (held > 1 || r.rows*t.lanes <= s.busyThreads()) {
			break
		}
	}
	if held == 4 && vectors <= 3*t.lanes { // widths such as 384 and 768 leave registers for more blocks
		held = 3
	}
	launch := func(phase string, measures *device.Buffer) device.Launch {
		c := call().In("x", args.In[0]).Out("y", args.Out[0]).Out("measures", measures).
			Define("PHASE", phase).Define("WIDTH", r.width).Define("HELD", held).
			Int("rows", r.rows).Int("size", r.size).Divisor("inner", r.inner)
		return t.launch(c, r.rows, parts)
	}
	if parts == 1 {
		return launch("WHOLE", nil)
	}
	measures := gpu.Scratch(args, tensor.Float64, r.rows, parts, 2)
	return inOrder(launch("MEASURE", measures), launch("FINISH", measures))
}
