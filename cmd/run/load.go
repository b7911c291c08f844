package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/exec"
	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/onnx"
	"github.com/kiln/kiln/internal/ops"
	_ "github.com/kiln/kiln/internal/ops/all" // the operators
	"github.com/kiln/kiln/internal/passes"
	"github.com/kiln/kiln/internal/rewrite"
	"github.com/kiln/kiln/internal/suite"
	"github.com/kiln/kiln/tensor"
)

// loadFlags are the flags of every command that loads a model.
type loadFlags struct {
	device     deviceFlag
	threads    int
	precision  device.Precision
	seed       *uint64
	noOptimize bool
	skip       []string
}

var precisions = map[string]device.Precision{"fp32": device.FP32, "tf32": device.TF32, "fp16": device.FP16}

func (f *loadFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Var(&f.device, "device", "where to run")
	flags.Var(atLeast(0, &f.threads), "threads", "CPU threads (default: one for each core)")
	flags.Var(parsed{"NAME", f.setPrecision}, "precision", "the least exact arithmetic allowed: fp32 (default), tf32 or fp16")
	flags.Var(parsed{"N", f.setSeed}, "seed", "the seed of random operators (default: a new one)")
	flags.BoolVar(&f.noOptimize, "no-optimize", false, "run the graph as the file has it")
	flags.StringSliceVar(&f.skip, "skip-pass", nil, "leave out the pass of this `NAME`; may be repeated")
}

func (f *loadFlags) setPrecision(name string) error {
	var known bool
	if f.precision, known = precisions[name]; !known {
		return errors.New("want fp32, tf32 or fp16")
	}
	return nil
}

func (f *loadFlags) setSeed(text string) error {
	seed, err := strconv.ParseUint(text, 10, 64)
	if f.seed = &seed; err != nil {
		return errors.New("want a whole number of at least 0")
	}
	return nil
}

func (f *loadFlags) forSuite(path string) (suite.Model, error) {
	m, err := f.open(path)
	if err != nil {
		return suite.Model{}, err
	}
	return suite.Model{Graph: m.graph, Run: m.Run, Close: m.Close}, nil
}

// readModel decodes a model without preparing it to run.
func readModel(path string) (*graph.Model, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	file, err := onnx.Read(data, onnx.Options{Files: os.DirFS(filepath.Dir(path))})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

func (f *loadFlags) open(path string) (*model, error) {
	file, err := readModel(path)
	if err != nil {
		return nil, err
	}
	return f.prepare(file)
}

// model is a loaded model.
type model struct {
	*exec.Plan
	graph  *graph.Graph
	record *rewrite.Record
	report exec.Report
	next   exec.RunOptions
}

func (f *loadFlags) prepare(file *graph.Model) (*model, error) {
	g := file.Graph
	if missing := onnx.Unsupported(g); missing != nil {
		return nil, fmt.Errorf("unsupported operators: %s", strings.Join(missing, ", "))
	}
	if err := ops.InferGraph(g); err != nil {
		return nil, err
	}
	host, err := f.device.open()
	if err != nil {
		return nil, err
	}
	session, err := host.Open(device.Options{Threads: f.threads, Precision: f.precision})
	if err != nil {
		return nil, err
	}
	m := &model{graph: g, next: exec.RunOptions{Seed: *cmp.Or(f.seed, new(rand.Uint64()))}}
	opts := rewrite.Options{Skip: f.skip, RequiredOnly: f.noOptimize}
	if m.record, err = rewrite.Run(g, append(passes.Portable(), session.Passes()...), opts); err != nil {
		return nil, err
	}
	if m.Plan, err = exec.New(g, exec.Target{Name: host.Name(), Session: session}, exec.Target{}); err != nil {
		return nil, err
	}
	m.report = m.Report()
	return m, nil
}

func (m *model) observe(ctx context.Context, in map[string]tensor.Value, observer exec.Observer) error {
	m.next.Observer = observer
	_, err := m.Run(ctx, in)
	return err
}

func (m *model) Run(ctx context.Context, given map[string]tensor.Value) (map[string]tensor.Value, error) {
	in, out := make([]tensor.Value, len(m.graph.Inputs)), make([]tensor.Value, len(m.graph.Outputs))
	for i, input := range m.graph.Inputs {
		if in[i] = given[input.Value.Name]; in[i] == nil {
			if in[i] = input.Default; input.Default == nil {
				return nil, fmt.Errorf("input %q is missing", input.Value.Name)
			}
		}
	}
	err := m.Plan.Run(ctx, in, out, m.next)
	m.next.Number++
	results := map[string]tensor.Value{}
	for i, output := range m.graph.Outputs {
		results[output.Name] = out[i]
	}
	return results, err
}
