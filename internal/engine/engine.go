// Package engine takes a model from its file to a plan, and checks what callers hand to a run.
// Package kiln is its public face; package inspect also stops it part of the way.
package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/kiln/kiln/cpu"
	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/internal/host/hostmem"
	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/internal/host/pool"
	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/all" // every operator
	"github.com/kiln/kiln/passes"
	"github.com/kiln/kiln/passes/rewrite"
)

// Config holds the options of a load.
type Config struct {
	Device     device.Device // nil for the CPU
	Options    device.Options
	Seed       *uint64 // nil draws one
	Budget     *int    // bytes; nil for no limit
	NoOptimize bool
	Skip       []string       // passes to leave out
	Passes     []rewrite.Pass // the user's
	Custom     []ops.Def
	Limits     limit.Limits
	Verify     bool // check the graph after every pass
	StopAfter  int  // see rewrite.Options
	NoPlan     bool // stop after the passes: the Engine has only its Model, with all weights, and its Record

	Watcher rewrite.Watcher // follows the passes; may be nil
}

// Setting changes a Config. A public option embeds one, and so shows nothing of it.
type Setting func(*Config)

func (s Setting) apply(cfg *Config) {
	if s != nil {
		s(cfg)
	}
}

// Configure returns the Config that public options describe.
func Configure[Option interface{ apply(*Config) }](options []Option) Config {
	var cfg Config
	for _, option := range options {
		option.apply(&cfg)
	}
	return cfg
}

// Engine is a loaded model.
type Engine struct {
	// Model has the graph as it runs, after the passes, and without its large constants.
	Model  *graph.Model
	Record *rewrite.Record
	Plan   *exec.Plan

	device   string
	seed     uint64
	runs     atomic.Uint64
	budgeted atomic.Bool // until the first Close
	inputs   map[string]int
	outputs  map[string]int
	frames   sync.Pool
}

// commons is the memory of the process, for the models that have no budget of their own.
var commons = sync.OnceValue(func() *exec.Commons { return exec.NewCommons(limit.Machine()) })

// UnsupportedError lists all the operators of a model that Kiln does not have.
type UnsupportedError struct {
	Operators []string
}

func (e *UnsupportedError) Error() string {
	return "unsupported operators: " + strings.Join(e.Operators, ", ")
}

// ReadFile reads a model, and its external data from the same folder. It takes the custom operators,
// the threads and the limits from cfg.
func ReadFile(path string, cfg Config) (*graph.Model, error) {
	options, err := cfg.ReadOptions(nil)
	if err != nil {
		return nil, err
	}
	return onnx.ReadFile(path, options)
}

// Read decodes a model. files holds its external data, and may be nil.
func Read(data []byte, files fs.FS, cfg Config) (*graph.Model, error) {
	options, err := cfg.ReadOptions(files)
	if err != nil {
		return nil, err
	}
	return onnx.Read(data, options)
}

// ReadOptions returns the part of cfg that concerns reading a model whose folder is files.
func (cfg Config) ReadOptions(files fs.FS) (onnx.Options, error) {
	limits := cfg.Limits
	return onnx.Options{Files: files, Custom: cfg.Custom, Threads: pool.Threads(cfg.Options.Threads), Limits: &limits}, limits.Validate()
}

// InFile adds a file's name to an error, which may be nil.
func InFile(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", path, err)
}

// Load reads and prepares the model in a file.
func Load(path string, cfg Config) (*Engine, error) {
	model, err := Open(path, cfg)
	if err != nil {
		return nil, err
	}
	e, err := Prepare(model, cfg)
	return e, InFile(path, err)
}

// Open is ReadFile for a model that will be prepared, and whose weights nobody writes to. Each large
// weight is then read only as it is packed, so that the file is never in memory beside its packed form.
func Open(path string, cfg Config) (*graph.Model, error) {
	options, err := cfg.ReadOptions(nil)
	if err != nil {
		return nil, err
	}
	onCPU := cfg.Device == nil || cfg.Device.Name() == "cpu"
	options.Defer = onCPU && !cfg.NoPlan && len(cfg.Passes)+len(cfg.Custom) == 0 // those keep weights, or may change them
	return onnx.ReadFile(path, options)
}

// Compile is Prepare for a model that a program may have edited.
func Compile(model *graph.Model, cfg Config) (*Engine, error) {
	if err := cfg.Limits.Validate(); err != nil {
		return nil, err
	}
	if err := ops.Reconcile(model, cfg.Custom); err != nil {
		return nil, err
	}
	model.Graph.Limits = &cfg.Limits
	for n := range model.Graph.AllNodes() {
		for _, sub := range n.Subgraphs() {
			sub.Limits = &cfg.Limits
		}
	}
	return Prepare(model, cfg)
}

