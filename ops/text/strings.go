// Package text has the operators on strings and tokens.
// None of its names is promised.
package text

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

var oneInput = ops.Range{Min: 1, Max: 1}

func init() {
	ops.Register(
		ops.Def{Name: "StringNormalizer", Since: 10, Inputs: oneInput, Build: buildNormalizer},
		ops.Def{Name: "StringConcat", Since: 20, Inputs: ops.Range{Min: 2, Max: 2}, Build: func(*ops.Attrs) graph.Op { return concat{} }},
		ops.Def{Name: "StringSplit", Since: 20, Inputs: oneInput, Outputs: ops.Range{Min: 1, Max: 2}, Build: func(a *ops.Attrs) graph.Op {
			return &split{delimiter: ops.Attr(a, "delimiter", ""), limit: min(a.Int("maxsplit", -1), math.MaxInt-1)}
		}},
		ops.Def{Name: "RegexFullMatch", Since: 20, Inputs: oneInput, Build: func(a *ops.Attrs) graph.Op {
			return &fullMatch{pattern: compileLongest(a, ops.Attr(a, "pattern", ""))}
		}},
	)
}

// compileLongest compiles a pattern that prefers the longest of its leftmost matches.
func compileLongest(a *ops.Attrs, pattern string) *regexp.Regexp {
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		a.Failf("%w", err)
		return nil
	}
	compiled.Longest()
	return compiled
}

func checkStrings(in ...graph.Type) error {
	for _, t := range in {
		if t.Kind != graph.TensorKind || t.DType != tensor.String {
			return fmt.Errorf("needs a tensor of strings, got %s", t)
		}
	}
	return nil
}

func stringsOf(v tensor.Value) []string { return ops.Must(tensor.Data[string](v)) }

// normalizer drops stop words and changes the case of the rest.
type normalizer struct {
	stopWords    map[string]bool
	fold, change func(string) string // before the look-up, and for the result
}

func buildNormalizer(a *ops.Attrs) graph.Op {
	var special unicode.SpecialCase
	if dottedI.MatchString(ops.Attr(a, "locale", "")) {
		special = unicode.TurkishCase
	}
	cases := map[string]func(string) string{
		"NONE":  func(s string) string { return s },
		"LOWER": func(s string) string { return strings.ToLowerSpecial(special, s) },
		"UPPER": func(s string) string { return strings.ToUpperSpecial(special, s) },
	}
	op := &normalizer{stopWords: map[string]bool{}, fold: cases["LOWER"], change: cases[a.Choice("case_change_action", "NONE", "LOWER", "UPPER")]}
	if a.Bool("is_case_sensitive", false) {
		op.fold = cases["NONE"]
	}
	for _, word := range ops.Attr[[]string](a, "stopwords", nil) {
		op.stopWords[op.fold(word)] = true
	}
	return op
}

// dottedI matches the locales whose letters change case in their own way: Turkish and Azerbaijani.
var dottedI = regexp.MustCompile(`^(tr|az)($|[-_.])`)

func (*normalizer) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	c.Keep(checkStrings(in...))
	shape := graph.Shape{graph.Unknown()}
	if in[0].Rank() != 1 {
		shape = graph.Shape{graph.Known(1), graph.Unknown()}
		c.That(!in[0].Shape.Differs(shape), "the input must have shape [C] or [1,C]")
	}
	return c.Types(graph.TensorOf(tensor.String, shape))
}

func (op *normalizer) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	ops.Must0(env.Room(2 * ops.ValueBytes(in[0])))
	if err := opkit.Validate(op, in); err != nil {
		return nil, err
	}
	var kept []string
	for _, s := range stringsOf(in[0]) {
		if len(op.stopWords) == 0 || !op.stopWords[op.fold(s)] {
			kept = append(kept, op.change(s))
		}
	}
	if kept == nil {
		kept = []string{""}
	}
	shape := in[0].(*tensor.Tensor).Shape()
	shape[len(shape)-1] = len(kept)
	return []tensor.Value{ops.Must(tensor.FromSlice(kept, shape...))}, nil
}

