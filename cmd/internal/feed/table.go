package feed

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// EmptyRows says what an empty row among a table's samples is. Empty makes it an error.
type EmptyRows string

// The meanings of an empty row.
const (
	SkipEmptyRows EmptyRows = "skip"
	KeepEmptyRows EmptyRows = "keep" // as a sample whose values are all missing
)

// table is a CSV file whose form is being told from its first rows.
type table struct {
	Reader
	path      string
	text      contents
	delimiter rune
	top       []row
	header    []string // nil for none
	above     int      // the rows above the first sample
}

func (t *table) note(message error) {
	if t.Note != nil {
		t.Note(fmt.Errorf("%s: %w", t.path, message))
	}
}

// tableParts gives each input the column that bears its name, or else one input the whole table.
func (r Reader) tableParts(path string, file contents, name string) (_ []part, err error) {
	isName := func(cell string) bool {
		if r.Columns != nil {
			return slices.ContainsFunc(r.Columns, func(heading string) bool { return strings.EqualFold(heading, cell) })
		}
		in := r.inputOfColumn(cell)
		return r.Header != WithoutHeader && in != nil && (name == "" || name == in.Value.Name)
	}
	t := &table{Reader: r, path: path, text: file}
	if t.delimiter, t.top, err = file.split(isName); err != nil {
		return nil, err
	}
	for i, candidate := range t.top {
		isTitle := t.delimiter != noDelimiter && candidate.filled() == 1 && candidate.cells[0] != ""
		if slices.ContainsFunc(candidate.cells, isName) && !isTitle {
			t.header, t.above = candidate.cells, i+1
			break
		}
		if r.Columns == nil && !isTitle && (candidate.filled() < 2 || !isWord(candidate.cells[0])) && slices.ContainsFunc(candidate.cells, isNumber) {
			break
		}
	}
	if r.Columns != nil && t.header == nil {
		return nil, fmt.Errorf("no row has any of the headings %q", r.Columns)
	}
	if r.Columns != nil || t.header == nil {
		return []part{{name, t.whole}}, nil
	}
	var parts []part
	for column, heading := range t.header {
		if isName(heading) {
			parts = append(parts, part{r.inputOfColumn(heading).Value.Name, func(declared graph.Type) (tensor.Value, error) {
				matrix, err := t.read([]int{column}, nil, elementType(declared))
				if err != nil {
					return nil, err
				}
				return matrix.Reshape(matrix.Len())
			}})
		}
	}
	return parts, nil
}

// whole reads the table as one tensor, with a sample in each row.
func (t *table) whole(declared graph.Type) (tensor.Value, error) {
	if t.header == nil {
		if err := t.findHeader(elementType(declared)); err != nil {
			return nil, err
		}
	}
	if t.above == len(t.top) {
		return nil, errors.New("no row follows the header")
	}
	if t.maySplitDecimals(declared) {
		first := t.top[t.above]
		return nil, fmt.Errorf("line %d: the comma in %q could mark decimals or split two columns: write decimal points, or name both columns",
			first.line, strings.Join(first.cells, ","))
	}
	data, blank := t.dataColumns()
	columns, err := t.arrange(t.header, data)
	if err != nil {
		return nil, err
	}
	if t.Columns != nil {
		blank = nil
	}
	matrix, err := t.read(columns, blank, elementType(declared))
	if err != nil {
		return nil, err
	}
	return asSamples(matrix, declared), nil
}

var wholeAndFraction = regexp.MustCompile(`^[-+]?\d+,\d+$`)

// maySplitDecimals recognises one column of decimal commas, which has no other delimiter to go by,
// under a single heading or for an input that takes a single column.
func (t *table) maySplitDecimals(declared graph.Type) bool {
	body := t.top[t.above:]
	sample, known := sampleShape(declared)
	wantsOne, underOne := known && ops.Product(sample) == 1 && len(body) > 1, t.above > 0 && len(t.top[t.above-1].cells) == 1
	return t.delimiter == ',' && t.Columns == nil && elementType(declared).IsFloat() && (wantsOne || !known && underOne) &&
		!slices.ContainsFunc(body, func(r row) bool { return !wholeAndFraction.MatchString(strings.Join(r.cells, ",")) })
}

func (t *table) width() int {
	if t.header != nil {
		return len(t.header)
	}
	return len(t.top[t.above].cells)
}

// dataColumns leaves out the index that pandas writes, and the blank columns: those with neither heading
// nor data, but without a header only at the sides, since any other may hold missing values.
func (t *table) dataColumns() (data, blank []int) {
	hasData := func(from, to int) bool {
		return slices.ContainsFunc(t.top[t.above:], func(r row) bool {
			return slices.ContainsFunc(r.cells[min(from, len(r.cells)):min(to, len(r.cells))], isFilled)
		})
	}
	for column := range t.width() {
		switch {
		case t.header == nil && (!hasData(0, column+1) || !hasData(column, t.width())), t.header != nil && t.header[column] == "" && !hasData(column, column+1):
			blank = append(blank, column)
		case t.header != nil && (indexHeading.MatchString(t.header[column]) || column == 0 && t.header[0] == "" && t.width() > 1):
		default:
			data = append(data, column)
		}
	}
	return data, blank
}

// read returns some columns as a matrix with a row for each sample. The blank ones must stay so.
func (t *table) read(columns, blank []int, dtype tensor.DType) (*tensor.Tensor, error) {
	if len(columns) == 0 {
		return nil, errors.New("no column has data")
	}
	values, marks, width, last := newElements(dtype), newDecimals(t.delimiter), t.width(), slices.Max(columns)
	seen, samples := 0, 0
	add := func(line int, cells []string) (err error) {
		for _, column := range columns {
			cell := cells[column]
			if dtype != tensor.String && t.delimiter == noDelimiter {
				cell = strings.Trim(cell, ",;") // of blank columns
			}
			if cell == "" {
				cell, err = missing(dtype)
			} else if dtype != tensor.String {
				cell = marks.withPoint(cell, line, column)
			}
			if err == nil {
				err = values.add(cell)
			}
			if err != nil {
				return fmt.Errorf("line %d, column %d: %w", line, column+1, err)
			}
		}
		samples++
		return nil
	}
	err := t.text.eachRow(t.delimiter, func(r row) (err error) {
		if seen++; seen <= t.above {
			return nil
		}
		for line := r.line - r.gap; err == nil && line < r.line && t.EmptyRows != SkipEmptyRows && (samples > 0 || t.header != nil); line++ {
			if t.EmptyRows != KeepEmptyRows {
				return fmt.Errorf("line %d is empty, and could be a gap or a sample of missing values: give --empty-rows skip or keep", line)
			}
			err = add(line, make([]string, width))
		}
		if err != nil {
			return err
		}
		if len(r.cells) <= last || slices.ContainsFunc(r.cells[min(width, len(r.cells)):], isFilled) {
			return fmt.Errorf("line %d has %d cells, and the rows above it have %d", r.line, len(r.cells), width)
		}
		for _, column := range blank {
			if column < len(r.cells) && isFilled(r.cells[column]) {
				return fmt.Errorf("line %d has a value in column %d, which has no heading and is blank above it: give it one", r.line, column+1)
			}
		}
		return add(r.line, r.cells)
	})
	if err == nil && samples == 0 {
		err = errors.New("no row follows the header")
	}
	if err = errors.Join(err, marks.check()); err != nil {
		return nil, err
	}
	return values.tensor(samples, len(columns))
}
