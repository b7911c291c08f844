package feed

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/ops"
	"github.com/kiln/kiln/tensor"
)

// table is the rows of a CSV file that are not blank.
type table struct {
	rows      []row
	delimiter rune
	emptied   []int // the lines of the rows that have delimiters and nothing else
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
		// An empty string in quotes is how a table of one column has a missing value.
		isQuotedBlank := len(cells) == 1 && bytes.HasSuffix(bytes.TrimSuffix(text[:reader.InputOffset()], []byte("\n")), []byte(`""`))
		if line, _ := reader.FieldPos(0); slices.ContainsFunc(cells, isFilled) || isQuotedBlank {
			t.rows = append(t.rows, row{line, cells})
		} else if len(cells) > 1 {
			t.emptied = append(t.emptied, line)
		}
	}
}

func isFilled(cell string) bool { return cell != "" }

func isNumber(cell string) bool {
	_, err := parseNumber(strings.Replace(cell, ",", ".", 1))
	return err == nil
}

// tableParts gives each input the column that bears its name, or else one input the whole table.
func (r Reader) tableParts(path string, text []byte, name string) ([]part, error) {
	t, err := parseTable(text)
	if err != nil {
		return nil, err
	}
	if len(t.emptied) > 0 && r.Warn != nil {
		r.Warn(fmt.Errorf("%s: skipping rows of empty cells: line %d (%d in all)", path, t.emptied[0], len(t.emptied)))
	}
	if r.Columns != nil {
		return []part{{name, func(declared graph.Type) (tensor.Value, error) { return t.chosen(declared, r.Columns) }}}, nil
	}
	for at := 0; at < len(t.rows) && r.Header != WithoutHeader; at++ {
		var parts []part
		header, body := t.rows[at], table{rows: t.rows[at+1:], delimiter: t.delimiter}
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
	return []part{{name, func(declared graph.Type) (tensor.Value, error) { return t.whole(declared, r.Header) }}}, nil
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
func (t table) whole(declared graph.Type, stated Header) (tensor.Value, error) {
	dtype := elementType(declared)
	header, body, err := t.splitHeader(stated, dtype)
	if err != nil {
		return nil, err
	}
	t.rows = body
	columns := t.dataColumns(header)
	if len(columns) == 0 {
		return nil, errors.New("no column has data")
	}
	if t.maySplitDecimals(header, declared) {
		return nil, fmt.Errorf("line %d: the comma in %q could mark decimals or split two columns: write decimal points, or name both columns",
			body[0].line, strings.Join(body[0].cells, ","))
	}
	return t.samples(declared, columns, len(t.rows[0].cells))
}

// chosen is whole for the columns that have these headings, in their order.
func (t table) chosen(declared graph.Type, headings []string) (tensor.Value, error) {
	at := slices.IndexFunc(t.rows, func(r row) bool {
		return (countFilled(r.cells) > 1 || !t.isWide()) && slices.ContainsFunc(headings, func(h string) bool { return slices.Contains(r.cells, h) })
	})
	if at < 0 {
		return nil, fmt.Errorf("no row has any of the headings %q", headings)
	}
	header, columns := t.rows[at], make([]int, len(headings))
	for i, heading := range headings {
		if columns[i] = slices.Index(header.cells, heading); columns[i] < 0 {
			return nil, fmt.Errorf("line %d has no heading %q, only %q", header.line, heading, header.cells)
		} else if slices.Contains(header.cells[columns[i]+1:], heading) {
			return nil, fmt.Errorf("line %d has the heading %q twice", header.line, heading)
		}
	}
	t.rows = t.rows[at+1:]
	return t.samples(declared, columns, len(header.cells))
}

// samples reads some columns, with a sample in each row, in a shape that suits the input.
func (t table) samples(declared graph.Type, columns []int, width int) (tensor.Value, error) {
	rows := len(t.rows)
	matrix, err := t.tensor(columns, width, elementType(declared), rows, len(columns))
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

var wholeAndFraction = regexp.MustCompile(`^[-+]?\d+,\d+$`)

// maySplitDecimals recognises one column of decimal commas, which has no other delimiter to go by,
// under a single heading or for an input that takes a single column.
func (t table) maySplitDecimals(header []string, declared graph.Type) bool {
	sample, known := sampleShape(declared)
	wantsOne := known && ops.Product(sample) == 1 && len(t.rows) > 1
	return t.delimiter == ',' && elementType(declared).IsFloat() && (wantsOne || !known && len(header) == 1) &&
		!slices.ContainsFunc(t.rows, func(r row) bool { return !wholeAndFraction.MatchString(strings.Join(r.cells, ",")) })
}

// indexHeading is what pandas calls an index that it has read back as a column.
var indexHeading = regexp.MustCompile(`^Unnamed: 0(\.\d+)?$`)

// dataColumns leaves out the columns that are blank throughout, and the index that pandas writes
// first, which has no heading of its own.
func (t table) dataColumns(header []string) []int {
	var columns []int
	for column := range t.rows[0].cells {
		isIndex := column == 0 && len(header) == len(t.rows[0].cells) && len(header) > 1 && header[0] == "" && header[1] != ""
		hasHeading := column < len(header) && len(header) == len(t.rows[0].cells) && header[column] != ""
		isIndex = isIndex || hasHeading && indexHeading.MatchString(header[column])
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
	last := slices.Max(columns)
	for _, r := range t.rows {
		if len(r.cells) <= last || slices.ContainsFunc(r.cells[min(width, len(r.cells)):], isFilled) {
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
