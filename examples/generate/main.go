// Generate continues a text with a GPT-2 model, a token at a time, through its key/value cache.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/tiktoken-go/tokenizer"
	"gonum.org/v1/gonum/stat/sampleuv"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/tensor"
)

const endOfText = 50256

type settings struct {
	tokens      int
	temperature float64
	seed        uint64
}

func main() {
	log.SetFlags(0)
	var s settings
	flag.IntVar(&s.tokens, "tokens", 40, "the most tokens to add")
	flag.Float64Var(&s.temperature, "temperature", 0.7, "higher is more varied; 0 always takes the likeliest token")
	flag.Uint64Var(&s.seed, "seed", 1, "the same seed gives the same text")
	flag.Parse()
	if flag.NArg() != 2 || s.temperature < 0 {
		log.Fatal("usage: generate [-tokens N] [-temperature T>=0] [-seed N] MODEL.onnx PROMPT")
	}
	model, err := kiln.Load(flag.Arg(0))
	if err != nil {
		log.Fatal(err)
	}
	text, err := generate(context.Background(), model, flag.Arg(1), s)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(text)
}

// generate returns the prompt with its continuation.
func generate(ctx context.Context, model *kiln.Model, prompt string, s settings) (string, error) {
	words, err := tokenizer.Get(tokenizer.R50kBase) // GPT-2's vocabulary
	if err != nil {
		return "", err
	}
	ids, _, err := words.Encode(prompt)
	if err != nil {
		return "", err
	}
	if len(ids) == 0 {
		return "", errors.New("the prompt is empty")
	}
	state, inputs, err := newCache(model)
	if err != nil {
		return "", err
	}
	defer state.Close()

	cached, random := 0, rand.NewPCG(s.seed, 0)
	for range s.tokens {
		// The first run reads the whole prompt, and each later one only the newest token.
		inputs["input_ids"] = row(len(ids)-cached, func(i int) int { return int(ids[cached+i]) })
		inputs["position_ids"] = row(len(ids)-cached, func(i int) int { return cached + i })
		inputs["attention_mask"] = row(len(ids), func(int) int { return 1 })
		out, err := state.Run(ctx, inputs)
		if err != nil {
			return "", err
		}
		logits, err := tensor.Data[float32](out["logits"]) // [1,new tokens,vocabulary]
		if err != nil {
			return "", err
		}
		vocabulary := len(logits) / (len(ids) - cached)
		next := sample(logits[len(logits)-vocabulary:], s.temperature, random)
		if next == endOfText {
			break
		}
		cached, ids = len(ids), append(ids, uint(next))
		clear(inputs) // from here on the State supplies the cache
	}
	return words.Decode(ids)
}

// newCache returns a State that feeds each "present" output to its "past_key_values" input, and
// the empty cache for its first run.
func newCache(model *kiln.Model) (*kiln.State, kiln.Values, error) {
	carried, empty := map[string]string{}, kiln.Values{}
	for _, in := range model.Inputs() {
		if layer, ok := strings.CutPrefix(in.Name, "past_key_values"); ok && len(in.Shape) == 4 {
			past, err := tensor.New(in.DType, 1, in.Shape[1].Size, 0, in.Shape[3].Size) // [batch,heads,tokens,depth]
			if err != nil {
				return nil, nil, fmt.Errorf("%s: %w", in.Name, err)
			}
			carried[in.Name], empty[in.Name] = "present"+layer, past
		}
	}
	state, err := model.NewState(carried)
	return state, empty, err
}

// row returns an int64 tensor of shape [1,n].
func row(n int, at func(i int) int) *tensor.Tensor {
	values := make([]int64, n)
	for i := range values {
		values[i] = int64(at(i))
	}
	t, _ := tensor.FromSlice(values, 1, n) // it fails only if the shape does not fit the slice
	return t
}

// sample draws a token from softmax(logits / temperature).
func sample(logits []float32, temperature float64, random rand.Source) int {
	peak := slices.Max(logits)
	if temperature == 0 {
		return slices.Index(logits, peak)
	}
	weights := make([]float64, len(logits))
	for i, logit := range logits {
		weights[i] = math.Exp(float64(logit-peak) / temperature)
	}
	token, _ := sampleuv.NewWeighted(weights, random).Take() // the peak has weight 1, so there is one to take
	return token
}
