package text

import (
	"math"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/testkit/optest"
	"github.com/kiln/kiln/tensor"
)

func words(values ...string) *tensor.Tensor { return optest.Of(values) }

func rows(n int, values ...string) *tensor.Tensor { return optest.Of(values, n, len(values)/n) }

func TestStrings(t *testing.T) {
	optest.Run(t, []optest.Case{
		{Op: "StringNormalizer", Attrs: graph.Attrs{"stopwords": []string{"ÜBER"}, "case_change_action": "UPPER"},
			In: optest.Values{rows(1, "Über", "élan")}, Want: optest.Values{rows(1, "ÉLAN")}},
		{Op: "StringNormalizer", Name: "Turkish", Attrs: graph.Attrs{"locale": "tr_TR.UTF-8", "case_change_action": "LOWER"},
			In: optest.Values{words("IİX")}, Want: optest.Values{words("ıix")}},
		{Op: "StringNormalizer", In: optest.Values{rows(2, "a", "b")}, Err: "[C] or [1,C]"},
		{Op: "StringConcat", In: optest.Values{tensor.Scalar("a"), words("b", "")}, Want: optest.Values{words("ab", "a")}},
		{Op: "StringConcat", In: optest.Values{words("a"), optest.Ints(1)}, Err: "tensor of strings"},
		{Op: "StringSplit", Attrs: graph.Attrs{"maxsplit": int64(1)}, In: optest.Values{words(" a\t b  c ", " ")},
			Want: optest.Values{rows(2, "a", "b  c", "", ""), optest.Ints(2, 0)}},
		{Op: "StringSplit", Name: "rank 0", Attrs: graph.Attrs{"delimiter": ",", "maxsplit": int64(math.MaxInt64)}, In: optest.Values{tensor.Scalar(",a,")},
			Want: optest.Values{words("", "a", ""), tensor.Scalar(int64(3))}},
		{Op: "RegexFullMatch", Attrs: graph.Attrs{"pattern": "a|ab"}, In: optest.Values{words("ab", "abb", "xa", "ab\n")},
			Want: optest.Values{optest.Of([]bool{true, false, false, false})}},
		{Op: "RegexFullMatch", Attrs: graph.Attrs{"pattern": "a)(b"}, In: optest.Values{words("ab")}, Err: "error parsing regexp"},
	}...)
}

func TestTokenizer(t *testing.T) {
	tokenize := func(how string, pattern any, mark, shortest int64, want *tensor.Tensor) optest.Case {
		return optest.Case{Domain: "com.microsoft", Op: "Tokenizer", In: optest.Values{words("ab,c dé", "é")}, Want: optest.Values{want},
			Attrs: graph.Attrs{how: pattern, "mark": mark, "mincharnum": shortest, "pad_value": "#"}}
	}
	optest.Run(t,
		tokenize("tokenexp", "[a-z]+", 0, 1, rows(2, "ab", "c", "d", "#", "#", "#")),
		tokenize("separators", []string{" ", ","}, 1, 2, rows(2, "\x02", "ab", "dé", "\x03", "\x02", "\x03", "#", "#")),
		tokenize("separators", []string{""}, 0, 1, rows(2, "a", "b", ",", "c", " ", "d", "é", "é", "#", "#", "#", "#", "#", "#")),
	)
}

func TestTfIdf(t *testing.T) {
	pool := func(mode string, starts ...int64) graph.Attrs {
		return graph.Attrs{
			"mode": mode, "min_gram_length": int64(1), "max_gram_length": int64(2), "max_skip_count": int64(math.MaxInt64),
			"pool_strings": []string{"a", "a", "b"}, "ngram_counts": starts, "ngram_indexes": []int64{2, 0}, "weights": []float32{10, 100},
		}
	}
	x := optest.Values{words("a", "z", "a", "b", "b")}
	optest.Run(t, []optest.Case{
		{Op: "TfIdfVectorizer", Attrs: pool("TF", 0, 1), In: x, Want: optest.Values{optest.Floats(4, 0, 2)}},
		{Op: "TfIdfVectorizer", Attrs: pool("IDF", 0, 1), In: x, Want: optest.Values{optest.Floats(100, 0, 10)}},
		{Op: "TfIdfVectorizer", Attrs: pool("TFIDF", 0, 1), In: x, Want: optest.Values{optest.Floats(400, 0, 20)}},
		{Op: "TfIdfVectorizer", Name: "no tokens", Attrs: pool("TF", 0, 1), In: optest.Values{rows(1)}, Want: optest.Values{optest.Of([]float32{0, 0, 0}, 1, 3)}},
		{Op: "TfIdfVectorizer", Attrs: pool("TF", 0, 2), In: x, Err: "whole n-grams of length 2"},
		{Op: "TfIdfVectorizer", Attrs: pool("TF", 0), In: x, Err: "more n-grams than ngram_indexes"},
	}...)
}
