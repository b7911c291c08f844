package text

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Name: "TfIdfVectorizer", Since: 9, Inputs: oneInput, Build: buildTfIdf})
}

// tfIdf counts the n-grams of a pool in each row of tokens. The pool is a trie whose root is node 0.
type tfIdf struct {
	ops.AnyRank
	words             map[string]int64 // numbers the pool's strings; nil if it holds integers
	children          map[edge]int
	columns           []int           // for each node: the output of the n-gram that ends there, or -1
	weights           map[int]float64 // by output; nil for all ones
	width             int
	shortest, longest int
	skips             int
	presence          bool // counts stop at 1
}

type edge struct {
	parent int
	token  int64
}

func buildTfIdf(a *ops.Attrs) graph.Op {
	a.Require("mode", "min_gram_length", "max_gram_length", "max_skip_count", "ngram_counts", "ngram_indexes")
	mode := a.Choice("mode", "TF", "IDF", "TFIDF")
	op := &tfIdf{
		children: map[edge]int{}, columns: []int{-1}, presence: mode == "IDF",
		shortest: a.Int("min_gram_length", 1), longest: a.Int("max_gram_length", 1), skips: a.Int("max_skip_count", 0),
	}
	pool, words := ops.Attr[[]int64](a, "pool_int64s", nil), ops.Attr[[]string](a, "pool_strings", nil)
	columns, weights := opkit.BoundedInts(a, "ngram_indexes", 0), a.Floats("weights")
	switch {
	case op.shortest < 1 || op.longest < op.shortest || op.skips < 0:
		a.Failf("n-grams of length %d to %d with %d skips are not possible", op.shortest, op.longest, op.skips)
	case (len(pool) == 0) == (len(words) == 0):
		a.Failf("it needs either pool_int64s or pool_strings")
	case len(weights) != 0 && len(weights) != len(columns):
		a.Failf("there are %d weights for %d n-grams", len(weights), len(columns))
	case len(words) > 0:
		op.words = make(map[string]int64, len(words))
		for i, word := range words {
			op.words[word] = int64(i + 1)
		}
		pool = op.number(words)
	}
	op.width = slices.Max(append(columns, -1)) + 1
	if err := op.addPool(pool, opkit.BoundedInts(a, "ngram_counts", 0), columns); err != nil {
		a.Failf("%w", err)
	}
	if mode != "TF" && len(weights) == len(columns) {
		op.weights = make(map[int]float64, len(columns))
		for i, column := range columns {
			op.weights[column] = weights[i]
		}
	}
	return op
}

// number gives a word that is not in the pool the number 0, which none in it has.
func (op *tfIdf) number(words []string) []int64 {
	tokens := make([]int64, len(words))
	for i, word := range words {
		tokens[i] = op.words[word]
	}
	return tokens
}

// addPool fills the trie. The n-grams of length i+1 begin at starts[i] in the pool.
func (op *tfIdf) addPool(pool []int64, starts, columns []int) error {
	starts = append(starts, len(pool))
	for i, start := range starts[:len(starts)-1] {
		if end := starts[i+1]; start < 0 || end < start || end > len(pool) || (end-start)%(i+1) != 0 {
			return fmt.Errorf("ngram_counts does not divide the pool into whole n-grams of length %d", i+1)
		}
		for gram := range slices.Chunk(pool[start:starts[i+1]], i+1) {
			if len(columns) == 0 {
				return errors.New("the pool has more n-grams than ngram_indexes")
			}
			node := 0
			for _, token := range gram {
				step := edge{node, token}
				if node = op.children[step]; node == 0 {
					node, op.columns = len(op.columns), append(op.columns, -1)
					op.children[step] = node
				}
			}
			op.columns[node], columns = columns[0], columns[1:]
		}
	}
	return nil
}

func (op *tfIdf) Infer(in []graph.Type) ([]graph.Type, error) {
	var c opkit.OperandCheck
	if op.words != nil {
		c.Keep(checkStrings(in...))
	} else {
		c.Integer("the input", in[0])
	}
	y := in[0].As(tensor.Float32)
	if y.Ranked {
		c.That(y.Rank() <= 2, "the input must have rank 1 or 2")
		y.Shape = append(slices.Clone(y.Shape[:max(y.Rank()-1, 0)]), graph.Known(op.width))
	}
	return c.Types(y)
}

func (op *tfIdf) Eval(_ *ops.Env, in, out []*tensor.Tensor) error {
	if out[0].Len() == 0 {
		return nil
	}
	var tokens []int64
	if op.words != nil {
		tokens = op.number(stringsOf(in[0]))
	} else {
		tokens = ops.Ints(in[0])
	}
	y := ops.Must(tensor.Data[float32](out[0]))
	length := len(tokens) / (len(y) / op.width)
	for row := range len(y) / op.width {
		op.count(y[row*op.width:], tokens[row*length:][:length])
	}
	for i, count := range y {
		if count == 0 {
			continue
		}
		if op.presence {
			y[i] = 1
		}
		if op.weights != nil {
			y[i] *= float32(op.weights[i%op.width])
		}
	}
	return nil
}

func (op *tfIdf) count(counts []float32, tokens []int64) {
	for skip := range min(op.skips, len(tokens)) + 1 {
		shortest := op.shortest
		if skip > 0 {
			shortest = max(shortest, 2) // a single token has no gaps, and is already counted
		}
		for start := range tokens {
			for node, n, i := 0, 1, start; n <= op.longest && i < len(tokens); n, i = n+1, i+skip+1 {
				if node = op.children[edge{node, tokens[i]}]; node == 0 {
					break
				}
				if column := op.columns[node]; column >= 0 && n >= shortest {
					counts[column]++
				}
			}
		}
	}
}
