package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/internal/device"
	"github.com/kiln/kiln/internal/exec"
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
	noOptimize bool
	skip       []string
}

func (f *loadFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Var(&f.device, "device", "where to run")
	flags.IntVar(&f.threads, "threads", 0, "CPU threads (default: one for each core)")
	flags.BoolVar(&f.noOptimize, "no-optimize", false, "run the graph as the file has it")
	flags.StringSliceVar(&f.skip, "skip-pass", nil, "leave out the pass of this `NAME`")
}

func (f *loadFlags) forSuite(path string) (none suite.Model, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return none, err
	}
	model, err := onnx.Read(data, onnx.Options{Files: os.DirFS(filepath.Dir(path))})
	if err != nil {
		return none, err
	}
	g := model.Graph
	if missing := onnx.Unsupported(g); missing != nil {
		return none, fmt.Errorf("unsupported operators: %s", strings.Join(missing, ", "))
	}
	if err := ops.InferGraph(g); err != nil {
		return none, err
	}
	host, err := f.device.open()
	if err != nil {
		return none, err
	}
	session, err := host.Open(device.Options{Threads: f.threads})
	if err != nil {
		return none, err
	}
	opts := rewrite.Options{Skip: f.skip, RequiredOnly: f.noOptimize}
	if _, err := rewrite.Run(g, append(passes.Portable(), session.Passes()...), opts); err != nil {
		return none, err
	}
	plan, err := exec.New(g, exec.Target{Name: host.Name(), Session: session}, exec.Target{})
	if err != nil {
		return none, err
	}
	var runs uint64
	run := func(ctx context.Context, given map[string]tensor.Value) (map[string]tensor.Value, error) {
		in, out := make([]tensor.Value, len(g.Inputs)), make([]tensor.Value, len(g.Outputs))
		for i, input := range g.Inputs {
			if in[i] = given[input.Value.Name]; in[i] == nil {
				if in[i] = input.Default; input.Default == nil {
					return nil, fmt.Errorf("input %q is missing", input.Value.Name)
				}
			}
		}
		runs++
		err := plan.Run(ctx, in, out, exec.RunOptions{Number: runs})
		results := map[string]tensor.Value{}
		for i, output := range g.Outputs {
			results[output.Name] = out[i]
		}
		return results, err
	}
	return suite.Model{Graph: g, Run: run, Close: plan.Close}, nil
}
