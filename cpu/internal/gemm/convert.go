package gemm

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"

	"github.com/kiln/kiln/cpu/internal/vec"
	"github.com/kiln/kiln/internal/host/isa"
	"github.com/kiln/kiln/internal/host/pool"
)

// Source is a matrix of weights that is read a panel at a time, so that no float32 copy of it need exist.
type Source struct {
	Level isa.Level
	K, N  int
	// Fill writes the columns from col on to a matrix of one panel.
	Fill func(panel Packed, col int)
	// Then, if not nil, may change the values of each panel that has been filled.
	Then func(panels ...[]float32)
}

// Source returns scale times m.
func (m Matrix) Source(level isa.Level, scale float32) Source {
	return Source{Level: level, K: m.Rows, N: m.Cols, Fill: func(panel Packed, col int) { panel.Fill(m.Columns(col, panel.N), scale) }}
}

// Source returns a matrix in the form Floats.
func (b Packed) Source() Source {
	return Source{Level: b.level, K: b.K, N: b.N, Fill: func(panel Packed, col int) { copy(panel.data, b.from(0, col)) }}
}

// panelVisitor gives its function a copy of every so many panels.
type panelVisitor struct {
	Source
	every   int
	rooms   [][]float32
	runners []vec.Runner
	visit   func(worker int, run *vec.Runner, col int, panel []float32)
}

func (s Source) visit(threads, every int, visit func(worker int, run *vec.Runner, col int, panel []float32)) {
	threads = max(1, min(threads, s.K*s.N/every/leastWork))
	pool.For(threads, CeilDiv(s.N, every*PanelWidth(s.Level)), &panelVisitor{s, every, make([][]float32, threads), vec.NewRunners(s.Level, threads), visit})
}

func (v *panelVisitor) Chunk(worker, chunk int) {
	width := PanelWidth(v.Level)
	if v.rooms[worker] == nil {
		v.rooms[worker] = Aligned(v.K * width)
	}
	col := chunk * v.every * width
	cols := min(width, v.N-col)
	panel := v.rooms[worker][:PackedSize(v.Level, v.K, cols)]
	v.Fill(NewPacked(v.Level, panel, v.K, cols), col)
	if v.Then != nil {
		v.Then(panel)
	}
	v.visit(worker, &v.runners[worker], col, panel)
}

// Convert writes the matrix to b, whose form is not Floats, and reports whether that can hold it. Words need factors.
func (s Source) Convert(b Packed, factors []float32, threads int) bool {
	var (
		inverses []float32
		failed   atomic.Bool
	)
	if b.form.isWords() {
		inverses = make([]float32, s.K)
		for i, factor := range factors {
			b.factors()[i], inverses[i] = factor, 1/factor
		}
	}
	s.visit(threads, 1, func(_ int, _ *vec.Runner, col int, panel []float32) {
		if b.form == Tiles {
			b.tilePanel(col, panel)
		} else if b.form.isWords() && !b.roundPanel(col, panel, inverses) || !b.form.Rounds() && !b.narrowPanel(col, panel) {
			failed.Store(true)
		}
	})
	return !failed.Load()
}

// Choice is the form that some weights are kept in.
type Choice struct {
	Form Form
	// Refusal says why they are not rounded to words, if that was allowed.
	Refusal string
}

// Options say which forms weights may take.
type Options struct {
	Level   isa.Level
	Threads int
	Rounds  bool // products may be as inexact as TF32
	Coarse  bool // or even as bfloat16
}

// Rounded returns the fastest form that the options allow on this machine, or Floats if none beats that.
func (o Options) Rounded() Form {
	switch {
	case !o.Rounds:
		return Floats
	case o.Coarse && o.Level == isa.AVX512 && isa.HasAMX():
		return Tiles
	default:
		forms := append([]Form{Floats}, wordForms(o.Level)...)
		return forms[len(forms)-1]
	}
}

// Choose returns the rounded form for a k by n matrix, or Floats with the reason.
func (o Options) Choose(k, n int) Choice {
	switch form := o.Rounded(); {
	case !o.Rounds:
		return Choice{}
	case form == Floats:
		return Choice{Refusal: "this processor multiplies 16-bit integers no faster"}
	case k < leastWordSide || n < leastWordSide:
		return Choice{Refusal: "it has too few inputs or outputs to gain"}
	default:
		return Choice{Form: form}
	}
}

// Compact packs count matrices of one size in a form smaller than Floats, or returns nil if none suits.
// narrow is what NarrowForm says of them.
func (o Options) Compact(count int, narrow Form, source func(i int) Source) ([]float32, Choice) {
	k, n := source(0).K, source(0).N
	choice := o.Choose(k, n)
	for _, form := range []Form{choice.Form, narrow} {
		if form == Floats {
			continue
		}
		size := form.Size(o.Level, k, n)
		packed, fits := Aligned(count*size), true
		for i := 0; i < count && fits; i++ {
			var factors []float32
			if form.isWords() {
				factors, choice.Refusal = source(i).Balance(o.Threads)
			}
			if fits = factors != nil || !form.isWords(); fits {
				fits = source(i).Convert(form.Over(o.Level, packed[i*size:], k, n), factors, o.Threads)
			}
		}
		if fits {
			return packed, Choice{form, choice.Refusal}
		} else if form.Rounds() {
			choice.Refusal = cmp.Or(choice.Refusal, "a weight is too large")
		}
	}
	return nil, Choice{Floats, choice.Refusal}
}

