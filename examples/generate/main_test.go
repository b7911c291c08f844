package main

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/kiln/kiln"
)

// make examples puts the model here.
const modelPath = "../../.cache/zoo/distilgpt2/model.onnx"

func TestGenerate(t *testing.T) {
	model, err := kiln.Load(modelPath)
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	run := func(prompt string, s settings) string {
		text, err := generate(t.Context(), model, prompt, s)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}

	// These are from ONNX Runtime with no cache, and Hugging Face's own tokenizer.
	for prompt, want := range map[string]string{
		"A kiln is an oven that":                            " is heated by a single kiln.\n\n\n\n\n\n\n\n",
		"It's  2 o'clock,   and the café\nis “closed” 🙂 so": " I can't wait to see what the next day will look like.\nAdvertisements",
	} {
		if got := run(prompt, settings{tokens: 16}); got != prompt+want {
			t.Errorf("greedy decoding gave %q, want %q", got, prompt+want)
		}
	}

	sampled := func(seed uint64) string { return run("A kiln is", settings{tokens: 12, temperature: 1, seed: seed}) }
	if first, again, other := sampled(1), sampled(1), sampled(2); first != again || first == other {
		t.Errorf("seeds 1, 1 and 2 gave %q, %q and %q", first, again, other)
	}
}

func TestSampleFollowsTheSoftmax(t *testing.T) {
	const draws = 10000
	logits, random := []float32{0, float32(math.Inf(-1)), math.Ln2}, rand.NewPCG(1, 0)
	var counts [3]float64
	for range draws {
		counts[sample(logits, 0.5, random)]++
	}
	if counts[1] != 0 || math.Abs(counts[2]/draws-0.8) > 0.02 {
		t.Errorf("the tokens were drawn %v times, want the ratio 1:0:4", counts)
	}
}
