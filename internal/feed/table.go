package feed

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/tensor"
)

// table is the rows of a CSV file that are not blank.
type table struct {
	rows      []row
	delimiter rune
}

type row struct {
	line  int
	cells []string
}

// parseTable takes the first delimiter that splits the last row. Commas come last, because with
// the others they may be decimal marks.
func parseTable(text []byte) (t table, err error) {
	for _, delimiter := range "\t;," {
		if t, err = splitTable(text, delimiter); err == nil && len(t.rows) > 0 && len(t.rows[len(t.rows)-1].cells) > 1 {
			break
		}
	}
	if err == nil && len(t.rows) == 0 {
		err = errors.New("the file has no rows")
	}
	return t, err
}

func splitTable(text []byte, delimiter rune) (table, error) {
	t := table{delimiter: delimiter}
	reader := csv.NewReader(bytes.NewReader(text))
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = delimiter, -1, delimiter != '\t'
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return t, nil
		} else if err != nil {
			return t, err
		}
		for i, cell := range cells {
			cells[i] = strings.TrimSpace(cell)
		}
		if line, _ := reader.FieldPos(0); slices.ContainsFunc(cells, isFilled) {
			t.rows = append(t.rows, row{line, cells})
		}
	}
}

func isFilled(cell string) bool { return cell != "" }

func isNumber(cell string) bool {
	_, err := parseNumber(strings.Replace(cell, ",", ".", 1))
	return err == nil
}

// tableParts gives each input the column that bears its name, or else one input the whole table.
func (r Reader) tableParts(text []byte, name string) ([]part, error) {
	t, err := parseTable(text)
	if err != nil {
		return nil, err
	}
	for at, header := range t.rows {
		var parts []part
		body := table{t.rows[at+1:], t.delimiter}
		for column, cell := range header.cells {
			if in := r.inputOfColumn(cell); in != nil && (name == "" || name == in.Value.Name) {
				parts = append(parts, part{in.Value.Name, func(declared graph.Type) (tensor.Value, error) {
					return body.tensor([]int{column}, len(header.cells), elementType(declared), len(body.rows))
				}})
			}
		}
		if parts != nil {
			return parts, nil
		}
		if slices.ContainsFunc(header.cells, isNumber) {
			break
		}
	}
	return []part{{name, t.whole}}, nil
}

// inputOfColumn returns the input that a heading names, unless it takes several columns.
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
	if sample, known := sampleShape(in.Declared); known && ops.Product(sample) != 1 {
		return nil
	}
	return in
}

// whole reads the table as one tensor, with a sample in each row.
func (t table) whole(declared graph.Type) (tensor.Value, error) {
	dtype := elementType(declared)
	var header []string
	for dtype != tensor.String && len(t.rows) > 0 && !slices.ContainsFunc(t.rows[0].cells, isNumber) {
		header, t.rows = t.rows[0].cells, t.rows[1:] // titles come before the header
	}
	if len(t.rows) == 0 {
		return nil, errors.New("no row has a number")
	}
	if header == nil && dtype.IsFloat() && len(t.rows) > 1 && countsColumns(t.rows[0].cells) {
		return nil, fmt.Errorf("line %d could be data or the numbers of the columns: remove it, or put names above it", t.rows[0].line)
	}
	columns := t.dataColumns(header)
	rows := len(t.rows)
	matrix, err := t.tensor(columns, len(t.rows[0].cells), dtype, rows, len(columns))
	if err != nil {
		return nil, err
	}
	shapes := [][]int{matrix.Shape(), batched(matrix.Shape())}
	if sample, known := sampleShape(declared); known {
		shapes = append(shapes, slices.Concat([]int{rows}, sample))
	}
	if sample, _ := sampleShape(declared); len(columns) == 1 || rows == 1 {
		shapes = append(shapes, []int{matrix.Len()}, []int{}, batched(sample))
	} else if len(sample) > 2 && slices.Equal(sample[len(sample)-2:], matrix.Shape()) {
		shapes = append(shapes, batched(sample))
	}
	return reshapeToFirst(matrix, declared, shapes...), nil
}

// countsColumns recognises the header that pandas writes for columns without names.
func countsColumns(cells []string) bool {
	for i, cell := range cells {
		if cell != strconv.Itoa(i) {
			return false
		}
	}
	return len(cells) > 1
}

// dataColumns leaves out the columns that are blank throughout, and the index that pandas writes
// first, which has no heading.
func (t table) dataColumns(header []string) []int {
	var columns []int
	for column := range t.rows[0].cells {
		isIndex := column == 0 && len(header) == len(t.rows[0].cells) && header[0] == "" && header[1] != ""
		hasHeading := column < len(header) && len(header) == len(t.rows[0].cells) && header[column] != ""
		hasData := slices.ContainsFunc(t.rows, func(r row) bool { return column < len(r.cells) && r.cells[column] != "" })
		if !isIndex && (hasHeading || hasData) {
			columns = append(columns, column)
		}
	}
	return columns
}

// tensor reads some columns of a table whose rows should each have width cells.
func (t table) tensor(columns []int, width int, dtype tensor.DType, shape ...int) (*tensor.Tensor, error) {
	if len(t.rows) == 0 {
		return nil, errors.New("no row follows the header")
	}
	var texts []string
	for _, r := range t.rows {
		if len(r.cells) <= columns[len(columns)-1] || slices.ContainsFunc(r.cells[min(width, len(r.cells)):], isFilled) {
			return nil, fmt.Errorf("line %d has %d cells, and the first row has %d", r.line, len(r.cells), width)
		}
		for _, column := range columns {
			texts = append(texts, r.cells[column])
		}
	}
	place := func(i int) string {
		return fmt.Sprintf("line %d, column %d", t.rows[i/len(columns)].line, columns[i%len(columns)]+1)
	}
	if dtype != tensor.String {
		if err := t.replaceDecimalCommas(texts, place); err != nil {
			return nil, err
		}
	}
	return parseElements(texts, dtype, shape, place)
}

var groupedThousands = regexp.MustCompile(`^[-+]?[1-9]\d{0,2},\d{3}$`)

// replaceDecimalCommas turns commas in numbers into points, unless they could group thousands.
func (t table) replaceDecimalCommas(texts []string, place func(int) string) error {
	hasComma := func(text string) bool { return strings.Contains(text, ",") && isNumber(text) }
	first := slices.IndexFunc(texts, hasComma)
	if first < 0 {
		return nil
	}
	isDecimal := t.delimiter == ';' ||
		slices.ContainsFunc(texts, func(text string) bool { return hasComma(text) && !groupedThousands.MatchString(text) })
	if !isDecimal || slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, ".") }) {
		return fmt.Errorf("%s: the comma in %q could mark decimals or thousands: write numbers as 1234.5", place(first), texts[first])
	}
	for i, text := range texts {
		if hasComma(text) {
			texts[i] = strings.Replace(text, ",", ".", 1)
		}
	}
	return nil
}
