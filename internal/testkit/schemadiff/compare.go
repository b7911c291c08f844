package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// schema is one version of an operator.
type schema struct {
	Domain, Name    string
	Since           int
	Deprecated      bool
	Inputs, Outputs ops.Range
	Attributes      map[string]attribute
}

type attribute struct {
	Type    string
	Default any // a float64, a string or nil
}

// specimens has a value of each type of attribute, as the reader of files gives it.
var specimens = map[string]any{
	"INT": int64(1), "FLOAT": float32(1), "STRING": "", "INTS": []int64{1}, "FLOATS": []float32{1}, "STRINGS": []string{""},
	"TENSOR": tensor.Scalar[float32](1), "SPARSE_TENSOR": tensor.Scalar[float32](1), "GRAPH": &graph.Graph{}, "TYPE_PROTO": graph.Type{},
}

type operator struct{ domain, name string }

func (o operator) String() string { return (&graph.Node{Domain: o.domain, OpType: o.name}).Kind() }

// differences returns a line for each, with the opsets at which it holds. It looks only at the
// domains that have schemas.
func differences(schemas []schema, defs []ops.Def) (lines []string) {
	theirs, ours, newest := map[operator][]schema{}, map[operator][]ops.Def{}, map[string]int{}
	for _, s := range schemas {
		theirs[operator{s.Domain, s.Name}] = append(theirs[operator{s.Domain, s.Name}], s)
		newest[s.Domain] = max(newest[s.Domain], s.Since)
	}
	for _, def := range defs {
		if o := (operator{def.Domain, def.Name}); newest[def.Domain] > 0 {
			ours[o] = append(ours[o], def)
		}
	}
	for o := range ours {
		if theirs[o] == nil {
			theirs[o] = []schema{} // so that it is visited
		}
	}
	for o, versions := range theirs {
		opsets := map[string][]int{} // by difference
		for opset := 1; opset <= newest[o.domain]; opset++ {
			s, def := inForce(versions, opset, func(s schema) int { return s.Since }), inForce(ours[o], opset, func(d ops.Def) int { return d.Since })
			for _, difference := range compare(s, def, opset) {
				opsets[difference] = append(opsets[difference], opset)
			}
		}
		for difference, at := range opsets {
			lines = append(lines, fmt.Sprintf("%s, %s: %s", o, span(at, newest[o.domain]), difference))
		}
	}
	slices.Sort(lines)
	return lines
}

// inForce returns the latest version that is no later than an opset, or nil.
func inForce[V any](versions []V, opset int, since func(V) int) (latest *V) {
	for i, v := range versions {
		if since(v) <= opset && (latest == nil || since(v) > since(*latest)) {
			latest = &versions[i]
		}
	}
	return latest
}

// span leaves a range that reaches the newest opset open, so that its text outlasts that opset.
func span(opsets []int, newest int) string {
	switch first, last := opsets[0], opsets[len(opsets)-1]; {
	case len(opsets) != last-first+1:
		return fmt.Sprint("opsets ", opsets)
	case last == newest:
		return fmt.Sprintf("from opset %d", first)
	case first == last:
		return fmt.Sprintf("opset %d", first)
	default:
		return fmt.Sprintf("opsets %d to %d", first, last)
	}
}

func compare(s *schema, def *ops.Def, opset int) (found []string) {
	switch {
	case s == nil && def == nil, s != nil && s.Deprecated: // which a model may not use
		return nil
	case def == nil:
		return []string{"Kiln lacks it"}
	case s == nil:
		return []string{"only Kiln has it"}
	}
	if known, bounded := ops.NewestOpsets[s.Domain]; bounded && s.Since > known {
		found = append(found, fmt.Sprintf("it changed at opset %d, which Kiln does not know: read its text", s.Since))
	}
	for what, counts := range map[string][2]ops.Range{
		"inputs": {def.Inputs, s.Inputs}, "outputs": {cmp.Or(def.Outputs, ops.Range{Min: 1, Max: 1}), s.Outputs},
	} {
		if counts[0] != counts[1] {
			found = append(found, fmt.Sprintf("Kiln takes %s %s, ONNX %s", count(counts[0]), what, count(counts[1])))
		}
	}
	return append(found, compareAttributes(s, def, opset)...)
}

func count(r ops.Range) string {
	switch r.Max {
	case ops.Variadic:
		return fmt.Sprintf("%d or more", r.Min)
	case r.Min:
		return fmt.Sprint(r.Min)
	default:
		return fmt.Sprintf("%d to %d", r.Min, r.Max)
	}
}

// compareAttributes builds the operator from each attribute alone and from all together, since one
// may decide whether another is read.
func compareAttributes(s *schema, def *ops.Def, opset int) (found []string) {
	all, read := graph.Attrs{}, def.Reads(opset, nil)
	for name, a := range s.Attributes {
		all[name] = specimens[a.Type]
		if fallback, isRead := def.Reads(opset, graph.Attrs{name: all[name]})[name]; isRead {
			read[name] = cmp.Or(read[name], fallback)
		}
	}
	together := def.Reads(opset, all)
	maps.Copy(together, read)
	for name := range together {
		if _, exists := s.Attributes[name]; !exists {
			found = append(found, "only Kiln has attribute "+name)
		}
	}
	for name, a := range s.Attributes {
		switch fallback, isRead := together[name]; {
		case !isRead:
			found = append(found, "Kiln lacks attribute "+name)
		case fallback == nil: // it is ignored
		case fmt.Sprintf("%T", fallback) != fmt.Sprintf("%T", all[name]):
			found = append(found, fmt.Sprintf("Kiln reads %s as %T, but it is %s", name, fallback, a.Type))
		case a.Default != nil && widened(fallback) != a.Default:
			found = append(found, fmt.Sprintf("%s defaults to %#v in Kiln, and %#v in ONNX", name, widened(fallback), a.Default))
		}
	}
	return found
}

// widened returns a default as JSON has it.
func widened(value any) any {
	switch number := value.(type) {
	case int64:
		return float64(number)
	case float32:
		return float64(number)
	default:
		return value
	}
}
