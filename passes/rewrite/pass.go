package rewrite

import (
	"fmt"
	"slices"
	"time"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
)

// Pass is one named transformation of a graph and its subgraphs.
type Pass struct {
	Name    string
	Summary string
	// Required passes bring nodes into the only form that a device's kernels take,
	// so they run even when optimisation is off.
	Required bool
	Run      func(e *Editor) error
}

// Options choose which passes run, and how far.
type Options struct {
	Skip         []string // names of passes
	RequiredOnly bool
	Verify       bool // check the graph's structure, types and provenance after each pass
	StopAfter    int  // stop after this many patches, even in a required pass; 0 for all, negative for none
	// Admit, if not nil, says why a new node may not enter the graph. Its patch is then refused.
	Admit func(*graph.Node) error

	Watcher Watcher // may be nil
}

// Run applies passes in order. The graph arrives sorted and inferred, and leaves so.
// The record covers what was done even if there is an error.
func Run(g *graph.Graph, passes []Pass, opts Options) (*Record, error) {
	record := &Record{}
	e := &Editor{Graph: g, limit: opts.StopAfter, admit: opts.Admit, watcher: opts.Watcher}
	wellTyped := opts.Verify && ops.InferGraph(g) == nil
	if opts.Verify {
		e.ledger = newLedger(g)
	}
	nodes := countNodes(g)
	for _, pass := range passes {
		if slices.Contains(opts.Skip, pass.Name) || opts.RequiredOnly && !pass.Required {
			continue
		}
		start := time.Now()
		e.log = &PassRecord{Name: pass.Name, Summary: pass.Summary, NodesBefore: nodes}
		err := e.run(pass)
		if err == nil && wellTyped {
			err = e.typeError
		}
		if err == nil && opts.Verify {
			err = g.Verify()
		}
		if err == nil && opts.Verify {
			err = e.ledger.check(g)
		}
		if len(e.log.Rewrites) > 0 {
			nodes = countNodes(g)
		}
		e.log.NodesAfter, e.log.Duration = nodes, time.Since(start)
		record.Passes = append(record.Passes, *e.log)
		if err != nil {
			return record, fmt.Errorf("pass %s: %w", pass.Name, err)
		}
		if e.watcher != nil {
			e.watcher.Finished(g, e.log)
		}
	}
	return record, nil
}

func (e *Editor) run(pass Pass) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = ops.Recovered(cause)
		}
	}()
	if err := pass.Run(e); err != nil {
		return err
	}
	return e.Settle()
}

func countNodes(g *graph.Graph) int {
	count := 0
	for range g.AllNodes() {
		count++
	}
	return count
}
