// Package devicetest holds any device to the reference kernels, on small seeded graphs that come in
// named families. It loads them through package engine, so a device's tests import it from an
// external test package.
package devicetest

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/compare"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// family adds nodes to an empty graph, and returns the outputs.
type family func(d *draw) []*graph.Value

// single is the family of a generator with one output.
func single(generate func(d *draw) *graph.Value) family {
	return func(d *draw) []*graph.Value { return []*graph.Value{generate(d)} }
}

var families = map[string]family{
	"functions": floatFunction,
	"types":     typedFunction,
	"casts":     single(cast),
	"programs":  program,

	"slice":     single(slice),
	"transpose": single(transpose),
	"expand":    single(expand),
	"split":     split,

	"matmul":                  single(matMul),
	"matmul-epilogue":         single(withEpilogue(matMul, lastAxis)),
	"gemm":                    single(gemm),
	"gemm-epilogue":           single(withEpilogue(gemm, lastAxis)),
	"conv":                    single(conv),
	"conv-square":             single(squareConv),
	"conv-epilogue":           single(withEpilogue(conv, channelAxis)),
	"conv-transpose":          single(convTranspose),
	"conv-transpose-epilogue": single(withEpilogue(convTranspose, channelAxis)),
	"pool":                    single(pool),
	"resize":                  single(resize),
	"attention":               single(attention),

	"softmax":         single(softmax),
	"softmax-certain": single(certainLogSoftmax),
	"layer-norm":      layerNorm,
	"instance-norm":   single(instanceNorm),
	"group-norm":      single(groupNorm),
	"batch-norm":      single(batchNorm),
	"reduce":          single(reduce),
	"argmax":          single(argMax),

	"gather":            single(gather),
	"gather-elements":   single(gatherElements),
	"gather-nd":         single(gatherND),
	"concat":            single(concat),
	"pad":               single(pad),
	"tile":              single(tile),
	"trilu":             single(trilu),
	"constant-of-shape": single(constantOfShape),
	"range":             single(sequence),

	"dropout":     dropout,
	"random-fill": single(randomFill),
	"bernoulli":   single(bernoulli),
	"multinomial": single(multinomial),
}

// Families returns the name of every family, sorted.
func Families() []string { return slices.Sorted(maps.Keys(families)) }

// Case is one graph with its inputs.
type Case struct {
	Family string
	Seed   uint64
	Float  tensor.DType
	// Inputs holds two data sets of the same shapes, each with a tensor for every input.
	Inputs [2][]tensor.Value

	family   family
	accuracy accuracy
}

// Generate returns a case of one of the [Families], whose floats are float32 or float16.
func Generate(family string, seed uint64, float tensor.DType) Case {
	if families[family] == nil {
		panic(fmt.Sprintf("devicetest: no family %q among %q", family, Families()))
	}
	return generate(Case{Family: family, Seed: seed, Float: float, family: families[family]})
}

func generate(c Case) Case {
	d := c.draw()
	c.accuracy = d.accuracy
	for set := range c.Inputs {
		source := sample.New(d.Uint64())
		for _, fill := range d.inputs {
			c.Inputs[set] = append(c.Inputs[set], fill(source))
		}
	}
	return c
}

// Cases yields the cases that [Run] would run with these options.
func Cases(opts Options) iter.Seq[Case] {
	return func(yield func(Case) bool) {
		for _, family := range opts.families() {
			for seed := range uint64(cmp.Or(opts.Seeds, defaultSeeds)) {
				if !yield(Generate(family, opts.FirstSeed+seed, cmp.Or(opts.Float, tensor.Float32))) {
					return
				}
			}
		}
	}
}

// Model builds a new copy of the graph, for a caller that may change it.
func (c Case) Model() *graph.Model { return &graph.Model{Graph: c.draw().b.Graph} }

func (c Case) String() string { return fmt.Sprintf("%s, seed %d, %s", c.Family, c.Seed, c.Float) }

func (c Case) draw() *draw {
	d := &draw{Source: sample.New(c.Seed), b: ops.NewBuilder(), seed: c.Seed, float: c.Float}
	ops.Must(d.b.Finish(c.family(d)...))
	return d
}

// accuracy says how far a right answer may be from the reference kernel's.
type accuracy int

const (
	exact    accuracy = iota // data movement, and correctly rounded arithmetic
	rounded                  // a few approximate operations for each element
	relative                 // as rounded, and in float32 even for results near 0
	summed                   // long sums in any order, of terms that keep the result near 1
)

// Tolerance returns what float outputs may differ by, on a device opened at a precision.
func (c Case) Tolerance(precision device.Precision) compare.Tolerance {
	var limit float64
	switch half := c.Float.Bits() < 32; {
	case precision == device.FP16, c.accuracy == summed && (half || precision == device.TF32):
		limit = 1e-2
	case c.accuracy == summed:
		limit = 1e-4
	case c.accuracy == relative && !half:
		return compare.Tolerance{Relative: 1e-5}
	case c.accuracy != exact && half:
		limit = 2e-3
	case c.accuracy == rounded:
		limit = 1e-5
	}
	return compare.Tolerance{Relative: limit, Absolute: limit}
}
