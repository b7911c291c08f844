package inspect

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// checkProvenance holds the fates of the file's nodes to the origins of the steps, and each lone step to a reason.
func checkProvenance(t *testing.T, r *Report) {
	t.Helper()
	computedBy := map[string][]string{}
	for _, step := range r.Placement {
		if (step.Origins == nil) == (step.AddedFor == "") || len(step.Origins) < 2 && step.Alone == "" {
			t.Errorf("got step %+v", step)
		}
		for _, origin := range step.Origins {
			computedBy[origin] = append(computedBy[origin], step.Name)
		}
	}
	for _, fate := range r.Provenance {
		if (len(fate.ComputedBy) == 0) == (fate.Removed == "") || !slices.Equal(fate.ComputedBy, computedBy[fate.Name]) {
			t.Errorf("got %+v, with origins in %q", fate, computedBy[fate.Name])
		}
	}
	if len(r.Provenance) != r.Before.Nodes {
		t.Errorf("got the fates of %d nodes, of %d", len(r.Provenance), r.Before.Nodes)
	}
}

func stepOfOrigin(r *Report, origin string) Step {
	return r.Placement[slices.IndexFunc(r.Placement, func(s Step) bool { return slices.Contains(s.Origins, origin) })]
}

func fateOf(r *Report, name string) Fate {
	return r.Provenance[slices.IndexFunc(r.Provenance, func(f Fate) bool { return f.Name == name })]
}

func TestMergedProjectionsKeepTheirOwnOrigins(t *testing.T) {
	const scope = "/encoder/layer.0/"
	r, _ := load(t, transformer(1), Sizing{})
	checkProvenance(t, r)
	for op, names := range map[string]string{
		"ai.kiln.MatMul":         "q/MatMul q/Add k/MatMul k/Add v/MatMul v/Add",
		"Reshape":                "q/Reshape k/Reshape v/Reshape",
		"ai.kiln.FusedAttention": "q/Transpose k/Transpose scores/MatMul Softmax v/Transpose MatMul Transpose",
	} {
		want := mapped(strings.Fields(names), func(name string) string { return scope + name })
		if step := stepOfOrigin(r, want[0]); step.Op != op || !slices.Equal(step.Origins, want) {
			t.Errorf("got %s of %q, want %s of %q", step.Op, step.Origins, op, want)
		}
	}
	wantInOrder(t, why(r, scope+"Softmax"), "fused into", "merge-projections/one-product", "rewritten as", "(ai.kiln.FusedAttention) runs on cpu")
}

func TestALayoutCopyDoesNoneOfTheFilesWork(t *testing.T) {
	r, _ := load(t, digits(), Sizing{})
	checkProvenance(t, r)
	for _, step := range r.Placement {
		if (step.Op == "Transpose") != (step.AddedFor != "") {
			t.Errorf("got %+v", step.Placement)
		}
	}
	if got := fateOf(r, "norm1"); !slices.Equal(got.ComputedBy, []string{"conv1"}) {
		t.Errorf("got %+v", got)
	}
}

func TestEachRemovalHasItsReason(t *testing.T) {
	r, _ := load(t, modelOf(func(b *ops.Builder) *graph.Value {
		x, swap := b.Input("x", tensor.Float32, 2, 3), graph.Attrs{"perm": []int64{1, 0}}
		same := b.Op("Transpose", swap, named("swap", b.Op("Transpose", swap, x)))
		branch := func(op string) *graph.Graph {
			return subgraph(b, func() []*graph.Value { return []*graph.Value{named(op, b.Op(op, nil, same))} })
		}
		always := b.Const(ops.Must(tensor.FromSlice([]bool{true})))
		y := named("if", b.Op("If", graph.Attrs{"then_branch": branch("Sin"), "else_branch": branch("Cos")}, always))
		size := named("size", b.Op("Shape", nil, named("measured", b.Op("Exp", nil, x))))
		first, twin := named("first", b.Op("Softmax", nil, y)), named("twin", b.Op("Softmax", nil, y))
		return b.Op("Concat", graph.Attrs{"axis": int64(0)}, first, twin, b.Op("Expand", nil, x, size))
	}), Sizing{})
	checkProvenance(t, r)
	for name, want := range map[string]string{
		"swap": "cancels out with", "if": "one branch took its place", "Cos": "subgraph of if (If) that never runs",
		"size": "the constant int64[2] [2 3]", "measured": "once size (Shape) is rewritten or gone",
	} {
		if got := fateOf(r, name); !strings.Contains(got.Removed, want) || got.RemovedBy == "" {
			t.Errorf("got %+v, want %q", got, want)
		}
		wantInOrder(t, why(r, name), "nothing runs for it:", want)
	}
	wantInOrder(t, why(r, "twin"), "merged with first (Softmax)", "first (Softmax) runs on cpu")
}

func TestALongChainKeepsAllItsOrigins(t *testing.T) {
	const length = 300
	r, _ := load(t, modelOf(func(b *ops.Builder) *graph.Value {
		x := b.Input("x", tensor.Float32, 2, 3, 4, 5, 6, 7, 8)
		for range length {
			x = b.Op("Reshape", nil, x, b.Ints(int64(len(b.Graph.Nodes)%2+1), -1))
		}
		return x
	}), Sizing{})
	checkProvenance(t, r)
	if len(r.Placement) != 1 || len(r.Placement[0].Origins) != length {
		t.Errorf("got %d steps, the first of %d nodes", len(r.Placement), len(r.Placement[0].Origins))
	}
}

// TestZoo checks the models in the folders that KILN_ZOO lists, which are relative to the repository.
func TestZoo(t *testing.T) {
	folders := strings.Fields(os.Getenv("KILN_ZOO"))
	if len(folders) == 0 {
		t.Skip("needs the models of `make zoo`")
	}
	t.Chdir("..")
	for _, folder := range folders {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			path := filepath.Join(folder, "model.onnx")
			if _, err := engine.Load(path, engine.Config{Verify: true, NoPlan: true}); err != nil {
				t.Fatal(err)
			}
			r := ops.Must(Load(path, nil))
			checkProvenance(t, r)
			checkMemory(t, r)
			for _, fate := range r.Provenance { // an export does not hold these for nothing
				if slices.Contains([]string{"Softmax", "Conv"}, fate.Op) && fate.Removed != "" && !strings.HasPrefix(fate.RemovedBy, "constant-folding") {
					t.Errorf("got %+v", fate)
				}
			}
		})
	}
}
