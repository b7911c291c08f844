package ml

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// Forest is the evaluator of every tree ensemble.
type Forest struct {
	Roots     []Link
	Splits    []Split
	Leaves    []int32 // leaf i casts votes[Leaves[i]:Leaves[i+1]]
	votes     []Vote
	aggregate aggregate
	base      []float64 // for each target, or empty
	features  int       // the fewest that a row may have
}

// Link is the position of a split, or the complement of the position of a leaf.
type Link int32

// Split is every kind of branch: a feature from Low to High goes to Next[0], any other number to
// Next[1], and NaN to Next[2].
type Split struct {
	Low, High float64
	Next      [3]Link
	Feature   int32
}

// Vote is what a leaf gives to one score.
type Vote struct {
	Target int
	Weight float64
}

// comparison and aggregate have the values of TreeEnsemble's attributes.
type (
	comparison int
	aggregate  int
)

const (
	atMost comparison = iota
	below
	atLeast
	above
	equal
	unequal
	member
)

const (
	average aggregate = iota
	sum
	least
	greatest
)

// branch is an inner node as a file describes it.
type branch struct {
	comparison      comparison
	feature         int
	value           float64
	members         []float64
	yes, no         Link
	missingGoesTrue bool
}

// setBranches stores each branch as the split at its own position.
func (f *Forest) setBranches(branches []branch) error {
	f.Splits = make([]Split, len(branches))
	for i, b := range branches {
		if b.feature < 0 || b.feature >= math.MaxInt32 {
			return fmt.Errorf("a node reads feature %d", b.feature)
		}
		if b.comparison < atMost || b.comparison > member {
			return fmt.Errorf("a node has the unknown mode %d", b.comparison)
		}
		slices.Sort(b.members)
		b.members = slices.Compact(b.members)
		s := f.restate(b)
		f.Splits[i], f.features = s, max(f.features, b.feature+1)
	}
	return nil
}

// restate returns the split for a branch. A sorted set becomes a binary search, in further splits.
func (f *Forest) restate(b branch) Split {
	s := Split{Low: b.value, High: b.value, Next: [3]Link{b.yes, b.no, b.no}, Feature: int32(b.feature)}
	if b.missingGoesTrue {
		s.Next[2] = b.yes
	}
	switch n := len(b.members); {
	case b.comparison == atMost || b.comparison == above:
		s.Low = math.Inf(-1)
	case b.comparison == atLeast || b.comparison == below:
		s.High = math.Inf(1)
	case b.comparison != member:
	case n == 0:
		s.Next[0] = b.no
	case n == 1:
		s.Low, s.High = b.members[0], b.members[0]
	default:
		s.Low, s.High = math.Inf(-1), b.members[n/2-1]
		for side, half := range [][]float64{b.members[:n/2], b.members[n/2:]} {
			b.members = half
			inner := f.restate(b)
			s.Next[side], f.Splits = Link(len(f.Splits)), append(f.Splits, inner)
		}
	}
	if b.comparison == unequal || (b.comparison == above || b.comparison == below) && !math.IsNaN(b.value) {
		s.Next[0], s.Next[1] = b.no, b.yes
	}
	return s
}

// setLeaves stores the votes of each leaf.
func (f *Forest) setLeaves(leaves [][]Vote, targets int) error {
	f.Leaves = make([]int32, 1, len(leaves)+1)
	for _, votes := range leaves {
		for _, v := range votes {
			if v.Target < 0 || v.Target >= targets {
				return fmt.Errorf("a leaf votes for target %d of %d", v.Target, targets)
			}
			if v.Weight != 0 || f.TakesExtreme() { // most votes of a random forest are 0
				f.votes = append(f.votes, v)
			}
		}
		f.Leaves = append(f.Leaves, int32(len(f.votes)))
	}
	return nil
}

// TakesExtreme reports whether a score is its least or greatest vote, and not a sum.
func (f *Forest) TakesExtreme() bool { return f.aggregate == least || f.aggregate == greatest }

