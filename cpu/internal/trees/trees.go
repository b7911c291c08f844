// Package trees takes rows down an ensemble of decision trees, eight trees at a time and with no jump
// that depends on a comparison.
package trees

import (
	"math"
	"unsafe"

	"github.com/kiln/kiln/cpu/internal/order"
	"github.com/kiln/kiln/ops/ml"
)

const together = 8

// node is the one kind of test: whether the key of a feature exceeds a limit. Places are in bytes from the
// first split. A leaf lies before that, and leads to itself, so a walk may go on until all eight have ended.
type node[K uint32 | uint64] struct {
	limit  K
	column uint32 // in bytes
	next   [2]int32
}

// column is a feature as a key. Where NaN goes depends on the node, so it may be the least key or the greatest.
type column struct {
	feature int
	nanLow  bool
}

// Ensemble is a forest for features of type F, whose keys are of type K.
type Ensemble[F float32 | float64, K uint32 | uint64] struct {
	forest  *ml.Forest
	nodes   []node[K]
	leaves  int // with one more that has no votes, to fill the last group of trees
	roots   [][together]int32
	columns []column
	votes   []ml.Vote // of each leaf, if none has more than one and they are summed
}

// Fits reports whether the places of a forest's nodes fit their fields.
func Fits(f *ml.Forest) bool {
	return 2*len(f.Splits)+len(f.Leaves) < math.MaxInt32/int(unsafe.Sizeof(node[uint64]{}))
}

func keyOf[F float32 | float64](x F) uint64 {
	if unsafe.Sizeof(x) == 4 {
		return order.Float32Key(float32(x))
	}
	return order.Float64Key(float64(x))
}

// New lays out a forest that Fits.
func New[F float32 | float64, K uint32 | uint64](f *ml.Forest) *Ensemble[F, K] {
	e := &Ensemble[F, K]{forest: f, leaves: len(f.Leaves)}
	e.nodes = make([]node[K], e.leaves+len(f.Splits))
	for leaf := range e.leaves {
		self := e.place(^ml.Link(leaf))
		e.nodes[e.leaves+^leaf].next = [2]int32{self, self}
	}
	places := map[column]uint32{}
	test := func(s *ml.Split, nanLow bool, limit uint64, low, high int32) node[K] {
		c := column{int(s.Feature), nanLow}
		if _, known := places[c]; !known {
			places[c], e.columns = uint32(len(e.columns))*uint32(unsafe.Sizeof(K(0))), append(e.columns, c)
		}
		return node[K]{K(limit), places[c], [2]int32{low, high}}
	}
	for i := range f.Splits {
		// A split of a set has a third place for NaN, but the splits below it send NaN there too.
		s := &f.Splits[i]
		in, out, nanIn := e.place(s.Next[0]), e.place(s.Next[1]), s.Next[2] == s.Next[0]
		// The greatest keys that are below Low, and at most High.
		below, most := keyOf(F(s.Low)), keyOf(F(s.High))
		if float64(F(s.Low)) >= s.Low {
			below--
		}
		if float64(F(s.High)) > s.High {
			most--
		}
		var n node[K]
		switch {
		case math.IsNaN(s.Low) || math.IsNaN(s.High) || in == out:
			n = test(s, false, keyOf(F(math.Inf(1))), out, e.place(s.Next[2]))
		case math.IsInf(s.Low, -1):
			n = test(s, nanIn, most, in, out)
		case math.IsInf(s.High, 1):
			n = test(s, !nanIn, below, out, in)
		default:
			n = test(s, false, below, out, e.place(ml.Link(len(e.nodes)-e.leaves)))
			e.nodes = append(e.nodes, test(s, nanIn, most, in, out))
		}
		e.nodes[e.leaves+i] = n
	}
	e.roots = make([][together]int32, (len(f.Roots)+together-1)/together)
	for i := range len(e.roots) * together {
		root := ^ml.Link(e.leaves - 1)
		if i < len(f.Roots) {
			root = f.Roots[i]
		}
		e.roots[i/together][i%together] = e.place(root)
	}
	e.findLoneVotes()
	return e
}

func (e *Ensemble[F, K]) place(l ml.Link) int32 { return int32(l) * int32(unsafe.Sizeof(node[K]{})) }

func (e *Ensemble[F, K]) findLoneVotes() {
	votes := make([]ml.Vote, e.leaves)
	for leaf := range e.leaves - 1 {
		own := e.forest.VotesOf(^ml.Link(leaf))
		if len(own) > 1 || e.forest.TakesExtreme() {
			return
		}
		copy(votes[leaf:], own)
	}
	e.votes = votes
}

// Keys returns how many keys a row has.
func (e *Ensemble[F, K]) Keys() int { return max(len(e.columns), 1) }

// Score fills the zeroed scores of rows of x, in the order of the reference. keys is room for all their Keys.
func (e *Ensemble[F, K]) Score(x []F, features int, scores ml.Matrix, keys []K) {
	width := e.Keys()
	for r := range scores.Rows {
		row, own := x[r*features:][:features], keys[r*width:][:len(e.columns)]
		for i, c := range e.columns {
			if own[i] = K(keyOf(row[c.feature])); own[i] == ^K(0) && c.nanLow {
				own[i] = 0
			}
		}
	}
	e.forest.Start(scores)
	last, size := unsafe.Pointer(&e.nodes[e.leaves-1]), int32(unsafe.Sizeof(node[K]{}))
	for group := range e.roots {
		for r := range scores.Rows {
			at, row := e.roots[group], scores.Data[r*scores.Columns:][:scores.Columns]
			descend[K](&at, last, unsafe.Pointer(&keys[r*width]))
			if votes := e.votes; votes != nil {
				for _, place := range &at {
					v := &votes[uint32(^place)/uint32(size)]
					row[v.Target] += v.Weight
				}
				continue
			}
			for _, place := range at[:min(together, len(e.forest.Roots)-group*together)] {
				e.forest.Cast(row, ml.Link(place/size))
			}
		}
	}
	e.forest.Finish(scores)
}

// descend takes each place to a leaf. last is the node before the first split, which unlike that always exists.
func descend[K uint32 | uint64](at *[together]int32, last, keys unsafe.Pointer) {
	step := func(place int) int {
		n, side := (*node[K])(unsafe.Add(last, place+int(unsafe.Sizeof(node[K]{})))), 0
		if *(*K)(unsafe.Add(keys, n.column)) > n.limit {
			side = 1
		}
		return int(n.next[side&1])
	}
	a, b, c, d, e, f, g, h := int(at[0]), int(at[1]), int(at[2]), int(at[3]), int(at[4]), int(at[5]), int(at[6]), int(at[7])
	for a&b&c&d&e&f&g&h >= 0 {
		a, b, c, d, e, f, g, h = step(a), step(b), step(c), step(d), step(e), step(f), step(g), step(h)
	}
	*at = [together]int32{int32(a), int32(b), int32(c), int32(d), int32(e), int32(f), int32(g), int32(h)}
}
