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

// parseTable takes the first delimiter that splits the last two rows. Commas come last, because with
// the others they may be decimal marks.
func parseTable(text []byte) (t table, err error) {
	for _, delimiter := range "\t;," {
		t, err = splitTable(text, delimiter)
		if err == nil && !slices.ContainsFunc(t.rows[max(len(t.rows)-2, 0):], func(r row) bool { return len(r.cells) == 1 }) {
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
	if dtype != tensor.String {
		header, t.rows = t.splitHeader()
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

// splitHeader takes the rows without numbers off the top: titles, which are narrower than what
// follows, and then one header. Any further row is data, so that a bad one is not skipped in silence.
func (t table) splitHeader() (header []string, body []row) {
	isWide := countFilled(t.rows[len(t.rows)-1].cells) > 1
	for body = t.rows; len(body) > 0 && !slices.ContainsFunc(body[0].cells, isNumber); body = body[1:] {
		if above := countFilled(header); above >= countFilled(body[0].cells) && (above > 1 || !isWide) {
			break
		}
		header = body[0].cells
	}
	return header, body
}

func countFilled(cells []string) int {
	return len(slices.DeleteFunc(slices.Clone(cells), func(cell string) bool { return cell == "" }))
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
		isIndex := column == 0 && len(header) == len(t.rows[0].cells) && len(header) > 1 && header[0] == "" && header[1] != ""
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
			return nil, fmt.Errorf("line %d has %d cells, and the rows above it have %d", r.line, len(r.cells), width)
		}
		for _, column := range columns {
			texts = append(texts, r.cells[column])
		}
	}
	place := func(i int) string {
		return fmt.Sprintf("line %d, column %d", t.rows[i/len(columns)].line, columns[i%len(columns)]+1)
	}
	if dtype != tensor.String {
		if err := t.normaliseDecimals(texts, place); err != nil {
			return nil, err
		}
	}
	return parseElements(texts, dtype, shape, place)
}

var groupedThousands = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}[.,]\d{3}$`)

// normaliseDecimals turns decimal commas into points. Files with semicolons usually have decimal
// commas, and others points; the unusual mark counts as decimal only if some number proves it.
func (t table) normaliseDecimals(texts []string, place func(int) string) error {
	usual, unusual := ".", ","
	if t.delimiter == ';' {
		usual, unusual = ",", "."
	}
	isUnusual := func(text string) bool { return strings.Contains(text, unusual) && isNumber(text) }
	if first := slices.IndexFunc(texts, isUnusual); first >= 0 {
		isProof := func(text string) bool { return isUnusual(text) && !groupedThousands.MatchString(text) }
		isUsual := func(text string) bool { return strings.Contains(text, usual) }
		if !slices.ContainsFunc(texts, isProof) || slices.ContainsFunc(texts, isUsual) {
			return fmt.Errorf("%s: the %q in %q could mark decimals or thousands: write every number like 1234%s5",
				place(first), unusual, texts[first], usual)
		}
	}
	for i, text := range texts {
		if strings.Contains(text, ",") && isNumber(text) {
			texts[i] = strings.Replace(text, ",", ".", 1)
		}
	}
	return nil
}
