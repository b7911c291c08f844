package feed

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/kiln/kiln/tensor"
)

// Header says whether a table has a header. Empty goes by its cells.
type Header string

// The answers to whether a table has a header.
const (
	WithHeader    Header = "yes"
	WithoutHeader Header = "no"
)

// splitHeader returns the header, if any, and the rows below it, of which there is at least one.
func (t table) splitHeader(stated Header, dtype tensor.DType) (header []string, body []row, err error) {
	first := t.rows[0]
	switch {
	case stated == WithoutHeader:
		return nil, t.rows, nil
	case stated == WithHeader, len(first.cells) > 1 && first.cells[0] == "" && countsColumns(first.cells[1:]):
		header, body = t.splitStatedHeader()
	case len(t.rows) > 1 && dtype == tensor.String:
		return nil, nil, fmt.Errorf("line %d could be data or a header: give --header yes or no, or head the column with the input's name", first.line)
	case len(t.rows) > 1 && countsColumns(first.cells):
		return nil, nil, fmt.Errorf("line %d could be data or the numbers of the columns: give --header yes or no", first.line)
	case dtype == tensor.String:
		body = t.rows
	default:
		if header, body = t.splitWords(); len(body) == 0 {
			return nil, nil, errors.New("no row has a number")
		}
	}
	if len(body) == 0 {
		return nil, nil, errors.New("no row follows the header")
	}
	return header, body, nil
}

// splitStatedHeader takes the first row that is no title: one cell above wider rows.
func (t table) splitStatedHeader() (header []string, body []row) {
	body = t.rows
	for t.isWide() && countFilled(body[0].cells) == 1 && body[0].cells[0] != "" {
		body = body[1:]
	}
	return body[0].cells, body[1:]
}

// splitWords takes the rows of words off the top: titles, which are narrower than what follows,
// and then one header. Any further row is data, so that a bad one is not skipped in silence.
func (t table) splitWords() (header []string, body []row) {
	for body = t.rows; len(body) > 0 && t.isWords(body[0]); body = body[1:] {
		if above := countFilled(header); above >= countFilled(body[0].cells) && (above > 1 || !t.isWide()) {
			break
		}
		header = body[0].cells
	}
	return header, body
}

// isWords tells a title or a header from a row of data, even if that is spoilt, as by "5%" or "n/a".
func (t table) isWords(r row) bool {
	return !slices.ContainsFunc(r.cells, isNumber) && slices.ContainsFunc(r.cells, func(cell string) bool {
		isMissing := slices.Contains([]string{"na", "n/a", "#n/a", "<na>", "null", "none"}, strings.ToLower(cell))
		startsWithNumber := !t.isWide() && isNumber(strings.SplitN(cell, " ", 2)[0])
		return strings.ContainsFunc(cell, unicode.IsLetter) && !isMissing && !startsWithNumber
	})
}

func (t table) isWide() bool { return countFilled(t.rows[len(t.rows)-1].cells) > 1 }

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
	return true
}
