// Package passes holds the transformations of a graph, and the one table that orders them.
// None of its names is promised.
package passes

import (
	"errors"
	"fmt"
	"slices"

	_ "github.com/kiln/kiln/ops/all" // every operator
	"github.com/kiln/kiln/passes/rewrite"
)

// step is a row of the table.
type step struct {
	rewrite.Pass               // only its name, where a device brings the pass
	saved        *rewrite.Pass // its form that makes only standard ONNX, if it has one
	after        []string      // passes that must have run before
}

const usersPasses = "(the user's)"

func standard(pass rewrite.Pass, after ...string) step { return step{pass, &pass, after} }
func portable(pass rewrite.Pass, after ...string) step { return step{pass, nil, after} }
func devices(name string, after ...string) step        { return step{rewrite.Pass{Name: name}, nil, after} }

// table has every pass in the order in which they run. Each comment says why a pass follows those it names.
var table = []step{
	// Simplifying
	standard(DeadCode),
	standard(CastLike),
	standard(ConstantFolding, "cast-like"), // a CastLike is no constant while its second operand is not
	standard(dropout, "constant-folding"),  // training_mode may be computed
	portable(Expand, "constant-folding"),   // its parts depend on which operands are constant
	standard(Identities, "expand"),         // which writes some
	standard(reshapes, "identities"),
	portable(ConstantFolding, "dropout", "reshapes"),   // for what a Dropout hid, and shapes that are now known
	standard(CommonSubexpressions, "constant-folding"), // equal operands are then one value

	devices(usersPasses, "dropout", "common-subexpressions"),

	// Forms of weights
	devices("block-weights", "constant-folding"),
	devices("widen", "block-weights"), // whose scales stay narrow

	// Patterns
	standard(Padding),
	{BatchNorm, &batchNormIntoWeights, []string{"widen"}}, // 16-bit weights are never rescaled
	standard(Normalization),
	portable(Attention, "expand", "reshapes"),
	devices("rotations", "widen"),
	portable(integerProducts, "expand"),
	portable(UnreadRows, "normalization", "attention"), // it would cut them apart
	portable(elementwiseFusion, "dropout", "batch-norm", "normalization", "attention", "rotations", "integer-products"), // it hides their parts

	// Lowering
	devices("qdq", "integer-products", "elementwise-fusion"), // it looks through whole regions
	devices("channels-last", "padding", "qdq"),               // they know a convolution only as the file has it
	devices("merge-projections", "attention"),
	devices("cache-reads", "merge-projections"),
	devices("share-weights", "merge-projections"),               // which makes new weights
	devices("epilogues", "elementwise-fusion", "channels-last"), // a Transpose would stand between
	devices("chain-depthwise", "epilogues"),                     // it takes both epilogues along
	devices("winograd", "chain-depthwise"),
	devices("lone-windows", "winograd"), // which, like those before it, knows only channels last
	devices("half-precision", "epilogues"),
	devices("flush-subnormals", "share-weights", "winograd"), // it reads the final weights
}

// Pipeline returns the passes that a model goes through: the portable ones, a device's and a user's.
// Those of a device that the table does not name come last.
func Pipeline(device, users []rewrite.Pass) (pipeline []rewrite.Pass, err error) {
	for i, pass := range users {
		named := func(s rewrite.Pass) bool { return s.Name == pass.Name }
		switch {
		case pass.Name == "" || pass.Run == nil:
			return nil, errors.New("a pass needs a Name and a Run function")
		case InTable(pass.Name) || slices.ContainsFunc(users[:i], named):
			return nil, fmt.Errorf("there is already a pass named %q", pass.Name)
		}
	}
	for _, s := range table {
		at := slices.IndexFunc(device, func(pass rewrite.Pass) bool { return pass.Name == s.Name })
		switch {
		case s.Run != nil:
			pipeline = append(pipeline, s.Pass)
		case s.Name == usersPasses:
			pipeline = append(pipeline, users...)
		case at >= 0:
			pipeline = append(pipeline, device[at])
		}
	}
	return append(pipeline, slices.DeleteFunc(slices.Clone(device), func(pass rewrite.Pass) bool { return InTable(pass.Name) })...), nil
}

// With returns the portable passes with a device's in their places.
func With(device ...rewrite.Pass) []rewrite.Pass {
	pipeline, _ := Pipeline(device, nil) // only a user's passes can be refused
	return pipeline
}

// InTable reports whether the table has a place for a pass.
func InTable(name string) bool {
	return slices.ContainsFunc(table, func(s step) bool { return s.Name == name })
}

// Fuses reports whether a pass makes one node of several, so that what it declines is a missed fusion.
func Fuses(name string) bool {
	return slices.Contains([]string{
		Padding.Name, BatchNorm.Name, Normalization.Name, Attention.Name, "rotations", integerProducts.Name,
		elementwiseFusion.Name, "qdq", "merge-projections", "epilogues", "chain-depthwise",
	}, name)
}

// Standard returns one round of the passes that make a graph smaller with ONNX's own operators.
// It is for a model that is to be saved. One round may uncover work for another.
func Standard() (round []rewrite.Pass) {
	for _, s := range table {
		if s.saved != nil {
			round = append(round, *s.saved)
		}
	}
	return round
}
