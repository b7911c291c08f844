package simt

import "github.com/kiln/kiln/cuda/internal/sim/ptx"

// The top byte of a generic address names a window. Each tensor of a launch has its own, so a
// pointer that strays from one can never land in its neighbour.
const (
	absoluteWindow = iota // the card's own addresses
	sharedWindow
	localWindow
	paramWindow
	firstRegionWindow // the module's variables, and then the tensors

	windowShift = 56
	windowMask  = 1<<windowShift - 1
)

// regionStart is in the middle of a window, which leaves room to stray either way.
func regionStart(window int) uint64 { return uint64(window)<<windowShift | 1<<(windowShift-1) }

var windowOf = map[ptx.Space]uint64{ptx.Shared: sharedWindow, ptx.Local: localWindow, ptx.Param: paramWindow}

const (
	firstShared = 1024 // cards keep what lies below for themselves
	sharedGap   = 128  // between variables, to catch an overrun
	rankShift   = 24   // above it, a shared::cluster address has its block's rank plus one
)

type span struct{ start, bytes uint64 }

func alignUp[T int | uint64](n T, alignment int) T {
	return (n + T(alignment) - 1) / T(alignment) * T(alignment)
}

// placeVariables gives an address in its own space to each variable that the code names.
func (p *Program) placeVariables() {
	for _, v := range p.Parameters {
		start := alignUp(p.ParameterBytes, v.Alignment)
		p.addresses[v], p.ParameterBytes = uint64(start), start+v.Bytes
	}
	p.dynamicAt = firstShared
	var dynamic []*ptx.Variable
	for _, in := range p.Code {
		visitOperands(in.Operands, func(o ptx.Operand) {
			v := o.Variable
			if _, placed := p.addresses[v]; v == nil || placed {
				return
			}
			switch {
			case v.Dynamic:
				p.addresses[v], dynamic, p.hasDynamic = 0, append(dynamic, v), true
			case v.Space == ptx.Shared:
				start := alignUp(p.dynamicAt, v.Alignment)
				p.addresses[v], p.shared = start, append(p.shared, span{start, uint64(v.Bytes)})
				p.dynamicAt, p.StaticShared = alignUp(start+uint64(v.Bytes), 16)+sharedGap, p.StaticShared+v.Bytes
			case v.Space == ptx.Local:
				start := alignUp(p.localBytes, v.Alignment)
				p.addresses[v], p.localBytes = uint64(start), start+v.Bytes
			default:
				p.addresses[v], p.globals = regionStart(firstRegionWindow+len(p.globals)), append(p.globals, v)
			}
		})
	}
	for _, v := range dynamic {
		p.dynamicAt = alignUp(p.dynamicAt, v.Alignment)
	}
	for _, v := range dynamic {
		p.addresses[v] = p.dynamicAt
	}
}

func visitOperands(operands []ptx.Operand, visit func(ptx.Operand)) {
	for _, o := range operands {
		visit(o)
		visitOperands(o.List, visit)
	}
}
