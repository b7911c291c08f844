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
	sets      [][]float64 // sorted
	leaves    []int32     // leaf i casts votes[leaves[i]:leaves[i+1]]
	votes     []vote
	aggregate aggregate
	base      []float64 // for each target, or empty
	features  int       // the fewest that a row may have
}

// link is the position of a split, or the complement of the position of a leaf.
type link int32

// split sends a feature to next[0] if it is at most limit, or is in the set; and otherwise to next[1].
type split struct {
	limit   float64
	next    [2]link
	feature int32
	set     int32 // one more than a position in sets, or 0
	missing link  // where NaN goes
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

// add appends a branch, restated so that all orderings are one comparison.
func (f *forest) add(b branch) error {
	if b.feature < 0 || b.feature >= math.MaxInt32 {
		return fmt.Errorf("a node reads feature %d", b.feature)
	}
	s := split{limit: b.value, next: [2]link{b.yes, b.no}, feature: int32(b.feature), missing: b.no}
	if b.missingGoesTrue {
		s.missing = b.yes
	}
	switch b.comparison {
	case atMost, above:
	case below, atLeast:
		if s.limit = math.Nextafter(b.value, math.Inf(-1)); s.limit == b.value {
			s.limit = math.NaN() // nothing is below -Inf
		}
	case equal, unequal, member:
		if b.comparison != member {
			b.members = []float64{b.value}
		}
		f.sets = append(f.sets, slices.Sorted(slices.Values(b.members)))
		s.set = int32(len(f.sets))
	default:
		return fmt.Errorf("a node has the unknown mode %d", b.comparison)
	}
	if b.comparison == unequal || (b.comparison == above || b.comparison == atLeast) && !math.IsNaN(b.value) {
		s.next = [2]link{b.no, b.yes}
	}
	f.splits, f.features = append(f.splits, s), max(f.features, b.feature+1)
	return nil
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
	at, walking := make([]link, x.rows), make([]int32, x.rows)
	for _, root := range f.roots {
		f.descend(root, x, at, walking)
		for i, leaf := range at {
			row := scores.row(i)
			for _, v := range f.votes[f.leaves[^leaf]:f.leaves[^leaf+1]] {
				if score := &row[v.target]; !extreme {
					*score += v.weight
				} else if math.IsNaN(*score) || (v.weight < *score) == (f.aggregate == least) {
					*score = v.weight
				}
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

// descend sets at to the leaf that each row reaches. The rows go down a level together and no jump
// depends on an ordinary comparison, so the processor overlaps their loads and mispredicts nothing.
func (f *forest) descend(root link, x matrix, at []link, walking []int32) {
	for i := range at {
		at[i], walking[i] = root, int32(i)
	}
	for root >= 0 && len(walking) > 0 {
		remaining := 0
		for _, i := range walking {
			s := &f.splits[at[i]]
			value, side := x.data[int(i)*x.columns+int(s.feature)], 1
			if value <= s.limit {
				side = 0
			}
			next := s.next[side]
			if math.IsNaN(value) || s.set != 0 {
				next = f.followRare(s, value)
			}
			at[i], walking[remaining] = next, i
			remaining += int(uint32(^next) >> 31) // one unless it is a leaf
		}
		walking = walking[:remaining]
	}
}

func (f *forest) followRare(s *split, value float64) link {
	if math.IsNaN(value) {
		return s.missing
	}
	if _, found := slices.BinarySearch(f.sets[s.set-1], value); found {
		return s.next[0]
	}
	return s.next[1]
}
