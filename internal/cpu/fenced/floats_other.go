//go:build !linux

package fenced

import "testing"

// Floats returns n zeros. Only Linux has the fence.
func Floats(_ testing.TB, n int) []float32 { return make([]float32, n) }
