package inspect

import (
	"context"
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func TestANameCannotEndTheDataOrAddATag(t *testing.T) {
	r, _ := load(t, hostileModel(), Sizing{})
	r.Title = hostile
	page := written(r.WriteHTML)
	if strings.Count(page, "</script") != 2 || strings.Contains(page, "<img") || strings.Contains(page, "<!--") {
		t.Errorf("got %s", page)
	}
}

// browse opens a report's page in Chromium, and runs a scenario of testdata/scenarios.js on it.
func browse(t *testing.T, r *Report, scenario string) {
	t.Helper()
	browseIn(t, "1280,800", r, scenario)
}

func browseIn(t *testing.T, window string, r *Report, scenario string) {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	if err != nil || testing.Short() {
		t.Skip("needs chromium on the PATH, and no -short")
	}
	folder := t.TempDir()
	path := filepath.Join(folder, "page.html")
	script := fmt.Sprintf("<script>%s\nplay(%s);</script>", ops.Must(os.ReadFile("testdata/scenarios.js")), scenario)
	ops.Must0(os.WriteFile(path, []byte(written(r.WriteHTML)+script), 0o600))
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--window-size=" + window, "--user-data-dir=" + filepath.Join(folder, "profile"),
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root without it
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	dom, err := exec.CommandContext(ctx, chromium, append(args, "--dump-dom", path)...).Output()
	verdict := regexp.MustCompile(`<html lang="en" data-verdict="([^"]*)"`).FindSubmatch(dom)
	if verdict == nil {
		t.Fatalf("the scenario did not end: %v", err)
	}
	if string(verdict[1]) != "passed" {
		t.Error(html.UnescapeString(string(verdict[1])))
	}
}

func TestPageOfTheDemoModel(t *testing.T) {
	inputs := map[string]tensor.Value{"pixels": sample.New(1).Tensor(tensor.Float32, 64, 1, 8, 8)}
	r, model := load(t, digits(), Sizing{Values: inputs})
	ops.Must0(r.profile(t.Context(), model, inputs, 3))
	browse(t, r, "demo")
}

func TestControlsInWideAndNarrowWindows(t *testing.T) {
	r, _ := load(t, digits(), Sizing{})
	for _, window := range []string{"1280,600", "820,700", "500,800"} {
		t.Run(window, func(t *testing.T) { browseIn(t, window, r, "controls") })
	}
}

func TestPageFoldsLayers(t *testing.T) {
	r, _ := load(t, transformer(12), Sizing{})
	browse(t, r, "layers")
}

func TestPageFramesSubgraphs(t *testing.T) {
	r, model := load(t, withSubgraphs(), Sizing{})
	ops.Must0(r.profile(t.Context(), model, subgraphInputs(), 3))
	browse(t, r, "subgraphs")
}

func TestPageOfAnInvalidModel(t *testing.T) {
	model := digits()
	for n := range model.Graph.AllNodes() {
		if n.Name == "conv2" {
			n.SetInput(1, graph.Constant("narrow", sample.New(1).Tensor(tensor.Float32, 32, 5, 3, 3)))
		}
	}
	r, _, _ := Compile(model, Sizing{})
	wantInOrder(t, written(r.WriteText), "This model does not load", "conv2", "Inputs")
	browse(t, r, "invalid")
}

func TestPageWithHostileNames(t *testing.T) {
	r, _ := load(t, hostileModel(), Sizing{})
	r.Title = hostile
	browse(t, r, "hostile")
}

func TestPageOfAModelThatDoesNotLoad(t *testing.T) {
	model := digits()
	model.Graph.Nodes[1].Op, model.Graph.Nodes[1].OpType = nil, "constructor"
	r, _, _ := Compile(model, Sizing{})
	wantInOrder(t, why(r, "conv1"), "Kiln does not have this operator")
	browse(t, r, "unsupported")
}

func TestPageOfADeepModel(t *testing.T) {
	r, _ := load(t, modelOf(func(b *ops.Builder) *graph.Value {
		x, mask := b.Input("x", tensor.Float32, 2, 4), b.Input("mask", tensor.Float32, 2, 4)
		w := b.Const(sample.New(1).Tensor(tensor.Float32, 4, 4))
		for layer := range 1000 {
			scores := b.Op("Add", nil, b.Op("MatMul", nil, b.Op("Identity", nil, x), w), mask)
			x = b.Op("Add", nil, x, b.Op("Relu", nil, named(fmt.Sprint("softmax", layer), b.Op("Softmax", nil, scores))))
		}
		return x
	}), Sizing{})
	browse(t, r, "deep")
}
