package text

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
)

// Sampling says how tokens are chosen, and when to stop. The zero value takes the likeliest, until the model ends.
type Sampling struct {
	Temperature       float64 // 0 takes the likeliest token
	TopK              int     // choose among so many of the likeliest; 0 for all
	TopP              float64 // and among the fewest that have this share of the probability; 0 for all
	RepetitionPenalty float64 // above 1, it lowers the scores of the tokens so far; 0 for none
	Seed              *uint64 // nil draws one
	MaxTokens         int     // 0 for as many as the model's length leaves
	Stop              []string
}

func (s *Sampling) check() error {
	if !(s.Temperature >= 0 && s.TopP >= 0 && s.TopP <= 1 && s.RepetitionPenalty >= 0) || s.TopK < 0 || s.MaxTokens < 0 || slices.Contains(s.Stop, "") {
		return errors.New("the settings of sampling must not be negative, top-p is at most 1, and a stop text is not empty")
	}
	return nil
}

type candidate struct {
	id     int
	weight float32 // first its score
}

type sampler struct {
	Sampling
	random     *rand.Rand
	candidates []candidate
}

var errNoScores = errors.New("the model's scores are NaN or infinite")

// choose returns the next token. It may change the scores.
func (s *sampler) choose(scores []float32, earlier []int) (int, error) {
	s.penalize(scores, earlier)
	best, top := 0, scores[0]
	for id, score := range scores {
		if !(score <= top) {
			if best, top = id, score; math.IsNaN(float64(score)) {
				break
			}
		}
	}
	if math.IsNaN(float64(top - top)) {
		return 0, errNoScores
	}
	if s.Temperature == 0 {
		return best, nil
	}
	pool, total := s.gather(scores, top), 0.0
	for i := range pool {
		pool[i].weight = float32(math.Exp(float64(pool[i].weight-top) / s.Temperature))
		total += float64(pool[i].weight)
	}
	if s.TopP > 0 && s.TopP < 1 {
		pool, total = nucleus(pool, total, s.TopP)
	}
	left := s.random.Float64() * total
	for _, c := range pool {
		if left -= float64(c.weight); left < 0 {
			return c.id, nil
		}
	}
	return best, nil
}

func (s *sampler) penalize(scores []float32, earlier []int) {
	if penalty := float32(s.RepetitionPenalty); penalty != 0 && penalty != 1 {
		for _, id := range slices.Compact(slices.Sorted(slices.Values(earlier))) {
			if id < len(scores) && scores[id] < 0 {
				scores[id] *= penalty
			} else if id < len(scores) {
				scores[id] /= penalty
			}
		}
	}
}

func byWeight(a, b candidate) int { return cmp.Or(cmp.Compare(b.weight, a.weight), a.id-b.id) }

// gather returns the TopK best tokens, without those that are under 2⁻⁴⁰ as likely as the best.
func (s *sampler) gather(scores []float32, top float32) []candidate {
	pool, floor := s.candidates[:0], top-float32(40*math.Ln2*s.Temperature)
	keepBest := func() {
		slices.SortFunc(pool, byWeight)
		pool = pool[:s.TopK]
		floor = math.Nextafter32(pool[s.TopK-1].weight, math.MaxFloat32)
	}
	for id, score := range scores {
		if score >= floor {
			if pool = append(pool, candidate{id, score}); s.TopK > 0 && len(pool)/2 > s.TopK {
				keepBest()
			}
		}
	}
	if s.TopK > 0 && len(pool) > s.TopK {
		keepBest()
	}
	s.candidates = pool
	return pool
}

// nucleus returns the fewest likeliest tokens that have a share of the total weight, and their weight.
func nucleus(pool []candidate, total, share float64) ([]candidate, float64) {
	least := (1 - share) * total / float64(len(pool)) // all that weigh less cannot fill the rest
	pool = slices.DeleteFunc(pool, func(c candidate) bool { return float64(c.weight) < least })
	slices.SortFunc(pool, byWeight)
	sum, count := 0.0, 0
	for ; count < len(pool) && sum < share*total; count++ {
		sum += float64(pool[count].weight)
	}
	return pool[:count], sum
}
