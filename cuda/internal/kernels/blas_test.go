package kernels

import (
	"errors"
	"fmt"
	"testing"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/gpu"
	"github.com/kiln/kiln/cuda/internal/gputest"
	"github.com/kiln/kiln/cuda/internal/sim"
	"github.com/kiln/kiln/exec/device"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// plainBlas is a simulated card whose cuBLASLt is a loop in Go.
type plainBlas struct {
	*sim.Context
	refusesToPrepare bool
	answers          int // calls of each product before it refuses; -1 for all

	prepared        []driver.Product
	calls, refusals int
}

func (c *plainBlas) Multiplier(p driver.Product) (driver.Multiplier, error) {
	if c.prepared = append(c.prepared, p); c.refusesToPrepare {
		return nil, errors.New("no algorithm")
	}
	left := c.answers
	return func(s driver.Stream, at driver.Operands) error {
		if left == 0 {
			c.refusals++
			return errors.New("not supported")
		}
		left--
		c.calls++
		return c.Enqueue(s, func() error { return c.multiply(p, at) })
	}, nil
}

func (c *plainBlas) multiply(p driver.Product, at driver.Operands) (err error) {
	read := func(address uint64, first, n int) []float64 {
		if address == 0 {
			return make([]float64, n)
		}
		data, failure := c.Read(address+uint64(first*p.DType.Size()), n*p.DType.Size())
		if err = errors.Join(err, failure); failure != nil {
			return make([]float64, n)
		}
		return ops.Floats(ops.Must(tensor.FromBytes(p.DType, data, n)))
	}
	if p.HasBias != (at.Bias != 0) || at.Workspace == 0 {
		return fmt.Errorf("%+v does not suit %+v", at, p)
	}
	bias, out := read(at.Bias, 0, p.N), read(at.Addend, 0, p.Batch*p.M*p.N)
	for set := range p.Batch {
		a, b := read(at.A, set*p.StrideA, p.M*p.K), read(at.B, set*p.StrideB, p.K*p.N)
		for i := range p.M * p.N {
			m, n, sum := i/p.N, i%p.N, 0.0
			for k := range p.K {
				left, right := m*p.K+k, k*p.N+n
				if p.TransA {
					left = k*p.M + m
				}
				if p.TransB {
					right = n*p.K + k
				}
				sum += a[left] * b[right]
			}
			out[set*p.M*p.N+i] += p.Alpha*sum + bias[n]
		}
	}
	return errors.Join(err, c.Write(at.Out, ops.Must(ops.Make(p.DType, out, len(out)).Bytes())))
}

// checkWithBlas runs every form on a card where cuBLASLt is always expected to win.
func checkWithBlas(t *testing.T, c *plainBlas, dtype tensor.DType) {
	gputest.NeedCompiler(t)
	setPrice(t, workLaunch, 1e12)
	c.Context = ops.Must(sim.Open("sm_80"))
	card := ops.Must(gpu.Open(c))
	t.Cleanup(func() { ops.Must0(card.Release()) })
	checkForms(t, card, dtype, device.FP32)
	// Two forms have no k, and the batch of one has more axes than a call can take.
	if want := 3 * (len(productForms) - 3); len(c.prepared) != want {
		t.Errorf("cuBLASLt was offered %d products, want %d", len(c.prepared), want)
	}
}

func TestBlasRunsTheProductsThatItTakes(t *testing.T) {
	for _, dtype := range []tensor.DType{tensor.Float32, tensor.Float16, tensor.Float64} {
		t.Run(dtype.String(), func(t *testing.T) {
			c := &plainBlas{answers: -1}
			checkWithBlas(t, c, dtype)
			if c.calls < 2*len(c.prepared) {
				t.Errorf("%d products had %d calls", len(c.prepared), c.calls)
			}
			biases := 0
			for _, p := range c.prepared {
				if p.HasBias {
					if biases++; p.K == 1 {
						t.Errorf("%+v has a bias", p)
					}
				}
			}
			if (biases == 0) != (dtype == tensor.Float64) {
				t.Errorf("%d products had a bias", biases)
			}
		})
	}
}

func TestRefusalsOfBlasFallBack(t *testing.T) {
	for name, c := range map[string]*plainBlas{"to prepare": {refusesToPrepare: true}, "the first call": {}, "while recorded": {answers: 1}} {
		t.Run(name, func(t *testing.T) {
			checkWithBlas(t, c, tensor.Float32)
			if !c.refusesToPrepare && c.refusals != len(c.prepared) {
				t.Errorf("%d products were refused %d times, want once each", len(c.prepared), c.refusals)
			}
		})
	}
}
