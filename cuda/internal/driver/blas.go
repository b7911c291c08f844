package driver

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"sync"
	"unsafe"

	"github.com/kiln/kiln/tensor"
)

var lt struct {
	version, statusString, create, destroy             function
	descCreate, descSet, descDestroy                   function
	layoutCreate, layoutSet, layoutDestroy             function
	preferenceCreate, preferenceSet, preferenceDestroy function
	heuristic, matmul                                  function
}

// LoadBlas opens cuBLASLt, once.
var LoadBlas = sync.OnceValues(func() (*Library, error) {
	library, err := findLibrary("cublasLt", toolkitMajor(), installHint("nvidia-cublas", "libcublas"), prepareBlas)
	if err != nil {
		return nil, err
	}
	return &library, nil
})

func prepareBlas(library *Library) error {
	describe := func(status int32) string { return cString(callC(lt.statusString.address, uintptr(status))) }
	if err := library.resolve(describe, map[string]*function{
		"cublasLtGetVersion": &lt.version, "cublasLtGetStatusString": &lt.statusString,
		"cublasLtCreate": &lt.create, "cublasLtDestroy": &lt.destroy,
		"cublasLtMatmulDescCreate": &lt.descCreate, "cublasLtMatmulDescSetAttribute": &lt.descSet,
		"cublasLtMatmulDescDestroy": &lt.descDestroy, "cublasLtMatrixLayoutCreate": &lt.layoutCreate,
		"cublasLtMatrixLayoutSetAttribute": &lt.layoutSet, "cublasLtMatrixLayoutDestroy": &lt.layoutDestroy,
		"cublasLtMatmulPreferenceCreate": &lt.preferenceCreate, "cublasLtMatmulPreferenceSetAttribute": &lt.preferenceSet,
		"cublasLtMatmulPreferenceDestroy": &lt.preferenceDestroy,
		"cublasLtMatmulAlgoGetHeuristic":  &lt.heuristic, "cublasLtMatmul": &lt.matmul,
	}); err != nil {
		return err
	}
	version := callC(lt.version.address)
	library.Version = fmt.Sprintf("%d.%d.%d", version/10000, version/100%100, version%100)
	return nil
}

// Product is Out = Alpha·A·B + bias + addend for Batch sets of row-major matrices: A is M×K and B
// is K×N unless stored transposed, the bias has N elements, and the addend is laid out like Out.
type Product struct {
	DType            tensor.DType
	TF32             bool
	M, N, K          int
	TransA, TransB   bool
	Alpha            float64
	Batch            int
	StrideA, StrideB int // elements between sets; Out is contiguous
	HasBias          bool
	Alignment        int // of every address in Operands but Workspace, which needs 256
	Workspace        int // bytes
}

// Operands are the addresses for one Product. Addend is 0 for none.
type Operands struct{ A, B, Bias, Addend, Out, Workspace uint64 }

// Multiplier queues a Product. It is for one goroutine at a time.
type Multiplier func(s Stream, at Operands) error

// algorithm is cublasLtMatmulHeuristicResult_t, which begins with the algorithm.
type algorithm [12]uint64

type blas struct {
	handle     uintptr
	algorithms map[Product]*algorithm
}

// maxAlgorithms bounds the cache of a process that meets ever new shapes.
const maxAlgorithms = 4096

// descriptors tells cuBLASLt about a Product. Its matrices are column-major, so it computes the
// transpose, with B as its left operand.
type descriptors struct{ operation, left, right, out uintptr }

var blasTypes = map[tensor.DType]uintptr{tensor.Float32: 0, tensor.Float64: 1, tensor.Float16: 2, tensor.BFloat16: 14}

// The attributes of an operation, a layout and a preference.
const (
	transposeLeft, transposeRight, epilogue, biasPointer = 3, 4, 7, 8
	batchCount, batchStride                              = 5, 6
	maxWorkspace, reductionSchemes, firstAlignment       = 1, 3, 5
)

func set[T any](setter *function, object, attribute uintptr, value T) error {
	return setter.call(object, attribute, uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value))
}