// Prepare infers, optimises and plans a model. It takes the model over, and changes its graph.
func Prepare(model *graph.Model, cfg Config) (*Engine, error) {
	e, err := prepare(model, cfg)
	if detach := model.Detach; detach != nil {
		model.Detach = nil
		if unread := detach(); unread != nil && err == nil {
			return nil, errors.Join(unread, e.Close())
		} else if unread != nil {
			return nil, unread
		}
	}
	return e, err
}

func prepare(model *graph.Model, cfg Config) (*Engine, error) {
	g := model.Graph
	if g.Spent {
		return nil, graph.ErrSpent
	}
	if missing := onnx.Unsupported(g); len(missing) > 0 {
		return nil, &UnsupportedError{missing}
	}
	hideReplacements(g)
	if err := ops.InferGraph(g); err != nil {
		return nil, err
	}
	host, remote, err := open(cfg)
	if err != nil {
		return nil, err
	}
	primary := host
	if remote.Session != nil {
		primary = remote
	}
	e := &Engine{Model: model, device: primary.Name, seed: rand.Uint64()}
	if cfg.Seed != nil {
		e.seed = *cfg.Seed
	}
	g.Spent, model.Notes = !cfg.NoPlan, nil
	pipeline, err := passes.Pipeline(primary.Session.Passes(), cfg.Passes)
	if err == nil {
		err = CheckPassNames(cfg.Skip, pipeline)
	}
	if err == nil {
		e.Record, err = rewrite.Run(g, pipeline,
			rewrite.Options{Skip: cfg.Skip, RequiredOnly: cfg.NoOptimize, Verify: cfg.Verify, StopAfter: cfg.StopAfter, Watcher: cfg.Watcher})
	}
	if err != nil {
		closeAll(host, remote)
		return nil, err
	}
	if cfg.NoPlan {
		e.notePromises()
		e.indexNames()
		closeAll(host, remote)
		return e, nil
	}
	host.Session = releaseAsCompiled(host.Session, g)
	if e.Plan, err = exec.New(g, host, remote); err != nil {
		return nil, err
	}
	if cfg.Budget != nil {
		if err := e.Plan.SetBudget(*cfg.Budget); err != nil {
			return nil, errors.Join(err, e.Close())
		}
		e.budgeted.Store(true)
	} else if remote.Session == nil && len(cfg.Custom) == 0 {
		// A device's memory is not the process's. An operator may run another model, and so wait for itself.
		e.Plan.Join(commons())
	}
	releaseWeights(g)
	e.notePromises()
	e.indexNames()
	return e, nil
}

// PassNames returns each name of a pipeline once, in order.
func PassNames(pipeline []rewrite.Pass) (names []string) {
	for _, pass := range pipeline {
		if !slices.Contains(names, pass.Name) {
			names = append(names, pass.Name)
		}
	}
	return names
}

// CheckPassNames keeps a misspelt name from leaving its pass on in silence.
func CheckPassNames(names []string, pipeline []rewrite.Pass) error {
	known := PassNames(pipeline)
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("there is no pass %q to skip: the passes are %s", name, strings.Join(known, ", "))
		}
	}
	return nil
}

// open returns the CPU's session, and that of the chosen device if it is another.
func open(cfg Config) (host, remote exec.Target, err error) {
	if cfg.Options.Threads < 0 {
		return host, remote, fmt.Errorf("the number of threads is %d: give 1 or more, or 0 for all", cfg.Options.Threads)
	}
	if cfg.Device != nil {
		if remote, err = openTarget(cfg.Device, cfg.Options); err != nil {
			return host, remote, err
		}
		if _, ok := remote.Session.(device.RemoteSession); !ok {
			return remote, exec.Target{}, nil
		}
	}
	processor, err := cpu.New()
	if err == nil {
		host, err = openTarget(processor, cfg.Options)
	}
	if err != nil {
		closeAll(remote)
	}
	return host, remote, err
}

func openTarget(d device.Device, options device.Options) (exec.Target, error) {
	session, err := d.Open(options)
	if err != nil {
		return exec.Target{}, fmt.Errorf("opening %s: %w", d.Name(), err)
	}
	return exec.Target{Name: d.Name(), Session: session}, nil
}

// closeAll closes sessions after a failure, which is the error worth reporting.
func closeAll(targets ...exec.Target) {
	for _, target := range targets {
		if target.Session != nil {
			_ = target.Session.Close()
		}
	}
}

// Close waits for the runs in progress, and frees the model's memory.
func (e *Engine) Close() error {
	err := e.Plan.Close()
	if e.budgeted.Swap(false) {
		// The collector set its next goal while these weights were alive, so the heap would grow to
		// twice the old model and its successor together.
		hostmem.Collect(e.Plan.Weights())
	}
	return err
}
