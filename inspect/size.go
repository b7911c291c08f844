package inspect

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/kiln/kiln/exec"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/tensor"
)

// Parameters counts a graph's constants and input defaults, apart from strings, and the booleans
// and int64 that are masks, indices and shapes.
type Parameters struct {
	Count int64 `json:"parameters"` // of elements
	Bytes int64 `json:"parameter_bytes"`
}

func countParameters(g *graph.Graph) (p Parameters) {
	seen := map[*tensor.Tensor]bool{nil: true}
	add := func(t *tensor.Tensor) {
		if !seen[t] && !slices.Contains([]tensor.DType{tensor.String, tensor.Bool, tensor.Int64}, t.DType()) {
			seen[t] = true
			p.Count += int64(t.Len())
			p.Bytes += int64(t.Len()) * int64(t.DType().Size())
		}
	}
	stored := func(v *graph.Value) {
		if v != nil && (v.Producer == nil || v.Producer.Kind() == "Constant") {
			add(v.Const())
		}
	}
	graphs := []*graph.Graph{g}
	for n := range g.AllNodes() {
		graphs = append(graphs, n.Subgraphs()...)
		for _, v := range n.Inputs {
			stored(v)
		}
	}
	for _, g := range graphs {
		for _, in := range g.Inputs {
			add(in.Default)
		}
		for _, out := range g.Outputs {
			stored(out.Value)
		}
	}
	return p
}

// Cost is what one run takes, for inputs of some shapes.
type Cost struct {
	FLOPs      float64 `json:"flops"`       // floating-point operations
	ArenaBytes int     `json:"arena_bytes"` // working memory, on all devices together
	// Incomplete says why the two are only lower bounds, if they are.
	Incomplete string `json:"incomplete,omitempty"`
}

// costOf adds the arenas of the devices. The segments of one device take turns in its arena.
func costOf(layouts []exec.Layout, incomplete error) (c Cost) {
	arenas := map[string]int{}
	for _, layout := range layouts {
		arenas[layout.Device] = max(arenas[layout.Device], layout.Arena)
		for _, step := range layout.Steps {
			c.FLOPs += step.Operations
		}
	}
	for _, size := range arenas {
		c.ArenaBytes += size
	}
	if incomplete != nil {
		c.Incomplete = incomplete.Error()
	}
	return c
}

// sizes is a Sizing applied to a graph.
type sizes struct {
	inputs  []graph.Type   // with their shapes known
	dims    map[string]int // of each dynamic dimension
	assumed []string
}

func (s Sizing) resolve(g *graph.Graph) (sizes, error) {
	found := sizes{dims: map[string]int{}, assumed: []string{}}
	chosen, spellings := map[string]bool{}, map[string]bool{}
	for _, in := range g.Inputs {
		t, random := in.Declared, slices.Contains(s.Random, in.Value.Name)
		t.Shape = slices.Clone(t.Shape)
		if value := s.Values[in.Value.Name]; value != nil {
			t = graph.TypeOf(value)
		} else if in.Default != nil {
			t = graph.TypeOf(in.Default)
		}
		for axis, d := range in.Declared.Shape[:min(t.Rank(), in.Declared.Rank())] {
			if _, fixed := d.Int(); fixed {
				continue
			}
			name := in.DimName(axis)
			asked, given := s.Dims[name]
			if !given {
				asked, given = s.Dims[d.String()] // "?" stands for all that have no name
			}
			size, known := t.Shape[axis].Int()
			if !known {
				if size = 1; given {
					size = asked
				}
				t.Shape[axis] = graph.Known(size)
			}
			found.dims[name], chosen[name] = size, chosen[name] || given || known && (!random || size != 1)
			spellings[name], spellings[d.String()] = true, true
		}
		found.inputs = append(found.inputs, t)
	}
	names := slices.Sorted(maps.Keys(found.dims))
	for _, name := range slices.Sorted(maps.Keys(s.Dims)) {
		if !spellings[name] {
			return sizes{}, fmt.Errorf("no input has a dimension %q: the dynamic ones are %q", name, names)
		}
		if s.Dims[name] < 0 {
			return sizes{}, fmt.Errorf("dimension %q is %d: give 0 or more", name, s.Dims[name])
		}
	}
	found.assumed = append(found.assumed, slices.DeleteFunc(names, func(name string) bool { return chosen[name] })...)
	return found, nil
}

// scaled writes a quantity with three or four digits, and the unit that suits it.
func scaled(x, step float64, units ...string) string {
	for ; x >= step && len(units) > 1; x /= step {
		units = units[1:]
	}
	digits := 3
	if x >= 999.5 {
		digits = 4
	}
	return joinWords(strconv.FormatFloat(x, 'g', digits, 64), units[0])
}

func amount(x float64) string { return scaled(x, 1000, "", "k", "M", "G", "T", "P") }

func byteSize[Int int | int64](n Int) string {
	return scaled(float64(n), 1024, "B", "KiB", "MiB", "GiB", "TiB")
}
