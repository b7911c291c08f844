package tensor

import (
	"fmt"

	"github.com/kiln/kiln/internal/num/philox"
)

// Fill sets every element of the view t to value, converted to t's type.
func (t *Tensor) Fill(value float64) error {
	one, err := Scalar(value).Convert(t.dtype)
	if err != nil {
		return err
	}
	everywhere, err := one.Strided(0, t.shape, make([]int, t.Rank()))
	if err != nil {
		return err
	}
	return t.CopyFrom(everywhere)
}

// FillUniform fills the view t with random floats from low up to but excluding high.
// The values depend on the seed and on each element's row-major position in t, not on its strides.
func (t *Tensor) FillUniform(seed uint64, low, high float64) error {
	round := func(x float64) float64 { return x }
	if mini := t.dtype.info().mini; mini != nil {
		round = func(x float64) float64 { return mini.Decode(mini.Encode(x, true)) }
	} else if t.dtype == Float32 {
		round = func(x float64) float64 { return float64(float32(x)) }
	}
	return t.fillRandom(seed, func(s philox.Source, i uint64) float64 { return s.Between(i, low, high, round) })
}

// FillNormal fills the view t with normally distributed floats, seeded like [Tensor.FillUniform].
func (t *Tensor) FillNormal(seed uint64, mean, std float64) error {
	return t.fillRandom(seed, func(s philox.Source, i uint64) float64 { return mean + std*s.Normal(i) })
}

func (t *Tensor) fillRandom(seed uint64, draw func(philox.Source, uint64) float64) error {
	if !t.dtype.IsFloat() {
		return fmt.Errorf("a random fill needs a floating-point tensor, got %s", t)
	}
	source := philox.Source{Key: philox.Mix(seed, 0)}
	values := make([]float64, t.Len())
	for i := range values {
		values[i] = draw(source, uint64(i))
	}
	drawn, err := FromSlice(values, t.shape...)
	if err != nil {
		return err
	}
	return t.CopyFrom(drawn)
}
