package text

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/batch"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/models/hub"
	"github.com/kiln/kiln/models/tokenizer"
)

// batchTokens is enough rows for the products, and few enough for the caches.
const batchTokens = 512

// Embedder turns texts into vectors. It is safe for any number of goroutines.
type Embedder struct {
	model   *kiln.Model
	encoder *Encoder
	recipe  recipe
	output  string
	batches bool // the model is proven to keep a batch's rows apart
}

// Embedding is the vector of a text.
type Embedding struct {
	Vector    []float32
	Tokens    int  // that the model read
	Truncated bool // the text had more
}

// NewEmbedder loads a model. It pools as the folder's sentence-transformers files say, or else
// takes the mean of the tokens at unit length.
func NewEmbedder(folder *hub.Folder, options ...kiln.Option) (*Embedder, error) {
	file, err := engine.Open(folder.Model, engine.Configure(options))
	if err != nil {
		return nil, err
	}
	e := &Embedder{batches: batch.Check(file.Graph) == nil}
	if e.encoder, err = NewEncoder(folder, file.Graph.Inputs); err != nil {
		return nil, err
	}
	if e.recipe, err = readRecipe(folder); err != nil {
		return nil, err
	}
	e.encoder.Limit(e.recipe.MaxLength)
	if e.model, err = kiln.Compile(file, options...); err != nil {
		return nil, fmt.Errorf("%s: %w", folder.Model, err)
	}
	e.output = outputNamed(e.model, "sentence_embedding", "text_embeds", "last_hidden_state", "token_embeddings")
	switch {
	case e.output == "logits":
		err = fmt.Errorf("%s gives scores, not embeddings", folder)
	case e.recipe.unsupported != "" && e.output != "sentence_embedding":
		err = fmt.Errorf("%s needs %s: export it with `optimum-cli export onnx --library sentence_transformers`", folder, e.recipe.unsupported)
	default:
		return e, nil
	}
	return nil, errors.Join(err, e.Close())
}

// Close frees the model.
func (e *Embedder) Close() error { return e.model.Close() }

// Embed returns an embedding for each text. Only texts with the same number of tokens share a batch,
// so nothing is padded, and no text affects another.
func (e *Embedder) Embed(ctx context.Context, texts ...string) ([]Embedding, error) {
	encodings, order := make([]tokenizer.Encoding, len(texts)), make([]int, len(texts))
	for i, s := range texts {
		if s = e.recipe.prompt + s; e.recipe.Lowercase {
			s = strings.ToLower(s)
		}
		var err error
		if encodings[i], err = e.encoder.Encode(s); err != nil {
			return nil, fmt.Errorf("text %d: %w", i+1, err)
		}
		order[i] = i
	}
	length := func(i int) int { return len(encodings[i].IDs) }
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(length(a), length(b)) })
	embeddings := make([]Embedding, len(texts))
	for len(order) > 0 {
		same := 1
		for e.batches && same < len(order) && length(order[same]) == length(order[0]) {
			same++
		}
		parts := max(same*length(order[0])/batchTokens, 1)
		group := order[:max(same/parts, 1)]
		if err := e.run(ctx, group, encodings, embeddings); err != nil {
			return nil, err
		}
		order = order[len(group):]
	}
	return embeddings, nil
}

func (e *Embedder) run(ctx context.Context, group []int, encodings []tokenizer.Encoding, embeddings []Embedding) error {
	rows := make([]tokenizer.Encoding, len(group))
	for row, i := range group {
		rows[row] = encodings[i]
	}
	out, err := e.model.Run(ctx, e.encoder.Values(rows...))
	if err != nil {
		return err
	}
	data, shape, err := floatsOf(out[e.output])
	tokens := len(rows[0].IDs)
	if err == nil && (len(shape) != 2 && (len(shape) != 3 || shape[1] < tokens) || shape[0] != len(group) || len(data) == 0) {
		err = fmt.Errorf("output %q has the shape %v, which is no vector for each text or each token", e.output, shape)
	}
	if err != nil {
		return err
	}
	for row, i := range group {
		width, states := shape[len(shape)-1], data[row*len(data)/len(group):]
		vector := slices.Clone(states[:width])
		if len(shape) == 3 {
			vector = e.recipe.pool(states[:tokens*width], width)
		}
		if e.recipe.normalizes {
			normalize(vector)
		}
		embeddings[i] = Embedding{vector, tokens, encodings[i].Truncated}
	}
	return nil
}
