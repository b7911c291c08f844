package suite

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/tensor"
)

// Model is what a case needs of a loaded model. It cannot be a kiln.Model, because the tests of
// package kiln read test folders.
type Model struct {
	Graph *graph.Graph
	Run   func(in, out map[string]tensor.Value) error
	Close func() error
}

// Run is [Case.Check] for an engine.
func (c Case) Run(ctx context.Context, load func(path string) (*engine.Engine, error), tol compare.Tolerance) error {
	return c.Check(func(path string) (Model, error) {
		e, err := load(path)
		if err != nil {
			return Model{}, err
		}
		run := func(in, out map[string]tensor.Value) error { return e.Run(ctx, in, out, engine.RunOptions{}) }
		return Model{e.Model.Graph, run, e.Close}, nil
	}, tol)
}

// Check loads the case's model once and checks all its data sets. It returns the first failure,
// which may be a panic: one bad case must not stop the others.
func (c Case) Check(load func(path string) (Model, error), tol compare.Tolerance) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("internal error: %v", cause)
		}
	}()
	dataSets, err := c.DataSets()
	if err != nil {
		return err
	}
	model, err := load(c.Model())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, model.Close()) }()
	for _, dataSet := range dataSets {
		if err := check(model, dataSet, tol); err != nil {
			return fmt.Errorf("%s: %w", filepath.Base(dataSet), err)
		}
	}
	return nil
}

func check(model Model, dataSet string, tol compare.Tolerance) error {
	in, err := ReadInputs(dataSet, model.Graph.Inputs)
	if err != nil {
		return err
	}
	want, err := readOutputs(dataSet, model.Graph.Outputs)
	if err != nil {
		return err
	}
	if len(want) == 0 {
		return errors.New("there is no output_0.pb to compare with")
	}
	got := map[string]tensor.Value{}
	if err := model.Run(in, got); err != nil {
		return err
	}
	for _, out := range model.Graph.Outputs {
		if want[out.Name] == nil {
			continue
		}
		if err := compare.Values(got[out.Name], want[out.Name], tol); err != nil {
			return fmt.Errorf("output %q: %w", out.Name, err)
		}
	}
	return nil
}
