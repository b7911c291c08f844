package kiln

import (
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/internal/host/limit"
)

// Limits bound what a model may ask for. A field that is 0 has its default.
type Limits struct {
	// Memory is the most bytes of the model's weights, and again of what one run makes. The default,
	// and the most that counts, is the memory of the container or machine.
	Memory int
	// Rank is the most dimensions of a tensor: 32 by default, and at most 1,024.
	Rank int
	// Nesting is the most subgraphs, function calls or types inside one another: 100 by default,
	// and at most 1,000.
	Nesting int
	// Nodes is the most nodes that calls of the model's own functions expand to: 1,048,576 by default.
	Nodes int
}

// WithLimits changes the limits. A model that exceeds one fails to load, or to run, with a [LimitError].
func WithLimits(limits Limits) Option {
	return Option{func(cfg *engine.Config) { cfg.Limits = limit.Limits(limits) }}
}

// LimitError is returned by a load or a run that would exceed one of the [Limits]. Its field Limit is
// "memory", "rank", "nesting" or "nodes", and its field Max is that limit's value.
type LimitError = limit.Error