type concat struct{}

func (concat) Infer(in []graph.Type) ([]graph.Type, error) {
	shape, err := graph.Broadcast(in[0].Shape, in[1].Shape)
	return []graph.Type{graph.TensorOf(tensor.String, shape)}, cmp.Or(checkStrings(in...), err)
}

func (concat) Eval(env *ops.Env, in, out []*tensor.Tensor) error {
	shape, joined := out[0].Shape(), stringsOf(out[0])
	tails := stringsOf(ops.BroadcastTo(in[1], shape))
	heads, bytes := stringsOf(ops.BroadcastTo(in[0], shape)), 0.0
	for i, head := range heads {
		bytes += float64(len(head) + len(tails[i]))
	}
	if err := env.Room(bytes); err != nil {
		return err
	}
	for i, head := range heads {
		joined[i] = head + tails[i]
	}
	return nil
}

// split cuts at a delimiter, or without one at runs of white space.
type split struct {
	ops.AnyRank
	delimiter string
	limit     int // the most cuts; negative for any number
}

// withTokens returns the type of a tensor that has a list of strings for each element of x.
func withTokens(x graph.Type) graph.Type {
	if x = x.Bare(); x.Ranked {
		x.Shape = append(slices.Clone(x.Shape), graph.Unknown())
	}
	return x
}

// tokenBytes is the memory of a token, of which each byte of a text may be one.
const tokenBytes = 16

// padded returns lists of strings as a tensor with one more axis, as long as the longest.
func padded(env *ops.Env, lists [][]string, shape []int, padding string) *tensor.Tensor {
	width := 0
	for _, list := range lists {
		width = max(width, len(list))
	}
	env.Need(16, len(lists), width)
	all := slices.Repeat([]string{padding}, len(lists)*width)
	for i, list := range lists {
		copy(all[i*width:], list)
	}
	return ops.Must(tensor.FromSlice(all, append(shape, width)...))
}

func (*split) Infer(in []graph.Type) ([]graph.Type, error) {
	return []graph.Type{withTokens(in[0]), in[0].As(tensor.Int64)}, checkStrings(in...)
}

func (op *split) cut(s string) []string {
	if op.delimiter != "" && s != "" {
		return strings.SplitN(s, op.delimiter, cmp.Or(op.limit+1, -1))
	}
	var parts []string
	for s = strings.TrimSpace(s); s != ""; {
		end := strings.IndexFunc(s, unicode.IsSpace)
		if end < 0 || len(parts) == op.limit {
			end = len(s)
		}
		parts, s = append(parts, s[:end]), strings.TrimSpace(s[end:])
	}
	return parts
}

func (op *split) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	if err := opkit.Validate(op, in); err != nil {
		return nil, err
	}
	x := in[0].(*tensor.Tensor)
	ops.Must0(env.Room(tokenBytes * ops.ValueBytes(x)))
	parts, counts := make([][]string, x.Len()), make([]int64, x.Len())
	for i, s := range stringsOf(x) {
		parts[i] = op.cut(s)
		counts[i] = int64(len(parts[i]))
	}
	return []tensor.Value{padded(env, parts, x.Shape(), ""), ops.Must(tensor.FromSlice(counts, x.Shape()...))}, nil
}

type fullMatch struct {
	ops.AnyRank
	pattern *regexp.Regexp
}

func (*fullMatch) Infer(in []graph.Type) ([]graph.Type, error) {
	return []graph.Type{in[0].As(tensor.Bool)}, checkStrings(in...)
}

func (op *fullMatch) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	matches := ops.Must(tensor.Data[bool](out[0]))
	for i, s := range stringsOf(in[0]) {
		matches[i] = slices.Equal(op.pattern.FindStringIndex(s), []int{0, len(s)})
	}
	return nil
}
