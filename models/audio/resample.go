package audio

import (
	"fmt"
	"math"
	"sync"

	"github.com/kiln/kiln/internal/host/hostmem"
)

// The filter is a sinc under a Kaiser window. It passes 90% of the lower rate's band, and stops all above that band.
const (
	crossings = 64   // on each side
	fineness  = 1024 // points of the table between two crossings
	cutoff    = 0.95
	shape     = 9.5
)

var filter = sync.OnceValue(func() []float64 {
	table := make([]float64, crossings*fineness+2)
	table[0] = 1
	for i := 1; i < crossings*fineness; i++ {
		x := float64(i) / fineness
		table[i] = math.Sin(math.Pi*x) / (math.Pi * x) * bessel(shape*math.Sqrt(1-x*x/crossings/crossings)) / bessel(shape)
	}
	return table
})

// bessel is the modified Bessel function I₀.
func bessel(x float64) float64 {
	sum := 1.0
	for k, term := 1.0, 1.0; term > 1e-12*sum; k++ {
		term *= x * x / (4 * k * k)
		sum += term
	}
	return sum
}

// Resample returns the sound at another rate, without the frequencies that this cannot hold.
func (s Sound) Resample(rate int) (Sound, error) {
	if min(rate, s.Rate) < 1 || max(rate, s.Rate) > maxRate {
		return s, fmt.Errorf("sound cannot be resampled from %d to %d samples a second", s.Rate, rate)
	}
	if rate == s.Rate {
		return s, nil
	}
	count := (len(s.Samples)*rate + s.Rate - 1) / s.Rate
	if err := hostmem.Check(4 * count); err != nil {
		return s, fmt.Errorf("the sound is too long: %w", err)
	}
	out, table := Sound{make([]float32, count), rate}, filter()
	band := cutoff * min(float64(rate)/float64(s.Rate), 1)
	reach := crossings / band
	for i := range out.Samples {
		centre, sum := float64(i*s.Rate)/float64(rate), 0.0
		for j := max(int(math.Ceil(centre-reach)), 0); j <= min(int(centre+reach), len(s.Samples)-1); j++ {
			at := math.Abs(float64(j)-centre) * band * fineness
			below := int(at)
			sum += float64(s.Samples[j]) * (table[below] + (at-float64(below))*(table[below+1]-table[below]))
		}
		out.Samples[i] = float32(sum * band)
	}
	return out, nil
}
