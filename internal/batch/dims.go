package batch

import (
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
)

// The names of the symbols in a proof. Inference calls "?" those that it cannot express.
const (
	rowsName  = "#"
	otherName = "d"
)

// longestName keeps expressions, such as an image's size after many strides, from growing until
// inference gives up their names.
const longestName = 64

// positive returns a new symbol that is at least 1, as [Joins] makes each dimension of an input.
func positive(name string) graph.Dim { return graph.Named(name).Or(graph.Known(1)) }

func isFixed(d graph.Dim) bool {
	_, fixed := d.Int()
	return fixed
}

func mayCountRows(d graph.Dim) bool { return strings.ContainsAny(d.String(), rowsName+"?") }

// batchAxis finds the one dimension that depends on the number of rows, and is a multiple of it.
func (p *proof) batchAxis(shape graph.Shape) (axis int, ok bool) {
	axis = slices.IndexFunc(shape, mayCountRows)
	return axis, axis >= 0 && !mayCountRows(shape[axis].Div(p.rows)) && !slices.ContainsFunc(shape[axis+1:], mayCountRows)
}

// rename gives a short name to a size that is known not to depend on the number of rows.
func (p *proof) rename(d graph.Dim) graph.Dim {
	if !d.NonNegative() || !mayCountRows(d) && len(d.String()) <= longestName {
		return d
	}
	name := d.String()
	for _, pair := range p.renamed[name] {
		if pair[0].Equal(d) {
			return pair[1]
		}
	}
	short := graph.Named(otherName)
	p.renamed[name] = append(p.renamed[name], [2]graph.Dim{d, short})
	return short
}

// renameAll renames all dimensions but one, which may be -1.
func (p *proof) renameAll(dims []graph.Dim, except int) []graph.Dim {
	dims = slices.Clone(dims)
	for i, d := range dims {
		if i != except {
			dims[i] = p.rename(d)
		}
	}
	return dims
}