// leastFactor keeps the values that are multiplied by a factor well inside float32's range.
const leastFactor = 0x1p-30

// Balance returns the factors of Words: for each row its greatest share of any column's peak.
// They are nil, with the reason, if words would be less exact than TF32.
func (s Source) Balance(threads int) (factors []float32, refusal string) {
	each := make([][]float32, threads)
	s.visit(threads, 1, func(worker int, run *vec.Runner, _ int, panel []float32) {
		if each[worker] == nil {
			each[worker] = make([]float32, 2*s.K)
		}
		normalise(run, panel, s.K)
		greatest, peaks := vec.Matrix(each[worker], 0), each[worker][s.K:]
		run.Fold(vec.RowPeak, peaks, vec.Operand{}, vec.Matrix(panel, len(panel)/s.K))
		run.Size(1, s.K).Map(vec.Max, greatest, greatest, vec.Matrix(peaks, 0))
	})
	factors = slices.Repeat([]float32{leastFactor}, s.K)
	for _, greatest := range each {
		for i, x := range greatest[:len(greatest)/2] {
			if factors[i] = max(factors[i], min(x, 1)); math.IsNaN(float64(x)) {
				return nil, "a weight is not finite"
			}
		}
	}
	if s.isSparse(factors) {
		return nil, "its weights are sparse, so rounding would let large inputs drown the few that an output reads"
	}
	return factors, ""
}

// normalise turns a panel of k rows into the share that each value has of its column's peak. An infinity becomes NaN.
func normalise(run *vec.Runner, panel []float32, k int) {
	width := len(panel) / k
	peaks := vec.Matrix(slices.Repeat([]float32{0x1p-100}, width), 0)
	values := vec.Matrix(panel, width)
	run.Size(k, width).Map(vec.Abs, values, values)
	run.Map(vec.Max, peaks, peaks, values)
	run.Map(vec.Div, values, values, peaks)
}

// isSparse reports whether many columns, in a sample, have nearly all their weight in a few rows, as
// a bank of filters has. The error of words follows all of a block's inputs, and that of TF32 only those few.
func (s Source) isSparse(factors []float32) bool {
	const sampledPanels, leastSupport, mostSparse = 4, 1.0 / 12, 1.0 / 8 // normal weights have a support of 0.64
	var columns, sparse float64
	s.visit(1, max(1, s.N/PanelWidth(s.Level)/sampledPanels), func(_ int, run *vec.Runner, _ int, panel []float32) {
		width := len(panel) / s.K
		sums, squares, values := make([]float32, width), make([]float32, width), vec.Matrix(panel, width)
		run.Size(s.K, width).Map(vec.Div, values, values, vec.Column(factors))
		normalise(run, panel, s.K)
		run.Map(vec.Add, vec.Matrix(sums, 0), vec.Matrix(sums, 0), values)
		run.Map(vec.MulAdd, vec.Matrix(squares, 0), values, values, vec.Matrix(squares, 0))
		for j, sum := range sums {
			if squares[j] >= 1 {
				if columns++; sum*sum < leastSupport*float32(s.K)*squares[j] {
					sparse++
				}
			}
		}
	})
	return sparse > mostSparse*columns
}

// RoundFrom fills b, whose form Rounds, from a matrix of Floats that is not constant, and allocates nothing. spare has
// room for K values. It reports false if some rows are too much smaller than others, or any is not finite.
func (b Packed) RoundFrom(from Packed, run *vec.Runner, spare []float32) bool {
	width := PanelWidth(b.level)
	if b.form == Tiles {
		for col := 0; col < b.N; col += width {
			b.tilePanel(col, from.from(0, col))
		}
		return true
	}
	factors := b.factors()
	clear(factors)
	for col := 0; col < b.N; col += width {
		run.Size(b.K, b.width(col)).Fold(vec.RowPeak, spare, vec.Operand{}, vec.Matrix(from.from(0, col), b.width(col)))
		run.Size(1, b.K).Map(vec.Max, vec.Matrix(factors, 0), vec.Matrix(factors, 0), vec.Matrix(spare, 0))
	}
	peak := slices.Max(factors)
	if !(peak > 0x1p-60 && peak < 0x1p60) {
		return false
	}
	for i, x := range factors {
		if x > 0 && x < leastFactor*peak {
			return false
		}
		factors[i] = max(x/peak, leastFactor)
		spare[i] = 1 / factors[i]
	}
	for col := 0; col < b.N; col += width {
		if !b.roundPanel(col, from.from(0, col), spare) {
			return false
		}
	}
	return true
}
