package text

import (
	"context"
	"errors"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/models"
	"github.com/kiln/kiln/models/hub"
)

// Classifier scores texts, or pairs of them. It is safe for any number of goroutines.
type Classifier struct {
	model   *kiln.Model
	encoder *Encoder
	labels  []string
}

// NewClassifier loads a classifier or a reranker.
func NewClassifier(folder *hub.Folder, options ...kiln.Option) (*Classifier, error) {
	labels, err := folder.Labels()
	if err != nil {
		return nil, err
	}
	c := &Classifier{labels: labels}
	if c.model, err = kiln.Load(folder.Model, options...); err != nil {
		return nil, err
	}
	if c.encoder, err = NewEncoder(folder, c.model.Graph().Inputs); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Classify returns the classes of one text or a pair, best first. What is beyond the model's length is cut.
func (c *Classifier) Classify(ctx context.Context, texts ...string) ([]models.Class, error) {
	encoding, err := c.encoder.Encode(texts...)
	if err != nil {
		return nil, err
	}
	out, err := c.model.Run(ctx, c.encoder.Values(encoding))
	if err != nil {
		return nil, err
	}
	return models.Rank(out[outputNamed(c.model, "logits")], c.labels)
}

// Close frees the model.
func (c *Classifier) Close() error { return c.model.Close() }
