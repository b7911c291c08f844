// Package trees takes rows down an ensemble of decision trees. Many walks go down a level together, and no jump
// depends on a comparison, so the processor overlaps their loads and has little to mispredict.
package trees

import (
	"math"
	"unsafe"

	"github.com/kiln/kiln/ops/ml"
)

const together = 16

// node is the one kind of test: whether a feature exceeds a limit. Places are in bytes from the first
// split. A leaf lies before that, and leads to itself, so a walk may go on until all the others have ended.
type node[F float32 | float64] struct {
	limit   F
	feature uint32 // in bytes, with the lowest bit set if NaN counts as exceeding
	next    [2]int32
}

// walk is a row on its way down a tree.
type walk struct {
	place int
	row   unsafe.Pointer
}

// Ensemble is a forest for features of type F.
type Ensemble[F float32 | float64] struct {
	forest *ml.Forest
	nodes  []node[F]
	leaves int // with a spare one, so that there is a node before the first split
	roots  []int
	votes  []ml.Vote // to be summed, or nil
	each   int       // of those, for each leaf
	spare  [1]F
}

// Fits reports whether a forest's places and features fit the fields of a node.
func Fits(f *ml.Forest) bool {
	const most = math.MaxInt32 / int(unsafe.Sizeof(node[float64]{}))
	for i := range f.Splits {
		if int(f.Splits[i].Feature) > most {
			return false
		}
	}
	return 2*len(f.Splits)+len(f.Leaves) < most
}

// before returns the greatest number below x.
func before[F float32 | float64](x F) F {
	if unsafe.Sizeof(x) == 4 {
		return F(math.Nextafter32(float32(x), float32(math.Inf(-1))))
	}
	return F(math.Nextafter(float64(x), math.Inf(-1)))
}

// New lays out a forest that Fits.
func New[F float32 | float64](f *ml.Forest) *Ensemble[F] {
	e := &Ensemble[F]{forest: f, leaves: len(f.Leaves)}
	e.nodes = make([]node[F], e.leaves+len(f.Splits))
	for leaf := range e.leaves {
		self := e.place(^ml.Link(leaf))
		e.nodes[e.leaves+^leaf].next = [2]int32{self, self}
	}
	for i := range f.Splits {
		n := e.restate(&f.Splits[i])
		e.nodes[e.leaves+i] = n
	}
	for _, root := range f.Roots {
		e.roots = append(e.roots, int(e.place(root)))
	}
	e.tabulateVotes()
	return e
}

// restate returns the node for a split, and adds a second if its range has two ends. The split of a
// set has a third place for NaN, but those below it send NaN there too.
func (e *Ensemble[F]) restate(s *ml.Split) node[F] {
	test := func(limit F, low, high int32, nanIsHigh bool) node[F] {
		return node[F]{limit, uint32(s.Feature)*uint32(unsafe.Sizeof(limit)) | uint32(bit(nanIsHigh)), [2]int32{low, high}}
	}
	in, out, nanIsIn := e.place(s.Next[0]), e.place(s.Next[1]), s.Next[2] == s.Next[0]
	below, most := F(s.Low), F(s.High) // the greatest that are below Low, and at most High
	if float64(below) >= s.Low {
		below = before(below)
	}
	if float64(most) > s.High {
		most = before(most)
	}
	switch {
	case math.IsNaN(s.Low) || math.IsNaN(s.High) || in == out:
		return test(F(math.Inf(1)), out, e.place(s.Next[2]), true)
	case math.IsInf(s.Low, -1):
		return test(most, in, out, !nanIsIn)
	case math.IsInf(s.High, 1):
		return test(below, out, in, nanIsIn)
	default:
		e.nodes = append(e.nodes, test(most, in, out, !nanIsIn))
		return test(below, out, e.place(ml.Link(len(e.nodes)-1-e.leaves)), true)
	}
}

func (e *Ensemble[F]) place(l ml.Link) int32 { return int32(l) * int32(unsafe.Sizeof(node[F]{})) }

