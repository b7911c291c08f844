package gemm

import "github.com/kiln/kiln/internal/host/isa"

// Column multiplies rows of a, which start aStride apart, by one column. A panel would waste all but one lane on it.
func Column(level isa.Level, c, a []float32, aStride int, column []float32) {
	if level != isa.Generic {
		t := Batch{level: level, b: Stack{K: len(column)}}
		t.dots(c, a, column, aStride, 0)
		return
	}
	for r := range c {
		c[r] = 0
		for i, x := range a[r*aStride:][:len(column)] {
			c[r] += x * column[i]
		}
	}
}
