package simt_test

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// evaluate runs statements in a thread for each pair of inputs, which they find in %d0 and %d1, with
// the low halves in %r0 and %r1 and the high ones in %r2 and %r3. It returns %d7, or else %r7.
func evaluate(t *testing.T, statements string, x, y []uint64) []uint64 {
	t.Helper()
	spread := func(values []uint64) *tensor.Tensor {
		pairs := make([]uint64, 2*len(values))
		for i, v := range values {
			pairs[2*i] = v
		}
		return ops.Make(tensor.Uint64, pairs, len(pairs))
	}
	c := call{blocks: 1, threads: len(x), a: spread(x), b: spread(y), c: spread(x)}
	err := c.run(module(`
ld.global.u64 %d0, [%a];
ld.global.u64 %d1, [%b];
mov.b64 {%r0, %r2}, %d0;
mov.b64 {%r1, %r3}, %d1;
mov.b64 %d7, 0;
mov.b32 %r7, 0;
`+statements+`
cvt.u64.u32 %d6, %r7;
or.b64 %d7, %d7, %d6;
st.global.u64 [%c], %d7;`), "k")
	if err != nil {
		t.Fatal(err)
	}
	results := make([]uint64, len(x))
	for i := range results {
		results[i] = ops.Must(tensor.Data[uint64](c.c))[2*i]
	}
	return results
}

func f32(x float32) uint64 { return uint64(math.Float32bits(x)) }