// tabulateVotes gives every leaf as many votes as the one with the most, unless that would waste much.
func (e *Ensemble[F]) tabulateVotes() {
	const few = 4
	each, total := 1, 0
	for leaf := range e.leaves - 1 {
		n := len(e.forest.VotesOf(^ml.Link(leaf)))
		each, total = max(each, n), total+n
	}
	if e.forest.TakesExtreme() || each > few && each*e.leaves > 2*total {
		return
	}
	e.each, e.votes = each, make([]ml.Vote, each*e.leaves)
	for leaf := range e.leaves - 1 {
		copy(e.votes[leaf*each:], e.forest.VotesOf(^ml.Link(leaf)))
	}
}

// Score fills the zeroed scores of rows of x, and takes the votes in the reference's order. It is faster
// if it is told that x has no NaN.
func (e *Ensemble[F]) Score(x []F, features int, scores ml.Matrix, hasNaN bool) {
	var walks [together]walk
	if features == 0 { // then the trees are leaves, which read a feature all the same
		x = e.spare[:]
	}
	e.forest.Start(scores)
	whole := scores.Rows &^ (together - 1)
	for _, root := range e.roots {
		for first := 0; first < whole; first += together {
			for i := range walks {
				walks[i] = walk{root, unsafe.Pointer(&x[(first+i)*features])}
			}
			e.descend(walks[:], hasNaN)
			e.cast(walks[:], scores.Data[first*scores.Columns:], scores.Columns)
		}
	}
	// Each row that is left goes down several trees together instead.
	for r := whole; r < scores.Rows; r++ {
		for first := 0; first < len(e.roots); first += together {
			some := walks[:min(together, len(e.roots)-first)]
			for i := range some {
				some[i] = walk{e.roots[first+i], unsafe.Pointer(&x[r*features])}
			}
			e.descend(some, hasNaN)
			e.cast(some, scores.Row(r), 0)
		}
	}
	e.forest.Finish(scores)
}

// cast gives the votes of each walk's leaf to its row of scores.
func (e *Ensemble[F]) cast(walks []walk, scores []float64, stride int) {
	size := uint32(unsafe.Sizeof(node[F]{}))
	votes, each := e.votes, e.each
	switch each {
	case 0:
		for i := range walks {
			e.forest.Cast(scores[i*stride:], ^ml.Link(uint32(^walks[i].place)/size))
		}
	case 1:
		for i := range walks {
			v := &votes[uint32(^walks[i].place)/size]
			scores[i*stride+v.Target] += v.Weight
		}
	default:
		for i := range walks {
			for _, v := range votes[int(uint32(^walks[i].place)/size)*each:][:each] {
				scores[i*stride+v.Target] += v.Weight
			}
		}
	}
}

// descend takes each walk to a leaf.
func (e *Ensemble[F]) descend(walks []walk, hasNaN bool) {
	last := unsafe.Pointer(&e.nodes[e.leaves-1])
	for ended := 0; ended >= 0; {
		if hasNaN {
			ended = stepWithNaN[F](walks, last)
		} else {
			ended = step[F](walks, last)
		}
	}
}

// step goes down one level, and returns a negative number if every walk has ended. last is the node before the first split.
func step[F float32 | float64](walks []walk, last unsafe.Pointer) (ended int) {
	ended = -1
	for i := range walks {
		w := &walks[i]
		n := (*node[F])(unsafe.Add(last, w.place+int(unsafe.Sizeof(node[F]{}))))
		w.place = int(n.next[bit(*(*F)(unsafe.Add(w.row, n.feature&^1)) > n.limit)])
		ended &= w.place
	}
	return ended
}

func stepWithNaN[F float32 | float64](walks []walk, last unsafe.Pointer) (ended int) {
	ended = -1
	for i := range walks {
		w := &walks[i]
		n := (*node[F])(unsafe.Add(last, w.place+int(unsafe.Sizeof(node[F]{}))))
		x := *(*F)(unsafe.Add(w.row, n.feature&^1))
		w.place = int(n.next[(bit(x > n.limit)|int(n.feature)&^bit(x <= n.limit))&1])
		ended &= w.place
	}
	return ended
}

// bit compiles to no jump.
func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}