// checkAcyclic makes sure that every walk ends, by removing splits to which nothing leads.
func (f *Forest) checkAcyclic() error {
	parents := make([]int, len(f.Splits))
	for _, s := range f.Splits {
		for _, next := range s.Next {
			if next >= 0 {
				parents[next]++
			}
		}
	}
	var removed []Link
	for i, n := range parents {
		if n == 0 {
			removed = append(removed, Link(i))
		}
	}
	for i := 0; i < len(removed); i++ {
		for _, next := range f.Splits[removed[i]].Next {
			if next < 0 {
				continue
			}
			if parents[next]--; parents[next] == 0 {
				removed = append(removed, next)
			}
		}
	}
	if len(removed) < len(f.Splits) {
		return errors.New("the nodes of a tree form a cycle")
	}
	return nil
}

func (f *Forest) checkFeatures(n int) error {
	if n < f.features {
		return fmt.Errorf("the input has %d features, but the trees read feature %d", n, f.features-1)
	}
	return nil
}

// Score implements Scorer.
func (f *Forest) Score(x, scores Matrix, _ []int) {
	f.Start(scores)
	// With few rows, several trees go down together instead.
	const walkers = 128
	together := max(walkers/max(x.Rows, 1), 1)
	at, walking := make([]Link, together*x.Rows), make([]walker, together*x.Rows)
	for roots := range slices.Chunk(f.Roots, together) {
		f.descend(roots, x, at, walking)
		for i, leaf := range at[:len(roots)*x.Rows] {
			f.Cast(scores.Row(i%x.Rows), leaf)
		}
	}
	f.Finish(scores)
}

// Start makes zeroed scores ready for votes.
func (f *Forest) Start(scores Matrix) {
	for i := 0; f.TakesExtreme() && i < len(scores.Data); i++ {
		scores.Data[i] = math.NaN() // no vote yet
	}
}

// VotesOf returns the votes of a leaf.
func (f *Forest) VotesOf(leaf Link) []Vote { return f.votes[f.Leaves[^leaf]:f.Leaves[^leaf+1]] }

// Cast gives a leaf's votes to a row of scores.
func (f *Forest) Cast(scores []float64, leaf Link) {
	for _, v := range f.VotesOf(leaf) {
		switch score := &scores[v.Target]; {
		case !f.TakesExtreme():
			*score += v.Weight
		case math.IsNaN(*score) || (v.Weight < *score) == (f.aggregate == least):
			*score = v.Weight
		}
	}
}

// Finish turns the votes of all the trees into scores.
func (f *Forest) Finish(scores Matrix) {
	for i, score := range scores.Data {
		switch {
		case f.TakesExtreme() && math.IsNaN(score):
			score = 0
		case f.aggregate == average && len(f.Roots) > 0:
			score /= float64(len(f.Roots))
		}
		if len(f.base) > 0 {
			score += f.base[i%scores.Columns]
		}
		scores.Data[i] = score
	}
}

// walker is a row on its way down a tree.
type walker struct {
	start int   // of the row in its matrix
	place int32 // among the results
	at    Link
}

// descend sets at to the leaf that each row reaches, tree by tree. All go down a level together and no
// jump depends on a comparison, so the processor overlaps their loads and has little to mispredict.
func (f *Forest) descend(roots []Link, x Matrix, at []Link, walking []walker) {
	remaining := 0
	for tree, root := range roots {
		for row := range x.Rows {
			place := tree*x.Rows + row
			at[place], walking[remaining] = root, walker{row * x.Columns, int32(place), root}
			remaining += bit(root >= 0)
		}
	}
	for splits := f.Splits; remaining > 0; {
		walking, remaining = walking[:remaining], 0
		for _, w := range walking {
			s := &splits[w.at]
			value := x.Data[w.start+int(s.Feature)]
			w.at = s.Next[1-bit(value >= s.Low)&bit(value <= s.High)+bit(math.IsNaN(value))]
			at[w.place], walking[remaining] = w.at, w
			remaining += bit(w.at >= 0)
		}
	}
}

// bit compiles to no jump.
func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}
