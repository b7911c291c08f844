package graph

import (
	"slices"
	"testing"
)

func TestFormulasAgreeWithKnownDims(t *testing.T) {
	dims := func(a, b Dim) []Dim {
		wide, _ := a.Min(Known(1)).Broadcast(b)
		return []Dim{a.Times(3).Mul(b).Plus(2), a.Or(b), a.Div(b.Plus(1)), a.Sub(b).AtLeastZero(), a.Min(b), wide.Mul(a.Min(Known(1)))}
	}
	a, b := Named("a"), Named("b")
	var f Formulas
	if missing := f.Missing(a.Or(b)); len(missing) != 2 {
		t.Fatalf("%v are missing", missing)
	}
	f.Give(a)
	f.Give(b)
	var slots, results []int
	for _, d := range dims(a, b) {
		slots = append(slots, f.Add(d))
	}
	for i := range 16 {
		results = f.Evaluate([]int{i / 4, i % 4}, results)
		got := make([]int, len(slots))
		for j, slot := range slots {
			got[j] = results[slot]
		}
		if want, _ := Shape(dims(Known(i/4), Known(i%4))).Ints(); !slices.Equal(got, want) {
			t.Errorf("a=%d, b=%d: got %v, want %v", i/4, i%4, got, want)
		}
	}
}
