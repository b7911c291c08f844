package main

import (
	"math"
	"strings"
	"testing"
)

// make examples puts the model here.
const folder = "../../.cache/examples/minilm/"

// The similarities are from ONNX Runtime, with Hugging Face's own tokenizer.
func TestRank(t *testing.T) {
	want := []match{
		{"Knead the dough, let it rise, and put it in a hot oven.", 0.58118},
		{"Crème brûlée isn't hard — it's 90% patience.", 0.10510},
		{strings.Repeat("word ", 700), 0.08185},
		{"你好 世界 🙂 naïve", 0.02107},
		{"", 0.01561},
		{"The train leaves at nine.", -0.00095},
	}
	var sentences []string
	for _, i := range []int{5, 2, 0, 4, 1, 3} {
		sentences = append(sentences, want[i].sentence)
	}
	got, err := rank(t.Context(), folder+"onnx/model.onnx", folder+"tokenizer.json", "How do I bake bread?", sentences)
	if err != nil {
		t.Fatal(err)
	}
	for i, w := range want {
		if g := got[i]; g.sentence != w.sentence || !(math.Abs(g.similarity-w.similarity) < 1e-4) {
			t.Errorf("place %d has %.30q at %.5f, want %.30q at %.5f", i, g.sentence, g.similarity, w.sentence, w.similarity)
		}
	}
}
