package feed

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// inputOfColumn returns the input that a heading names, unless that could take several columns.
func (r Reader) inputOfColumn(heading string) *graph.Input {
	in := r.find(heading)
	for i := 0; in == nil && len(r.Inputs) > 1 && i < len(r.Inputs); i++ {
		if strings.EqualFold(r.Inputs[i].Value.Name, heading) {
			in = &r.Inputs[i]
		}
	}
	if in == nil {
		return nil
	}
	if sample, known := sampleShape(in.Declared); known && ops.Product(sample) != 1 || !known && len(r.Inputs) == 1 {
		return nil
	}
	return in
}

// indexHeading is what pandas calls an index that it has read back as a column.
var indexHeading = regexp.MustCompile(`^Unnamed: 0(\.\d+)?$`)

// arrange returns the columns that make one tensor: those of --columns, or else the given ones in the
// order that the first table of their folder had.
func (r Reader) arrange(header []string, columns []int) ([]int, error) {
	wanted := r.Columns
	if wanted == nil && r.firstHeadings != nil && header != nil {
		headings := make([]string, len(columns))
		for i, column := range columns {
			headings[i] = header[column]
		}
		if *r.firstHeadings == nil {
			*r.firstHeadings = headings
		}
		if wanted = *r.firstHeadings; slices.Equal(wanted, headings) {
			return columns, nil
		} else if len(wanted) != len(headings) {
			return nil, fmt.Errorf("it has the columns %q, and the folder's first table has %q: choose some with --columns", headings, wanted)
		}
	}
	if wanted == nil {
		return columns, nil
	}
	columns = make([]int, len(wanted))
	for i, heading := range wanted {
		matches := func(cell string) bool { return cell == heading }
		if !slices.Contains(header, heading) {
			matches = func(cell string) bool { return strings.EqualFold(cell, heading) }
		}
		if columns[i] = slices.IndexFunc(header, matches); columns[i] < 0 {
			return nil, fmt.Errorf("it has no heading %q, only %q: the columns are those of --columns, or of a folder's first table", heading, header)
		} else if slices.ContainsFunc(header[columns[i]+1:], matches) {
			return nil, fmt.Errorf("it has the heading %q twice", heading)
		}
	}
	return columns, nil
}

// asSamples gives a matrix with a sample in each row a shape that suits the input.
func asSamples(matrix *tensor.Tensor, declared graph.Type) *tensor.Tensor {
	rows, columns := matrix.Dim(0), matrix.Dim(1)
	shapes := [][]int{matrix.Shape(), batched(matrix.Shape())}
	sample, known := sampleShape(declared)
	if known {
		shapes = append(shapes, slices.Concat([]int{rows}, sample))
	}
	if columns == 1 || rows == 1 {
		shapes = append(shapes, []int{matrix.Len()}, []int{}, batched(sample))
	} else if len(sample) > 2 && slices.Equal(sample[len(sample)-2:], matrix.Shape()) {
		shapes = append(shapes, batched(sample))
	}
	return reshapeToFirst(matrix, declared, shapes...)
}
