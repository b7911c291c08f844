// Package weights has the formats in which the CPU keeps the constant operand of a product.
//
// A format is one file. It implements [Format], which packs a node's constants into [Weights]; those
// tell their size, give a row, and make a [Product]. Kernels see nothing else of a format, and a
// [Store] packs and counts for all of them.
package weights

import (
	"github.com/kiln/kiln/cpu/internal/gemm"
	"github.com/kiln/kiln/tensor"
)

// Format says how a node's constants hold one or more matrices, each with a row of K weights for
// each of a product's N columns. It is a comparable value, and equal formats pack alike.
type Format interface {
	// Operands returns the positions of the operands that Pack reads. The node may omit some.
	Operands() []int
	// Pack lays the weights out for a target's kernels. It keeps none of the constants' memory.
	Pack(constants []*tensor.Tensor, on Target) Weights
}

// Target is what weights are packed for.
type Target struct {
	gemm.Options
	// Flush is given the float32 values that kernels will multiply, to zero the subnormal ones if it should.
	Flush func(packed ...[]float32)
}

// Table is all that a gather needs of weights. The rows of several matrices follow each other.
type Table interface {
	// Row fills dst, of K values, with a row. It allocates nothing.
	Row(dst []float32, row int)
}

// Weights are packed matrices, which any number of products may read at once.
type Weights interface {
	Table
	// Size returns the bytes that they take.
	Size() int
	// FusesEpilogue reports whether their products apply a gemm.Epilogue. All take a gemm.Finisher.
	FusesEpilogue() bool
	// NewProduct returns a product that has no plan yet.
	NewProduct() Product
}

// Product multiplies float32 rows by weights, for one run at a time. No method allocates.
type Product interface {
	// Plan chooses the work: for each pair, matrix A of so many rows times matrix B of the weights.
	// The results lie one below the other. It keeps the pairs.
	Plan(rows int, pairs []gemm.Pair)
	// Scratch returns the number of values of working memory that the plan needs.
	Scratch() int
	// Next returns the operands of the next run, for the caller to fill in, apart from B.
	Next() *gemm.Operands
	// RunNext multiplies, and then forgets the operands.
	RunNext()
}
