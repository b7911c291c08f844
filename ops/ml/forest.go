package ml

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// forest is the evaluator of every tree ensemble.
type forest struct {
	roots     []link
	splits    []split
	leaves    []int32 // leaf i casts votes[leaves[i]:leaves[i+1]]
	votes     []vote
	aggregate aggregate
	base      []float64 // for each target, or empty
	features  int       // the fewest that a row may have
}

// link is the position of a split, or the complement of the position of a leaf.
type link int32

// split is every kind of branch: a feature from low to high goes to next[0], any other number to
// next[1], and NaN to next[2].
type split struct {
	low, high float64
	next      [3]link
	feature   int32
}

type vote struct {
	target int
	weight float64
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
	yes, no         link
	missingGoesTrue bool
}

// setBranches stores each branch as the split at its own position.
func (f *forest) setBranches(branches []branch) error {
	f.splits = make([]split, len(branches))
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
		f.splits[i], f.features = s, max(f.features, b.feature+1)
	}
	return nil
}

// restate returns the split for a branch. A sorted set becomes a binary search, in further splits.
func (f *forest) restate(b branch) split {
	s := split{low: b.value, high: b.value, next: [3]link{b.yes, b.no, b.no}, feature: int32(b.feature)}
	if b.missingGoesTrue {
		s.next[2] = b.yes
	}
	switch n := len(b.members); {
	case b.comparison == atMost || b.comparison == above:
		s.low = math.Inf(-1)
	case b.comparison == atLeast || b.comparison == below:
		s.high = math.Inf(1)
	case b.comparison != member:
	case n == 0:
		s.next[0] = b.no
	case n == 1:
		s.low, s.high = b.members[0], b.members[0]
	default:
		s.low, s.high = math.Inf(-1), b.members[n/2-1]
		for side, half := range [][]float64{b.members[:n/2], b.members[n/2:]} {
			b.members = half
			inner := f.restate(b)
			s.next[side], f.splits = link(len(f.splits)), append(f.splits, inner)
		}
	}
	if b.comparison == unequal || (b.comparison == above || b.comparison == below) && !math.IsNaN(b.value) {
		s.next[0], s.next[1] = b.no, b.yes
	}
	return s
}

// setLeaves stores the votes of each leaf.
func (f *forest) setLeaves(leaves [][]vote, targets int) error {
	f.leaves = make([]int32, 1, len(leaves)+1)
	for _, votes := range leaves {
		for _, v := range votes {
			if v.target < 0 || v.target >= targets {
				return fmt.Errorf("a leaf votes for target %d of %d", v.target, targets)
			}
			if v.weight != 0 || f.takesExtreme() { // most votes of a random forest are 0
				f.votes = append(f.votes, v)
			}
		}
		f.leaves = append(f.leaves, int32(len(f.votes)))
	}
	return nil
}

func (f *forest) takesExtreme() bool { return f.aggregate == least || f.aggregate == greatest }

// checkAcyclic makes sure that every walk ends, by removing splits to which nothing leads.
func (f *forest) checkAcyclic() error {
	parents := make([]int, len(f.splits))
	for _, s := range f.splits {
		for _, next := range s.next {
			if next >= 0 {
				parents[next]++
			}
		}
	}
	var removed []link
	for i, n := range parents {
		if n == 0 {
			removed = append(removed, link(i))
		}
	}
	for i := 0; i < len(removed); i++ {
		for _, next := range f.splits[removed[i]].next {
			if next < 0 {
				continue
			}
			if parents[next]--; parents[next] == 0 {
				removed = append(removed, next)
			}
		}
	}
	if len(removed) < len(f.splits) {
		return errors.New("the nodes of a tree form a cycle")
	}
	return nil
}

func (f *forest) checkFeatures(n int) error {
	if n < f.features {
		return fmt.Errorf("the input has %d features, but the trees read feature %d", n, f.features-1)
	}
	return nil
}

func (f *forest) score(x, scores matrix, _ []int) {
	extreme := f.takesExtreme()
	if extreme {
		for i := range scores.data {
			scores.data[i] = math.NaN() // no vote yet
		}
	}
	// With few rows, several trees go down together instead.
	const walkers = 128
	together := max(walkers/max(x.rows, 1), 1)
	at, walking := make([]link, together*x.rows), make([]walker, together*x.rows)
	for roots := range slices.Chunk(f.roots, together) {
		f.descend(roots, x, at, walking)
		for tree := range roots {
			if leaves := at[tree*x.rows:][:x.rows]; extreme {
				f.keepExtremes(scores, leaves)
			} else {
				f.addVotes(scores, leaves)
			}
		}
	}
	for i, score := range scores.data {
		switch {
		case extreme && math.IsNaN(score):
			score = 0
		case f.aggregate == average && len(f.roots) > 0:
			score /= float64(len(f.roots))
		}
		if len(f.base) > 0 {
			score += f.base[i%scores.columns]
		}
		scores.data[i] = score
	}
}

func (f *forest) votesOf(leaf link) []vote { return f.votes[f.leaves[^leaf]:f.leaves[^leaf+1]] }

func (f *forest) addVotes(scores matrix, leaves []link) {
	for i, leaf := range leaves {
		for _, v := range f.votesOf(leaf) {
			scores.data[i*scores.columns+v.target] += v.weight
		}
	}
}

func (f *forest) keepExtremes(scores matrix, leaves []link) {
	for i, leaf := range leaves {
		for _, v := range f.votesOf(leaf) {
			if score := &scores.row(i)[v.target]; math.IsNaN(*score) || (v.weight < *score) == (f.aggregate == least) {
				*score = v.weight
			}
		}
	}
}

// walker is a row on its way down a tree.
type walker struct {
	start int   // of the row in its matrix
	place int32 // among the results
	at    link
}

// descend sets at to the leaf that each row reaches, tree by tree. All go down a level together and no
// jump depends on a comparison, so the processor overlaps their loads and has little to mispredict.
func (f *forest) descend(roots []link, x matrix, at []link, walking []walker) {
	remaining := 0
	for tree, root := range roots {
		for row := range x.rows {
			place := tree*x.rows + row
			at[place], walking[remaining] = root, walker{row * x.columns, int32(place), root}
			remaining += bit(root >= 0)
		}
	}
	for splits := f.splits; remaining > 0; {
		walking, remaining = walking[:remaining], 0
		for _, w := range walking {
			s := &splits[w.at]
			value := x.data[w.start+int(s.feature)]
			w.at = s.next[1-bit(value >= s.low)&bit(value <= s.high)+bit(math.IsNaN(value))]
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
