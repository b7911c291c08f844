// Rank orders sentences by how near they are in meaning to a query, with a sentence embedding model.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"slices"

	"github.com/gomlx/go-huggingface/tokenizers/hftokenizer"
	"gonum.org/v1/gonum/floats"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/tensor"
)

// maxTokens is where all-MiniLM-L6-v2's tokenizer.json cuts a text.
const maxTokens = 128

func main() {
	log.SetFlags(0)
	if len(os.Args) < 5 {
		log.Fatal("usage: rank MODEL.onnx TOKENIZER.json QUERY SENTENCE...")
	}
	matches, err := rank(context.Background(), os.Args[1], os.Args[2], os.Args[3], os.Args[4:])
	if err != nil {
		log.Fatal(err)
	}
	for _, m := range matches {
		fmt.Printf("%6.3f  %s\n", m.similarity, m.sentence)
	}
}

type match struct {
	sentence   string
	similarity float64 // the cosine of the angle to the query
}

// rank returns the sentences, the nearest first.
func rank(ctx context.Context, modelPath, tokenizerPath, query string, sentences []string) ([]match, error) {
	words, err := hftokenizer.NewFromFile(nil, tokenizerPath)
	if err != nil {
		return nil, err
	}
	model, err := kiln.Load(modelPath)
	if err != nil {
		return nil, err
	}
	defer model.Close()

	target, err := embed(ctx, model, words, query)
	if err != nil {
		return nil, err
	}
	var matches []match
	for _, sentence := range sentences {
		vector, err := embed(ctx, model, words, sentence)
		if err != nil {
			return nil, err
		}
		matches = append(matches, match{sentence, floats.Dot(target, vector)})
	}
	slices.SortStableFunc(matches, func(a, b match) int { return cmp.Compare(b.similarity, a.similarity) })
	return matches, nil
}

// embed returns the mean of the vectors of a text's tokens, scaled to length 1.
func embed(ctx context.Context, model *kiln.Model, words *hftokenizer.Tokenizer, text string) ([]float64, error) {
	tokens := words.Encode(text)
	if len(tokens) > maxTokens {
		tokens = slices.Delete(tokens, maxTokens-1, len(tokens)-1) // keeps the closing token
	}
	n := len(tokens) // Kiln takes any length, so there is no padding
	ids := make([]int64, n)
	for i, token := range tokens {
		ids[i] = int64(token)
	}
	inputs := kiln.Values{}
	for name, row := range map[string][]int64{
		"input_ids": ids, "attention_mask": slices.Repeat([]int64{1}, n), "token_type_ids": make([]int64, n),
	} {
		t, err := tensor.FromSlice(row, 1, n)
		if err != nil {
			return nil, err
		}
		inputs[name] = t
	}
	out, err := model.Run(ctx, inputs)
	if err != nil {
		return nil, err
	}
	states, err := tensor.Data[float32](out["last_hidden_state"]) // [1,tokens,width]
	if err != nil {
		return nil, err
	}
	sum := make([]float64, len(states)/n)
	for i, v := range states {
		sum[i%len(sum)] += float64(v)
	}
	floats.Scale(1/floats.Norm(sum, 2), sum)
	return sum, nil
}