func (d *descriptors) describe(p Product) error {
	const compute32, compute64, computeTF32, transposed, addBias = 68, 70, 77, int32(1), uint32(4)
	compute, scale := uintptr(compute32), tensor.Float32
	if p.DType == tensor.Float64 {
		compute, scale = compute64, tensor.Float64
	} else if p.DType == tensor.Float32 && p.TF32 {
		compute = computeTF32
	}
	if err := lt.descCreate.call(uintptr(unsafe.Pointer(&d.operation)), compute, blasTypes[scale]); err != nil {
		return err
	}
	var err error
	left, right := [2]int{p.N, p.K}, [2]int{p.K, p.M}
	if p.TransB {
		left, err = [2]int{p.K, p.N}, set(&lt.descSet, d.operation, transposeLeft, transposed)
	}
	if p.TransA {
		right, err = [2]int{p.M, p.K}, cmp.Or(err, set(&lt.descSet, d.operation, transposeRight, transposed))
	}
	if p.HasBias {
		// The heuristic reads the bias's alignment from its address, so give it the least aligned one.
		err = cmp.Or(err, set(&lt.descSet, d.operation, epilogue, addBias), set(&lt.descSet, d.operation, biasPointer, uint64(p.Alignment)))
	}
	layout := func(handle *uintptr, size [2]int, stride int) error {
		rows, columns := uintptr(size[0]), uintptr(size[1])
		if err := lt.layoutCreate.call(uintptr(unsafe.Pointer(handle)), blasTypes[p.DType], rows, columns, rows); err != nil || p.Batch == 1 {
			return err
		}
		return cmp.Or(set(&lt.layoutSet, *handle, batchCount, int32(p.Batch)), set(&lt.layoutSet, *handle, batchStride, int64(stride)))
	}
	return cmp.Or(err, layout(&d.left, left, p.StrideB), layout(&d.right, right, p.StrideA), layout(&d.out, [2]int{p.N, p.M}, p.M*p.N))
}

// destroy frees host memory only, so it needs no context.
func (d descriptors) destroy() {
	if d.operation != 0 {
		_ = lt.descDestroy.call(d.operation)
	}
	for _, layout := range []uintptr{d.left, d.right, d.out} {
		if layout != 0 {
			_ = lt.layoutDestroy.call(layout)
		}
	}
}

// algorithmFor returns cuBLASLt's first choice, which depends on nothing but the Product and the card.
func (c *Context) algorithmFor(p Product, d *descriptors) (*algorithm, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.blas == nil {
		b := &blas{algorithms: map[Product]*algorithm{}}
		if err := lt.create.call(uintptr(unsafe.Pointer(&b.handle))); err != nil {
			return nil, err
		}
		c.blas = b
	}
	if known := c.blas.algorithms[p]; known != nil {
		return known, nil
	}
	var preference uintptr
	if err := lt.preferenceCreate.call(uintptr(unsafe.Pointer(&preference))); err != nil {
		return nil, err
	}
	defer func() { _ = lt.preferenceDestroy.call(preference) }() // the handle is valid
	const inComputeType = uint32(2)                              // partial sums are never rounded to float16
	err := cmp.Or(set(&lt.preferenceSet, preference, maxWorkspace, uint64(p.Workspace)),
		set(&lt.preferenceSet, preference, reductionSchemes, inComputeType))
	for matrix := range uintptr(4) {
		err = cmp.Or(err, set(&lt.preferenceSet, preference, firstAlignment+matrix, uint32(p.Alignment)))
	}
	chosen, found := new(algorithm), int32(0)
	if err = cmp.Or(err, lt.heuristic.call(c.blas.handle, d.operation, d.left, d.right, d.out, d.out, preference,
		1, uintptr(unsafe.Pointer(chosen)), uintptr(unsafe.Pointer(&found)))); err != nil {
		return nil, err
	}
	if found == 0 {
		return nil, fmt.Errorf("cuBLASLt has no algorithm for %+v", p)
	}
	if len(c.blas.algorithms) >= maxAlgorithms {
		clear(c.blas.algorithms)
	}
	c.blas.algorithms[p] = chosen
	return chosen, nil
}

// Multiplier prepares a Product.
func (c *Context) Multiplier(p Product) (Multiplier, error) {
	if _, err := LoadBlas(); err != nil {
		return nil, err
	}
	d := new(descriptors)
	err := d.describe(p)
	runtime.AddCleanup(d, descriptors.destroy, *d)
	if err != nil {
		return nil, err
	}
	chosen, err := c.algorithmFor(p, d)
	if err != nil {
		return nil, err
	}
	scalar := func(x float64) *uint64 {
		if p.DType == tensor.Float64 {
			return new(math.Float64bits(x))
		}
		return new(uint64(math.Float32bits(float32(x))))
	}
	alpha, zero, one := scalar(p.Alpha), scalar(0), scalar(1)
	return func(s Stream, at Operands) error {
		defer runtime.KeepAlive(d)
		beta := one
		if at.Addend == 0 {
			beta, at.Addend = zero, at.Out
		}
		if p.HasBias {
			if err := set(&lt.descSet, d.operation, biasPointer, at.Bias); err != nil {
				return err
			}
		}
		return lt.matmul.call(c.blas.handle, d.operation, uintptr(unsafe.Pointer(alpha)), uintptr(at.B), d.left, uintptr(at.A), d.right,
			uintptr(unsafe.Pointer(beta)), uintptr(at.Addend), d.out, uintptr(at.Out), d.out,
			uintptr(unsafe.Pointer(chosen)), uintptr(at.Workspace), uintptr(p.Workspace), uintptr(s))
	}, nil
}
