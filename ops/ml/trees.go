package ml

import (
	"fmt"
	"math"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
)

func init() {
	ops.Register(
		define("TreeEnsemble", 5, buildTreeEnsemble),
		define("TreeEnsembleRegressor", 1, buildTreeRegressor),
		defineClassifier("TreeEnsembleClassifier", buildTreeClassifier),
	)
}

func failIf(a *ops.Attrs, err error) {
	if err != nil {
		a.Failf("%w", err)
	}
}

// sameLengths checks lists of attributes that describe the same things.
func sameLengths(prefix string, lengths ...int) error {
	if slices.Min(lengths) != slices.Max(lengths) {
		return fmt.Errorf("the %s_* attributes differ in length", prefix)
	}
	return nil
}

func readMissingGoesTrue(a *ops.Attrs, nodes int) []int {
	if given := a.Ints("nodes_missing_value_tracks_true"); len(given) > 0 {
		return given
	}
	return make([]int, nodes)
}

func readEnum(a *ops.Attrs, name string, fallback, last int) int {
	value := a.Int(name, fallback)
	if value < 0 || value > last {
		a.Failf("attribute %q is %d, want 0 to %d", name, value, last)
	}
	return value
}

// readTargets returns n_targets, which without the attribute is as many as the leaves vote for.
func readTargets(a *ops.Attrs, votedFor []int) int {
	targets := a.Int("n_targets", slices.Max(append(votedFor, 0))+1)
	if targets < 1 {
		a.Failf("n_targets is %d, want 1 or more", targets)
	}
	return targets
}

func buildTreeEnsemble(a *ops.Attrs) graph.Op {
	a.Ignore("nodes_hitrates")
	f := &Forest{aggregate: aggregate(readEnum(a, "aggregate_function", int(sum), int(greatest)))}
	m := &Model{Scorer: f, keepsType: true, Width: readTargets(a, a.Ints("leaf_targetids"))}
	m.Transform = Transform(readEnum(a, "post_transform", int(Untransformed), int(Probit)))
	failIf(a, f.readIndexed(a, m.Width))
	return m
}

// readIndexed reads the form of opset 5, in which branches and leaves are separate lists.
func (f *Forest) readIndexed(a *ops.Attrs, targets int) error {
	a.Require("tree_roots", "nodes_modes", "leaf_weights")
	modes, values, features := numbers(a, "nodes_modes"), numbers(a, "nodes_splits"), a.Ints("nodes_featureids")
	yes, yesIsLeaf := a.Ints("nodes_truenodeids"), a.Ints("nodes_trueleafs")
	no, noIsLeaf := a.Ints("nodes_falsenodeids"), a.Ints("nodes_falseleafs")
	missing, members := readMissingGoesTrue(a, len(modes)), numbers(a, "membership_values")
	weights, votedFor := numbers(a, "leaf_weights"), a.Ints("leaf_targetids")
	var c opkit.OperandCheck
	c.Keep(sameLengths("nodes", len(modes), len(values), len(features), len(yes), len(yesIsLeaf), len(no), len(noIsLeaf), len(missing)))
	if c.Keep(sameLengths("leaf", len(weights), len(votedFor))); c.Err() != nil {
		return c.Err()
	}
	linkTo := func(position, isLeaf int) Link {
		if isLeaf != 0 {
			c.That(position >= 0 && position < len(weights), "there is no leaf %d", position)
			return ^Link(position)
		}
		c.That(position >= 0 && position < len(modes), "there is no node %d", position)
		return Link(position)
	}
	branches := make([]branch, len(modes))
	for i, mode := range modes {
		b := branch{
			comparison: comparison(mode), feature: features[i], value: values[i], missingGoesTrue: missing[i] != 0,
			yes: linkTo(yes[i], yesIsLeaf[i]), no: linkTo(no[i], noIsLeaf[i]),
		}
		if b.comparison == member {
			c.That(len(members) > 0, "membership_values has no set for node %d", i)
			if end := slices.IndexFunc(members, math.IsNaN); end >= 0 {
				b.members, members = members[:end], members[end+1:]
			} else {
				b.members, members = members, nil
			}
		}
		branches[i] = b
	}
	c.Keep(f.setBranches(branches))
	for _, root := range a.Ints("tree_roots") {
		f.Roots = append(f.Roots, linkTo(root, 0))
	}
	leaves := make([][]Vote, len(weights))
	for i, weight := range weights {
		leaves[i] = []Vote{{votedFor[i], weight}}
	}
	if c.Keep(f.setLeaves(leaves, targets)); c.Err() != nil {
		return c.Err()
	}
	return f.checkAcyclic()
}

// reals reads a list of floats that from opset 3 may be a tensor of doubles instead.
func reals(a *ops.Attrs, name string) []float64 {
	if a.Opset < 3 {
		return a.Floats(name)
	}
	return numbers(a, name, name+"_as_tensor")
}

var comparisonNames = []string{"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"}

