package graph

import (
	"cmp"
	"math/rand/v2"
	"testing"
)

// sampled is a Dim with its value in each of the runs in which it is defined.
type sampled struct {
	dim    Dim
	values map[int]int
}

// dimRules pairs each operation with its meaning on integers, where it has one.
var dimRules = []struct {
	onDims func(d, e Dim) Dim
	onInts func(a, b int) (int, bool)
	sizes  bool // it is for operands that are never negative
}{
	{Dim.Add, func(a, b int) (int, bool) { return a + b, true }, false},
	{Dim.Sub, func(a, b int) (int, bool) { return a - b, true }, false},
	{Dim.Mul, func(a, b int) (int, bool) { return a * b, max(a, -a, b, -b) < 1<<15 }, false},
	{Dim.Min, func(a, b int) (int, bool) { return min(a, b), true }, false},
	{func(d, _ Dim) Dim { return d.AtLeastZero() }, func(a, _ int) (int, bool) { return max(a, 0), true }, false},
	{Dim.Or, func(a, b int) (int, bool) { return cmp.Or(a, b), true }, true},
	{Dim.Div, func(a, b int) (int, bool) { return a / cmp.Or(b, 1), b != 0 }, false},
	{
		func(d, e Dim) Dim { merged, _ := d.Broadcast(e); return merged },
		func(a, b int) (int, bool) { return max(a, b) * min(a, b, 1), a == b || a == 1 || b == 1 },
		true,
	},
}

func TestDimClaimsHoldForIntegers(t *testing.T) {
	for seed := range uint64(400) {
		r := rand.New(rand.NewPCG(seed, 0))
		pool := []sampled{{dim: Named("n")}, {dim: Named("n")}, {dim: UnknownInt()}, {dim: Known(1)}, {dim: Known(r.IntN(7) - 2)}}
		for i := range pool {
			pool[i].values = map[int]int{}
			for run := range 64 {
				constant, _ := pool[i].dim.Int()
				pool[i].values[run] = []int{run % 4, run / 4 % 4, run/16*2 - 3, constant, constant}[i]
			}
		}
		for range 25 {
			a, b, rule := pool[r.IntN(len(pool))], pool[r.IntN(len(pool))], dimRules[r.IntN(len(dimRules))]
			if rule.sizes && (!a.dim.NonNegative() || !b.dim.NonNegative()) {
				continue
			}
			c := sampled{rule.onDims(a.dim, b.dim), map[int]int{}}
			for run, x := range a.values {
				y, defined := b.values[run]
				if z, valid := rule.onInts(x, y); valid && defined {
					c.values[run] = z
				}
			}
			checkClaims(t, c, pool)
			pool = append(pool, c)
		}
	}
}

func checkClaims(t *testing.T, c sampled, others []sampled) {
	t.Helper()
	for _, other := range others {
		difference := c.dim.Sub(other.dim)
		constant, known := difference.Int()
		equal, atLeast := c.dim.Equal(other.dim), difference.NonNegative()
		for run, x := range c.values {
			if y, defined := other.values[run]; defined && (known && x-y != constant || equal && x != y || atLeast && x < y) {
				t.Fatalf("%s is %d and %s is %d, but their difference is %s", c.dim, x, other.dim, y, difference)
			}
		}
	}
}

func TestDimRecognisesEqualQuantities(t *testing.T) {
	n, m := Named("n"), Named("m")
	both, _ := n.Broadcast(m)
	again, _ := m.Broadcast(both)
	for _, pair := range [][2]Dim{
		{n.Add(m).Mul(n.Sub(m)), n.Mul(n).Sub(m.Mul(m))},
		{Shape{n, m, Known(384)}.Size().Div(n.Times(32)), m.Times(12)},
		{n.Plus(1).Div(Known(2)), Known(1).Add(n).Div(Known(2))},
		{n.Plus(3).Sub(n), Known(3)},
		{both, again},
	} {
		if !pair[0].Equal(pair[1]) {
			t.Errorf("%s is not seen to equal %s", pair[0], pair[1])
		}
	}
}

func TestDimStaysSmall(t *testing.T) {
	d := Unknown()
	for range 200 {
		d = d.Mul(d.Add(Unknown()))
	}
	if len(d.key()) > 4*maxKey || !d.NonNegative() {
		t.Errorf("got %s", d)
	}
}

func TestBroadcast(t *testing.T) {
	n := Named("n")
	got, err := Broadcast(Shape{n, Known(1), n}, KnownShape(0, 3), nil)
	if err != nil || got.String() != "[n,0,3]" {
		t.Errorf("got %s, %v", got, err)
	}
	if got, err := Broadcast(KnownShape(2), KnownShape(0)); err == nil {
		t.Errorf("2 and 0 broadcast to %s", got)
	}
}
