package passes_test

import (
	"context"
	"flag"
	"fmt"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/testkit/graphgen"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/lower"
	"github.com/kiln/kiln/passes/rewrite"
)

var graphs = flag.Int("graphs", 600, "how many random graphs to check")

var testEnv = ops.Env{Context: context.Background(), Seed: 7}

func acceptAll(*graph.Node) bool { return true }

func allPasses() []rewrite.Pass {
	return append(passes.With(lower.Rotations(acceptAll)), lower.ChannelsLast(acceptAll), lower.MergeProjections(acceptAll), lower.CacheReads(acceptAll), lower.ShareWeights(), lower.Epilogues(acceptAll))
}

// checkCase optimises a case, and compares its results with those from before.
func checkCase(c graphgen.Case, passes []rewrite.Pass, opts rewrite.Options, tol compare.Tolerance) (*rewrite.Record, error) {
	want, err := c.Expected(testEnv)
	if err != nil {
		return &rewrite.Record{}, fmt.Errorf("before the passes: %w", err)
	}
	opts.Verify = true
	record, err := rewrite.Run(c.Graph, passes, opts)
	if err != nil {
		return record, err
	}
	got, err := c.Expected(testEnv)
	for set := 0; err == nil && set < len(want); set++ {
		err = compare.Lists(got[set], want[set], tol)
	}
	return record, err
}

// firstWrongPatch finds the rewrite after which the graph of a seed first fails.
func firstWrongPatch(seed uint64, opts rewrite.Options, patches int) string {
	for opts.StopAfter = 1; opts.StopAfter <= patches; opts.StopAfter++ {
		record, err := checkCase(graphgen.Generate(seed), allPasses(), opts, graphgen.Tolerance)
		for _, pass := range record.Passes {
			for _, r := range pass.Rewrites {
				if err != nil && r.Number == opts.StopAfter {
					return fmt.Sprintf("%+v", r)
				}
			}
		}
	}
	return "none"
}

func TestRandomGraphsKeepTheirResults(t *testing.T) {
	applied, refused := map[string]int{}, map[string]int{}
	for seed := range uint64(*graphs) {
		// No pass may rely on another for its soundness.
		var opts rewrite.Options
		if all := allPasses(); seed%3 == 0 {
			opts.Skip = []string{all[int(seed/3)%len(all)].Name}
		}
		opts.RequiredOnly = seed%10 == 1
		record, err := checkCase(graphgen.Generate(seed), allPasses(), opts, graphgen.Tolerance)
		if err != nil {
			t.Errorf("seed %d, %+v: %v\nfirst wrong patch: %s", seed, opts, err, firstWrongPatch(seed, opts, record.Patches()))
		}
		for _, pass := range record.Passes {
			for _, r := range pass.Rewrites {
				applied[r.Rule]++
			}
			for _, r := range pass.Refusals {
				refused[r.Rule]++
			}
		}
	}
	t.Logf("applied %v\nrefused %v", applied, refused)
	for _, rule := range []string{
		"unread", "cast-to-known-type", "known-contents", "evaluate", "inline-branch", "dropout-to-identity", "no-op",
		"same-shape", "constant-target", "merge-reshapes", "merge-transposes", "unflatten-gemm", "unflatten-transpose",
		"merge-twins", "same-integers", "into-convolution", "scale-and-shift", "layer-norm", "rms-norm", "fuse-attention", "join-heads",
		"pick-row-first", "join-region", "lower", "shuffle-channels", "sink-transpose", "one-product", "read-in-place", "pad-into-convolution", "attach-epilogue",
	} {
		if applied[rule] == 0 {
			t.Errorf("no graph set off rule %s", rule)
		}
	}
}
