package feed

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kiln/kiln/tensor"
)

// Header says whether a table has a header. Empty goes by its cells.
type Header string

// The answers to whether a table has a header.
const (
	WithHeader    Header = "yes"
	WithoutHeader Header = "no"
)

func numberIn(cell string) (float64, bool) {
	x, err := parseNumber(strings.Replace(strings.TrimRight(cell, ",;"), ",", ".", 1))
	return x, err == nil
}

func isNumber(cell string) bool {
	_, ok := numberIn(cell)
	return ok
}

// isWord tells a heading from a value, even a spoilt one such as 5kg, #DIV/0! or n/a.
func isWord(cell string) bool {
	first, _ := utf8.DecodeRuneInString(strings.TrimPrefix(cell, "# ")) // as NumPy starts a header
	isMissing := slices.Contains([]string{"na", "n/a", "null", "none"}, strings.ToLower(cell))
	return unicode.IsLetter(first) && !isMissing && !isNumber(cell)
}

// countTitles counts the rows at the top that are words, and too narrow to head what follows or
// set apart from other words.
func (t *table) countTitles() (titles int) {
	width, _ := commonest(t.top[len(t.top)/2:], row.filled)
	for _, r := range t.top[:len(t.top)-1] {
		aboveWords := !slices.ContainsFunc(t.top[titles+1].cells, isNumber)
		isNarrow := r.filled() < width && (r.filled() == 1 || aboveWords)
		if standsApart := aboveWords && t.top[titles+1].gap > 0; !isWord(r.cells[0]) || !isNarrow && !standsApart {
			break
		}
		titles++
	}
	return titles
}

// findHeader decides what the first row under the titles is, where no name says so.
func (t *table) findHeader(dtype tensor.DType) error {
	if t.Header == WithoutHeader {
		return nil
	}
	titles := t.countTitles()
	first, isHeader := t.top[titles], true
	ambiguous := fmt.Errorf("line %d could be data or a header: give --header yes or no", first.line)
	switch numbers := slices.ContainsFunc(first.cells, isNumber); {
	case t.Header == WithHeader:
	case dtype == tensor.String && len(t.top) > 1:
		return fmt.Errorf("%w, or head the column with the input's name", ambiguous)
	case len(t.top) == titles+1:
		isHeader = false
	case !numbers && slices.ContainsFunc(first.cells, isWord), first.cells[0] == "" && countsColumns(first.cells[1:]):
	case slices.ContainsFunc(first.cells, func(cell string) bool { return isFilled(cell) && !isNumber(cell) }), mayNumberColumns(first, t.top[titles+1:]):
		return ambiguous
	default:
		isHeader = false
	}
	if t.above = titles; isHeader {
		t.header, t.above = first.cells, titles+1
	}
	switch {
	case t.Header != "":
	case isHeader:
		t.note(fmt.Errorf("line %d is read as a header; --header no makes it data", first.line))
	case titles > 0, len(t.top) > 1 && len(ascending(first.cells)) > 1:
		t.note(fmt.Errorf("line %d is read as the first sample; --header yes makes it a header", first.line))
	}
	return nil
}

// ascending returns the numbers of a row, if they rise from left to right after any blank corner.
func ascending(cells []string) (numbers []float64) {
	for i, cell := range cells {
		x, ok := numberIn(cell)
		if i == 0 && cell == "" {
			continue
		}
		if !ok || len(numbers) > 0 && !(x > numbers[len(numbers)-1]) {
			return nil
		}
		numbers = append(numbers, x)
	}
	return numbers
}

// countsColumns recognises the header that pandas writes for columns without names.
func countsColumns(cells []string) bool {
	for i, cell := range cells {
		if cell != fmt.Sprint(i) {
			return false
		}
	}
	return len(cells) > 0
}

// mayNumberColumns recognises headings such as years and wavelengths: whole numbers that rise by even
// steps from 100 or more, or that stand above columns of fractions.
func mayNumberColumns(first row, below []row) bool {
	if countsColumns(first.cells) {
		return true
	}
	numbers := ascending(first.cells)
	isFraction := func(x float64) bool { return x != math.Trunc(x) }
	if len(numbers) < 2 || slices.ContainsFunc(numbers, isFraction) {
		return false
	}
	even, fractions := numbers[0] >= 100 && (len(numbers) > 2 || numbers[1]-numbers[0] <= 10), len(numbers) > 2
	for i, x := range numbers {
		even = even && x == numbers[0]+float64(i)*(numbers[1]-numbers[0])
		column := len(first.cells) - len(numbers) + i
		fractions = fractions && slices.ContainsFunc(below, func(r row) bool {
			x, _ := numberIn(r.cells[min(column, len(r.cells)-1)])
			return isFraction(x)
		})
	}
	return even || fractions
}