// readNamed reads the form before opset 5, in which a node is named by its tree and its id.
// The attributes of the votes begin with prefix.
func (f *Forest) readNamed(a *ops.Attrs, prefix string, targets int) error {
	reals(a, "nodes_hitrates") // only a hint
	f.base = reals(a, "base_values")
	modes, values := ops.Attr[[]string](a, "nodes_modes", nil), reals(a, "nodes_values")
	trees, ids, features := a.Ints("nodes_treeids"), a.Ints("nodes_nodeids"), a.Ints("nodes_featureids")
	yes, no, missing := a.Ints("nodes_truenodeids"), a.Ints("nodes_falsenodeids"), readMissingGoesTrue(a, len(modes))
	voteTrees, voteNodes := a.Ints(prefix+"_treeids"), a.Ints(prefix+"_nodeids")
	votedFor, weights := a.Ints(prefix+"_ids"), reals(a, prefix+"_weights")
	var c opkit.OperandCheck
	c.Keep(sameLengths("nodes", len(modes), len(values), len(trees), len(ids), len(features), len(yes), len(no), len(missing)))
	if c.Keep(sameLengths(prefix, len(voteTrees), len(voteNodes), len(votedFor), len(weights))); c.Err() != nil {
		return c.Err()
	}
	links, rooted := make(map[[2]int]Link, len(modes)), map[int]bool{}
	var leaves [][]Vote
	for i, mode := range modes {
		l := Link(i - len(leaves))
		if mode == "LEAF" {
			l, leaves = ^Link(len(leaves)), append(leaves, nil)
		}
		if links[[2]int{trees[i], ids[i]}] = l; len(links) <= i {
			return fmt.Errorf("tree %d has node %d twice", trees[i], ids[i])
		}
		if !rooted[trees[i]] {
			f.Roots, rooted[trees[i]] = append(f.Roots, l), true
		}
	}
	linkTo := func(tree, id int) Link {
		l, found := links[[2]int{tree, id}]
		if !found {
			c.Keep(fmt.Errorf("tree %d has no node %d", tree, id))
		}
		return l
	}
	branches := make([]branch, 0, len(modes)-len(leaves))
	for i, mode := range modes {
		if mode == "LEAF" {
			continue
		}
		how := slices.Index(comparisonNames, mode)
		if how < 0 {
			return fmt.Errorf("a node has the unknown mode %q", mode)
		}
		branches = append(branches, branch{
			comparison: comparison(how), feature: features[i], value: values[i], missingGoesTrue: missing[i] != 0,
			yes: linkTo(trees[i], yes[i]), no: linkTo(trees[i], no[i]),
		})
	}
	c.Keep(f.setBranches(branches))
	for i, weight := range weights {
		if l := linkTo(voteTrees[i], voteNodes[i]); l < 0 { // old converters also give weights to branches
			leaves[^l] = append(leaves[^l], Vote{votedFor[i], weight})
		}
	}
	if c.Keep(f.setLeaves(leaves, targets)); c.Err() != nil {
		return c.Err()
	}
	return f.checkAcyclic()
}

func (f *Forest) checkBase(targets int) error {
	if len(f.base) != 0 && len(f.base) != targets {
		return fmt.Errorf("there are %d base values for %d scores", len(f.base), targets)
	}
	return nil
}

func buildTreeRegressor(a *ops.Attrs) graph.Op {
	aggregates := map[string]aggregate{"AVERAGE": average, "SUM": sum, "MIN": least, "MAX": greatest}
	f := &Forest{aggregate: aggregates[a.Choice("aggregate_function", "SUM", "AVERAGE", "MIN", "MAX")]}
	m := &Model{Scorer: f, Width: readTargets(a, a.Ints("target_ids")), Transform: readTransform(a)}
	failIf(a, f.readNamed(a, "target", m.Width))
	failIf(a, f.checkBase(m.Width))
	return m
}

// TreeClassifier picks the top class of a forest.
type TreeClassifier struct {
	*Forest
	// Converters write a model of two classes with votes for only one, whichever its id. They make
	// the second class's score: a probability, or else a margin about zero.
	binary, probability bool
}

func buildTreeClassifier(a *ops.Attrs) graph.Op {
	op := &TreeClassifier{Forest: &Forest{aggregate: sum}}
	m := &Model{Scorer: op, Labels: readLabels(a, "classlabels_int64s"), Transform: readTransform(a)}
	m.Width = m.Labels.Len()
	if err := op.readNamed(a, "class", m.Width); err != nil {
		failIf(a, err)
		return m
	}
	votedFor := slices.Compact(a.Ints("class_ids"))
	if op.binary = m.Width == 2 && len(votedFor) == 1; op.binary {
		op.probability = !m.Transform.takesMargins() && !slices.ContainsFunc(op.votes, func(v Vote) bool { return v.Weight < 0 })
		if n := len(op.base); n == 1 || n == 2 {
			op.base = []float64{0, op.base[min(votedFor[0], n-1)]}
		}
		for i := range op.votes {
			op.votes[i].Target = 1
		}
	}
	failIf(a, op.checkBase(m.Width))
	return m
}

// Score implements Scorer.
func (op *TreeClassifier) Score(x, scores Matrix, winners []int) {
	op.Forest.Score(x, scores, nil)
	op.Decide(scores, winners)
}

// Decide completes the forest's scores, and picks the winners.
func (op *TreeClassifier) Decide(scores Matrix, winners []int) {
	for i := range winners {
		row := scores.Row(i)
		if op.probability {
			row[0] = 1 - float64(float32(row[1]))
		} else if op.binary {
			row[0] = -row[1]
		}
		winners[i] = topClass(row)
	}
}
