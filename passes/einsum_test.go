package passes_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/sample"
	"github.com/kiln/kiln/internal/testkit/graphgen"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/passes/rewrite"
	"github.com/kiln/kiln/tensor"
)

// randomEinsum has diagonals, ellipses, empty axes, axes that broadcast, and dimensions that are known or not.
func randomEinsum(seed uint64) graphgen.Case {
	const letters = "abcde"
	s, b := sample.New(seed), ops.NewBuilder()
	dtype, sizes := sample.Pick(s, tensor.Float32, tensor.Float32, tensor.Float64, tensor.Int64), map[rune]int{'.': 2}
	for _, letter := range letters {
		sizes[letter] = sample.Pick(s, 1, 2, 2, 3, 3, 4, 4, 5, 0)
	}
	var terms []string
	var operands []value
	var data []tensor.Value
	for i := range s.Between(1, 3) {
		term := sample.Pick(s, "", "", "", ".")
		for range s.Between(0, 4) {
			term += string(letters[s.IntN(len(letters))])
		}
		var shape, declared []int
		for _, letter := range term {
			size, once := sizes[letter], strings.Count(term, string(letter)) == 1
			if once && s.Chance(8) {
				size = 1
			}
			if shape, declared = append(shape, size), append(declared, size); once && s.Chance(2) {
				declared[len(declared)-1] = -1
			}
		}
		if x := s.Uniform(dtype, -3, 3, shape...); i > 0 && s.Chance(3) {
			operands = append(operands, b.Const(x))
		} else {
			operands, data = append(operands, b.Input(string(letters[i]), dtype, declared...)), append(data, x)
		}
		terms = append(terms, term)
	}
	equation := strings.Join(terms, ",")
	if !s.Chance(5) {
		result := "."
		for _, at := range s.Perm(len(letters)) {
			if strings.Contains(equation, letters[at:at+1]) && !s.Chance(3) {
				result += letters[at : at+1]
			}
		}
		equation += "->" + result
	}
	y := b.Op("Einsum", graph.Attrs{"equation": strings.ReplaceAll(equation, ".", "...")}, operands...)
	return graphgen.Case{Graph: ops.Must(b.Finish(y)), Inputs: [][]tensor.Value{data}}
}

func TestEinsumBecomesProducts(t *testing.T) {
	for seed := range uint64(600) {
		c := randomEinsum(seed)
		text := c.Graph.String()
		_, err := checkCase(c, allPasses(), rewrite.Options{Verify: true}, graphgen.Tolerance)
		if left := slices.ContainsFunc(c.Graph.Nodes, func(n *graph.Node) bool { return n.OpType == "Einsum" }); err != nil || left {
			t.Fatalf("seed %d: %v\n%s\nbecame %s", seed, err, text, c.Graph)
		}
	}
}
