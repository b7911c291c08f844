package weights

import (
	"weak"

	"github.com/kiln/kiln/cpu/internal/nbits"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/tensor"
)

// Store packs each constant of a model once, since the branches of an If, and the steps of an
// unrolled loop, share their weights. It counts all that kernels keep. The zero Store is empty.
type Store struct {
	packed map[key]any
	bytes  int
	latest *nbits.Weights // nodes are compiled in the order in which they run
}

// key identifies packed weights without keeping the originals alive.
type key struct {
	form      any
	constants [4]weak.Pointer[tensor.Tensor]
}

// Once returns what pack makes of up to four constants, which may be nil, and counts the bytes
// that it reports. form is a comparable value with all else that decides the result.
func Once[P any](s *Store, form any, constants []*tensor.Tensor, pack func() (packed P, bytes int)) P {
	k := key{form: form}
	for i, t := range constants {
		k.constants[i] = weak.Make(t)
	}
	if packed, found := s.packed[k]; found {
		return packed.(P)
	}
	if s.packed == nil {
		s.packed = map[key]any{}
	}
	packed, bytes := pack()
	s.packed[k] = packed
	s.Count(bytes)
	return packed
}

// Pack returns a node's weights in a format, and the positions of the operands that they replace.
func (s *Store) Pack(n *graph.Node, format Format, on Target) (w Weights, absorbed []int) {
	var read []*tensor.Tensor
	constants := make([]*tensor.Tensor, len(n.Inputs))
	for _, at := range format.Operands() {
		constants[at] = n.Inputs[at].Const()
		if read = append(read, constants[at]); constants[at] != nil {
			absorbed = append(absorbed, at)
		}
	}
	return Once(s, format, read, func() (Weights, int) {
		packed := format.Pack(constants, on)
		if n, ok := packed.(*narrow); ok && len(n.matrices) == 1 {
			if s.latest != nil {
				s.latest.Next = n.matrices[0]
			}
			s.latest = n.matrices[0]
		}
		return packed, packed.Size()
	}), absorbed
}

// Count adds bytes that one kernel has packed for itself.
func (s *Store) Count(bytes int) { s.bytes += bytes }

// Bytes returns the size of all that has been packed.
func (s *Store) Bytes() int { return s.bytes }

// Forget lets go of the weights, which then live as long as their kernels.
func (s *Store) Forget() { s.packed, s.latest = nil, nil }
