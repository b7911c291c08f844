package text

import (
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/opkit"
	"github.com/kiln/kiln/tensor"
)

func init() {
	ops.Register(ops.Def{Domain: "com.microsoft", Name: "Tokenizer", Since: 1, Inputs: oneInput, Build: buildTokenizer})
}

// tokenizer is how exports of scikit-learn's text vectorisers find words: as the matches of a
// pattern, or as what lies between separators.
type tokenizer struct {
	ops.AnyRank
	token      *regexp.Regexp
	separators []*regexp.Regexp
	shortest   int  // in characters
	mark       bool // each list is put between a start and an end of text
	padding    string
}

func buildTokenizer(a *ops.Attrs) graph.Op {
	a.Require("mark", "mincharnum", "pad_value")
	op := &tokenizer{shortest: a.Int("mincharnum", 1), mark: a.Bool("mark", false), padding: ops.Attr(a, "pad_value", "")}
	separators, token := ops.Attr[[]string](a, "separators", nil), ops.Attr(a, "tokenexp", "")
	switch {
	case op.shortest < 1:
		a.Failf("mincharnum is %d, want 1 or more", op.shortest)
	case (len(separators) == 0) == (token == ""):
		a.Failf("it needs either separators or tokenexp")
	case token != "":
		op.token = compileLongest(a, token)
	default:
		for _, separator := range separators { // an empty one parts every character
			op.separators = append(op.separators, compileLongest(a, separator))
		}
	}
	return op
}

func (*tokenizer) Infer(in []graph.Type) ([]graph.Type, error) {
	return []graph.Type{withTokens(in[0])}, checkStrings(in...)
}

func (op *tokenizer) tokens(s string) []string {
	tokens := []string{s}
	if op.token != nil {
		tokens = op.token.FindAllString(s, -1)
	}
	for _, separator := range op.separators {
		var finer []string
		for _, token := range tokens {
			finer = append(finer, separator.Split(token, -1)...)
		}
		tokens = finer
	}
	tokens = slices.DeleteFunc(tokens, op.isShort)
	if op.mark {
		return slices.Concat([]string{"\x02"}, tokens, []string{"\x03"})
	}
	return tokens
}

func (op *tokenizer) isShort(token string) bool { return utf8.RuneCountInString(token) < op.shortest }

func (op *tokenizer) Compute(env *ops.Env, in []tensor.Value) ([]tensor.Value, error) {
	if err := opkit.Validate(op, in); err != nil {
		return nil, err
	}
	x := in[0].(*tensor.Tensor)
	ops.Must0(env.Room(tokenBytes * ops.ValueBytes(x)))
	lists := make([][]string, x.Len())
	for i, s := range stringsOf(x) {
		lists[i] = op.tokens(s)
	}
	return []tensor.Value{padded(env, lists, x.Shape(), op.padding)}, nil
}