// The answers follow from the text of the PTX manual.
func TestInstructionsAtTheirEdges(t *testing.T) {
	const minusOne, nan = math.MaxUint32, 0x7fffffff
	const toHalf = " %h0, %r0; cvt.u32.u16 %r7, %h0;"
	for _, c := range []struct {
		statements string
		x, y, want uint64
	}{
		{"mul.hi.u32 %r7, %r0, %r1;", minusOne, 2, 1},
		{"mul.hi.s32 %r7, %r0, %r1;", minusOne, 2, minusOne},
		{"mul.hi.s64 %d7, %d0, %d1;", 1 << 63, 4, math.MaxUint64 - 1},
		{"mul.wide.s32 %d7, %r0, %r1;", minusOne, 3, math.MaxUint64 - 2},
		{"add.cc.u32 %r4, %r0, %r1; addc.u32 %r7, 5, 0;", minusOne, 1, 6},
		{"sub.cc.u32 %r4, %r0, %r1; subc.u32 %r7, 5, 0;", 0, 1, 4},
		{"div.s32 %r7, %r0, %r1;", 1<<32 - 7, 2, 1<<32 - 3},
		{"rem.s32 %r7, %r0, %r1;", 1<<32 - 7, 2, minusOne},
		{"min.s32 %r7, %r0, %r1;", minusOne, 1, minusOne},
		{"min.u32 %r7, %r0, %r1;", minusOne, 1, 1},
		{"shr.s32 %r7, %r0, %r1;", 1 << 31, 40, minusOne},
		{"shl.b32 %r7, %r0, %r1;", 1, 32, 0},
		{"shf.l.wrap.b32 %r7, %r0, %r1, 36;", 0xa0000000, 1, 0x1a},
		{"bfe.s32 %r7, %r0, 4, 4;", 0xf0, 0, minusOne},
		{"bfe.u32 %r7, %r0, 28, 8;", 0xa0000000, 0, 0xa},
		{"bfi.b32 %r7, %r0, %r1, 8, 4;", 0x15, 0xffff, 0xf5ff},
		{"prmt.b32 %r7, %r0, %r1, 0xb740;", 0x83020109, 0x07060504, 0xff070409},
		{"lop3.b32 %r7, %r0, %r1, 0xaa, 0x1a;", 0xf0, 0xcc, 0x1a},
		{"clz.b32 %r7, %r0;", 0, 0, 32},
		{"bfind.u32 %r7, %r0;", 0, 0, minusOne},
		{"cvt.s64.s8 %d7, %r0;", 0x180, 0, 1<<64 - 128},
		{"cvt.rzi.s32.f32 %r7, %r0;", f32(3e9), 0, math.MaxInt32},
		{"cvt.rzi.u32.f32 %r7, %r0;", f32(-1.5), 0, 0},
		{"cvt.rzi.s32.f32 %r7, %r0;", nan, 0, 0},
		{"cvt.rni.f32.f32 %r7, %r0;", f32(2.5), 0, f32(2)},
		{"cvt.rn.f32.u64 %r7, %d0;", 1<<60 + 1<<36 + 1, 0, f32(0x1p60 + 0x1p37)},
		{"cvt.rn.f16.f32" + toHalf, f32(65520), 0, 0x7c00},
		{"cvt.rz.f16.f32" + toHalf, f32(1e9), 0, 0x7bff},
		{"cvt.rn.f16.f32" + toHalf, f32(0x3p-25), 0, 2},
		{"cvt.rn.bf16.f32" + toHalf, 0x3f818000, 0, 0x3f82},
		{"cvt.rn.f16x2.f32 %r7, %r0, %r1;", f32(1), f32(2), 0x3c004000},
		{"cvt.rna.tf32.f32 %r7, %r0;", 0x3f801000, 0, 0x3f802000},
		{"add.rm.f32 %r7, %r0, %r1;", f32(1), f32(-1), 1 << 31},
		{"add.rp.f32 %r7, %r0, %r1;", f32(1), f32(0x1p-100), f32(1) + 1},
		{"mul.ftz.f32 %r7, %r0, %r1;", f32(0x1p-100), f32(0x1p-30), 0},
		{"add.sat.f32 %r7, %r0, %r1;", nan, 0, 0},
		{"max.f32 %r7, %r0, %r1;", nan, f32(-2), f32(-2)},
		{"max.NaN.f32 %r7, %r0, %r1;", f32(1), nan, nan},
		{"copysign.f32 %r7, %r0, %r1;", f32(-1), f32(2), f32(-2)},
		{"setp.ne.f32 %p1, %r0, %r1; selp.u32 %r7, 1, 2, %p1;", nan, 0, 2},
		{"setp.neu.f32 %p1, %r0, %r1; selp.u32 %r7, 1, 2, %p1;", nan, 0, 1},
	} {
		if got := evaluate(t, c.statements, []uint64{c.x}, []uint64{c.y})[0]; got != c.want {
			t.Errorf("%s of %#x and %#x: got %#x, want %#x", c.statements, c.x, c.y, got, c.want)
		}
	}
}

func TestFusedMultiplyAddRoundsOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	exact := func(bits uint64) *big.Float {
		return new(big.Float).SetPrec(1000).SetFloat64(float64(math.Float32frombits(uint32(bits))))
	}
	x, y := make([]uint64, 1024), make([]uint64, 1024)
	for i := range x { // products of two 13-bit numbers often lie on a tie, which the addend breaks
		short := func() uint64 { return f32(float32(random.IntN(1<<12) + 1<<12)) }
		x[i], y[i] = short()|f32(float32(math.Ldexp(random.NormFloat64(), 30-random.IntN(100))))<<32, short()
	}
	for name, mode := range map[string]big.RoundingMode{"rn": big.ToNearestEven, "rz": big.ToZero, "rm": big.ToNegativeInf, "rp": big.ToPositiveInf} {
		for i, got := range evaluate(t, "fma."+name+".f32 %r7, %r0, %r1, %r2;", x, y) {
			sum := exact(x[i])
			sum.Add(sum.Mul(sum, exact(y[i])), exact(x[i]>>32))
			if want, _ := sum.SetMode(mode).SetPrec(24).Float32(); got != f32(want) {
				t.Fatalf("fma.%s of %#x and %#x: got %#x, want %#x", name, x[i], y[i], got, f32(want))
			}
		}
	}
}
