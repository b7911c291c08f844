package feed

import (
	"encoding/csv"
	"errors"
	"io"
	"slices"
	"strings"
)

// row is a record of a table that is not empty. Its cells are trimmed.
type row struct {
	line  int
	cells []string
	gap   int // the empty rows just above it
}

func isFilled(cell string) bool { return cell != "" }

func (r row) filled() (count int) {
	for _, cell := range r.cells {
		if isFilled(cell) {
			count++
		}
	}
	return count
}

// noDelimiter reads a table of one column. No text has this character.
const noDelimiter = '\uffff'

var errEnough = errors.New("no more rows are wanted")

// eachRow visits rows until visit fails or returns errEnough. Their cells are valid only meanwhile.
func (t contents) eachRow(delimiter rune, visit func(row) error) error {
	return t.read(func(source io.Reader) error {
		reader := csv.NewReader(source)
		reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace, reader.ReuseRecord = delimiter, -1, delimiter != '\t', true
		for next := 1; ; {
			cells, err := reader.Read()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			line, _ := reader.FieldPos(0)
			lastLine, _ := reader.FieldPos(len(cells) - 1)
			lastLine += strings.Count(cells[len(cells)-1], "\n")
			for i, cell := range cells {
				cells[i] = strings.TrimSpace(cell)
			}
			isEmpty := !slices.ContainsFunc(cells, isFilled) || delimiter == noDelimiter && strings.Trim(cells[0], ",;") == ""
			if isEmpty && !isQuotedBlank(reader, cells) {
				continue
			}
			if err := visit(row{line, cells, line - next}); errors.Is(err, errEnough) {
				return nil
			} else if err != nil {
				return err
			}
			next = lastLine + 1
		}
	})
}

// isQuotedBlank recognises "", by which a table of one column leaves a value out. A line of spaces
// starts further along.
func isQuotedBlank(reader *csv.Reader, cells []string) bool {
	_, column := reader.FieldPos(0)
	return len(cells) == 1 && cells[0] == "" && column == 1 && reader.Comma != '\t'
}

// top returns the first rows, from which the table's form is told. An error further down is met again
// when the values are read.
func (t contents) top(delimiter rune) (rows []row, err error) {
	const enough = 1000
	err = t.eachRow(delimiter, func(r row) error {
		r.cells = slices.Clone(r.cells)
		if rows = append(rows, r); len(rows) == enough {
			return errEnough
		}
		return nil
	})
	return rows, err
}

// split chooses the delimiter that gives the most rows one width, and some row two values. Commas
// lose a tie, since they may be decimal marks. A first line that isName heads a single column, unless
// a later one has it too.
func (t contents) split(isName func(string) bool) (delimiter rune, rows []row, err error) {
	delimiter = noDelimiter
	rows, err = t.top(delimiter)
	named, best := len(rows) > 0 && isName(rows[0].cells[0]), 0
	for _, candidate := range "\t;," {
		split, failure := t.top(candidate)
		width, count := commonest(split, func(r row) int { return len(r.cells) })
		if named && !slices.ContainsFunc(split[min(1, len(split)):], func(r row) bool { return slices.ContainsFunc(r.cells, isName) }) {
			continue
		}
		if width > 1 && count > best && slices.ContainsFunc(split, func(r row) bool { return r.filled() > 1 }) {
			delimiter, rows, err, best = candidate, split, failure, count
		}
	}
	if err == nil && len(rows) == 0 {
		err = errors.New("the file has no rows")
	}
	return delimiter, rows, err
}

// commonest returns the measure that most rows have, or the greatest of several, and how many those are.
func commonest(rows []row, measure func(row) int) (value, count int) {
	counts := map[int]int{}
	for _, r := range rows {
		m := measure(r)
		if counts[m]++; counts[m] > count || counts[m] == count && m > value {
			value, count = m, counts[m]
		}
	}
	return value, count
}
