package moe

import (
	"cmp"
	"math"
	"slices"
)

// Visit is one token's use of one expert.
type Visit struct {
	Token, Expert int
	Share         float64
}

// Routes chooses the experts of each token. It serves one run at a time, and allocates only when it is made.
type Routes[T float32 | float64] struct {
	op      *Mixture
	experts int
	visits  []Visit // by expert, and then by token
}

// NewRoutes makes room for so many tokens.
func NewRoutes[T float32 | float64](op *Mixture, tokens, experts int) *Routes[T] {
	return &Routes[T]{op, experts, make([]Visit, 0, tokens*op.TopK)}
}

// Choose takes a logit for each token and expert, and likewise the given shares, or nil.
func (r *Routes[T]) Choose(logits, shares []T) {
	r.visits = r.visits[:0]
	for token := range len(logits) / r.experts {
		row, first := logits[token*r.experts:][:r.experts], len(r.visits)
		r.visits = r.visits[:first+r.op.TopK]
		chosen := r.visits[first:]
		rank(chosen, token, row)
		if shares == nil {
			r.bySoftmax(chosen, row)
		} else {
			r.asGiven(chosen, shares[token*r.experts:])
		}
	}
	// As in ONNX Runtime, an expert without a positive share does not run. A NaN is kept, so that it shows.
	r.visits = slices.DeleteFunc(r.visits, func(v Visit) bool { return v.Share <= 0 })
	slices.SortFunc(r.visits, func(a, b Visit) int { return cmp.Or(a.Expert-b.Expert, a.Token-b.Token) })
}

// Of returns the visits to an expert.
func (r *Routes[T]) Of(expert int) []Visit {
	start := func(expert int) int {
		at, _ := slices.BinarySearchFunc(r.visits, expert, func(v Visit, expert int) int { return v.Expert - expert })
		return at
	}
	return r.visits[start(expert):start(expert+1)]
}

// rank fills best with the experts of the greatest logits, in order. NaN is the greatest, and of
// equals the later expert wins, as in ONNX Runtime.
func rank[T float32 | float64](best []Visit, token int, logits []T) {
	for expert, logit := range logits {
		at := min(expert, len(best))
		for ; at > 0 && (logit >= logits[best[at-1].Expert] || math.IsNaN(float64(logit))); at-- {
			if at < len(best) {
				best[at] = best[at-1]
			}
		}
		if at < len(best) {
			best[at] = Visit{Token: token, Expert: expert}
		}
	}
}

// bySoftmax takes it over the chosen experts if the shares are normalised, and else over all.
// ONNX Runtime's QMoE normalises whatever its attribute says.
func (r *Routes[T]) bySoftmax(chosen []Visit, logits []T) {
	peak, total := float64(logits[chosen[0].Expert]), 0.0
	for i, v := range chosen {
		chosen[i].Share = math.Exp(float64(logits[v.Expert]) - peak)
		total += chosen[i].Share
	}
	if !r.op.normalize && r.op.Layers[0].Bits == 0 {
		total = 0
		for _, logit := range logits {
			total += math.Exp(float64(logit) - peak)
		}
	}
	for i := range chosen {
		chosen[i].Share /= total
	}
}

func (r *Routes[T]) asGiven(chosen []Visit, shares []T) {
	total := 0.0
	for i, v := range chosen {
		chosen[i].Share = float64(shares[v.Expert])
		total += chosen[i].Share
	}
	for i := 0; r.op.normalize && i < len(chosen); i++ {
		if chosen[i].Share /= total; total == 0 {
			chosen[i].Share = 0
		}
	}
}
