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
	if !(s.Temperature >= 0 && s.Temperature <= math.MaxFloat32 && s.TopP >= 0 && s.TopP <= 1 && s.RepetitionPenalty >= 0) || s.TopK < 0 || s.MaxTokens < 0 || slices.Contains(s.Stop, "") {
		return errors.New("the settings of sampling must not be negative or infinite, top-p is at most 1, and a stop text is not empty")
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
	penalized  []bool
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
	if s.TopK == 0 && (s.TopP == 0 || s.TopP == 1) {
		return s.chooseAmongAll(scores, top), nil
	}
	const negligible = 40 * math.Ln2
	pool, total := s.gather(scores, top, negligible)
	if s.TopP > 0 && s.TopP < 1 {
		pool, total = nucleus(pool, total, s.TopP)
	}
	if id, found := pick(pool, s.random.Float64()*total); found {
		return id, nil
	}
	return best, nil
}

// pick returns the candidate in whose weight a point falls, when the weights are laid end to end.
func pick(pool []candidate, point float64) (id int, found bool) {
	for _, c := range pool {
		if point -= float64(c.weight); point < 0 {
			return c.id, true
		}
	}
	return 0, false
}

// chooseAmongAll weighs only the likely tokens. Each other one weighs under 1/len(scores), so they share
// one more unit of weight: a draw that falls there takes any token, and keeps it with the chance that it deserves.
func (s *sampler) chooseAmongAll(scores []float32, top float32) int {
	depth := math.Log(float64(len(scores)))
	pool, total := s.gather(scores, top, depth)
	for {
		if id, found := pick(pool, s.random.Float64()*(total+1)); found {
			return id
		}
		id := s.random.IntN(len(scores))
		if scores[id] < s.floor(top, depth) && s.random.Float64() < s.weigh(scores[id], top)*float64(len(scores)) {
			return id
		}
	}
}

func (s *sampler) weigh(score, top float32) float64 {
	return math.Exp(float64(score-top) / s.Temperature)
}

// floor returns the score that weighs exp(-depth).
func (s *sampler) floor(top float32, depth float64) float32 {
	return top - float32(depth*s.Temperature)
}

func (s *sampler) penalize(scores []float32, earlier []int) {
	penalty := float32(s.RepetitionPenalty)
	if penalty == 0 || penalty == 1 {
		return
	}
	s.penalized = append(s.penalized[:0], make([]bool, len(scores))...)
	for _, id := range earlier {
		if id >= len(scores) || s.penalized[id] {
			continue
		}
		if s.penalized[id] = true; scores[id] < 0 {
			scores[id] *= penalty
		} else {
			scores[id] /= penalty
		}
	}
}

func byWeight(a, b candidate) int { return cmp.Or(cmp.Compare(b.weight, a.weight), a.id-b.id) }

// gather weighs the TopK best tokens, without those that are under exp(-depth) as likely as the best.
func (s *sampler) gather(scores []float32, top float32, depth float64) (pool []candidate, total float64) {
	pool, floor := s.candidates[:0], s.floor(top, depth)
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
	for i := range pool {
		pool[i].weight = float32(s.weigh(pool[i].weight, top))
		total += float64(pool[i].weight)
	}
	s.candidates = pool
	return pool, total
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
