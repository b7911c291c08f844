//go:build linux && (amd64 || arm64)

package driver_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln/cuda/internal/driver"
	"github.com/kiln/kiln/cuda/internal/standin"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

func smallProduct() driver.Product {
	return driver.Product{DType: tensor.Float32, M: 3, N: 5, K: 4, Alpha: 1, Batch: 1, Alignment: 16, Workspace: 1 << 10}
}

// operand uploads small integers, whose products are exact in every type, to an address that has
// the product's alignment and no more.
func (b bench) operand(p driver.Product, seed, n int) (uint64, []float64) {
	values := make([]float64, n)
	for i := range values {
		values[i] = float64((i*i+seed*i+seed)%7 - 3)
	}
	data := ops.Must(ops.Make(p.DType, values, n).Bytes())
	address := b.alloc(p.Alignment+len(data)) + uint64(p.Alignment)
	ops.Must0(b.Upload(b.stream, address, data))
	return address, values
}

// problem returns operands for a product, and the result by its definition.
func (b bench) problem(p driver.Product, withAddend bool) (driver.Operands, []float64) {
	at := driver.Operands{Workspace: b.alloc(p.Workspace)}
	var left, right []float64
	bias, want := make([]float64, p.N), make([]float64, p.Batch*p.M*p.N)
	at.A, left = b.operand(p, 1, (p.Batch-1)*p.StrideA+p.M*p.K)
	at.B, right = b.operand(p, 2, (p.Batch-1)*p.StrideB+p.K*p.N)
	at.Out, _ = b.operand(p, 3, len(want))
	if p.HasBias {
		at.Bias, bias = b.operand(p, 4, p.N)
	}
	if withAddend {
		at.Addend, want = b.operand(p, 5, len(want))
	}
	for i := range want {
		set, m, n := i/(p.M*p.N), i/p.N%p.M, i%p.N
		for k := range p.K {
			inA, inB := m*p.K+k, k*p.N+n
			if p.TransA {
				inA = k*p.M + m
			}
			if p.TransB {
				inB = n*p.K + k
			}
			want[i] += p.Alpha * left[set*p.StrideA+inA] * right[set*p.StrideB+inB]
		}
		want[i] += bias[n]
	}
	return at, want
}

func (b bench) expectProduct(p driver.Product, at driver.Operands, want []float64) {
	b.t.Helper()
	got := ops.Floats(ops.Must(tensor.FromBytes(p.DType, b.read(at.Out, len(want)*p.DType.Size()), len(want))))
	if !slices.Equal(got, want) {
		b.t.Errorf("%+v, with addend %t:\ngot  %v\nwant %v", p, at.Addend != 0, got, want)
	}
}

func TestProductsAreRowMajor(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		b := newBench(t, s, hopper)
		for _, dtype := range []tensor.DType{tensor.Float32, tensor.Float64, tensor.Float16, tensor.BFloat16} {
			for _, sets := range [][3]int{{1, 0, 0}, {3, 13, 22}, {2, 12, 0}} {
				for options := range 1 << 4 {
					p := smallProduct()
					p.DType, p.Alpha, p.Alignment = dtype, -0.5, dtype.Size()
					p.Batch, p.StrideA, p.StrideB = sets[0], sets[1], sets[2]
					p.TransA, p.TransB, p.HasBias = options&1 != 0, options&2 != 0, options&4 != 0
					at, want := b.problem(p, options&8 != 0)
					ops.Must0(ops.Must(b.Multiplier(p))(b.stream, at))
					b.expectProduct(p, at, want)
				}
			}
		}
	})
}

func TestEachTypeAsksOnceForItsArithmetic(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		b := newBench(t, s, hopper)
		for _, c := range []struct {
			dtype tensor.DType
			tf32  bool
			want  string
		}{
			{tensor.Float32, false, "CUDA_R_32F CUBLAS_COMPUTE_32F"},
			{tensor.Float32, true, "CUDA_R_32F CUBLAS_COMPUTE_32F_FAST_TF32"},
			{tensor.Float64, true, "CUDA_R_64F CUBLAS_COMPUTE_64F"},
			{tensor.Float16, true, "CUDA_R_16F CUBLAS_COMPUTE_32F"},
			{tensor.BFloat16, false, "CUDA_R_16BF CUBLAS_COMPUTE_32F"},
		} {
			p := smallProduct()
			p.DType, p.TF32 = c.dtype, c.tf32
			ops.Must(b.Multiplier(p))
			ops.Must(b.Multiplier(p))
			expectLines(t, s.Decoded(), "heuristic "+c.want+" workspace 1024")
		}
		if version := ops.Must(driver.LoadBlas()).Version; !strings.HasPrefix(version, fmt.Sprint(s.Major, ".")) {
			t.Errorf("cuBLASLt's version is %s, want %d.x", version, s.Major)
		}
	})
}

func TestACapturedProductKeepsItsOwnBias(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		b, p := newBench(t, s, hopper), smallProduct()
		p.HasBias = true
		multiply := ops.Must(b.Multiplier(p))
		at, want := b.problem(p, false)
		other, _ := b.problem(p, false)
		other.Bias = other.B
		graph := ops.Must(b.Capture(b.stream, func() error { return errors.Join(multiply(b.stream, other), multiply(b.stream, at)) }))
		ops.Must0(b.Replay(b.stream, graph))
		b.expectProduct(p, at, want)
		ops.Must0(b.DestroyGraph(graph))
	})
}

func TestARefusedProductIsAnErrorAndMayBeTriedAgain(t *testing.T) {
	standin.Run(t, func(t *testing.T, s *standin.StandIn) {
		b, p := newBench(t, s, hopper), smallProduct()
		var err error
		prepare := func() { _, err = b.Multiplier(p) }
		for _, symbol := range []string{
			"cublasLtMatmulDescCreate", "cublasLtMatrixLayoutCreate", "cublasLtCreate", "cublasLtMatmulPreferenceCreate",
			"cublasLtMatmulPreferenceSetAttribute", "cublasLtMatmulAlgoGetHeuristic",
		} {
			s.Refuse(symbol, "CUBLAS_STATUS_NOT_SUPPORTED", prepare)
			expectText(t, err, symbol+": CUBLAS_STATUS_NOT_SUPPORTED")
		}
		s.Refuse("cublasLtMatmulAlgoGetHeuristic", "CUBLAS_STATUS_SUCCESS", prepare)
		expectText(t, err, "no algorithm")

		multiply := ops.Must(b.Multiplier(p))
		at, want := b.problem(p, true)
		s.Refuse("cublasLtMatmul", "CUBLAS_STATUS_NOT_SUPPORTED", func() { err = multiply(b.stream, at) })
		expectStatus(t, err, "CUBLAS_STATUS_NOT_SUPPORTED")
		ops.Must0(multiply(b.stream, at))
		b.expectProduct(p, at, want)
	})
}
