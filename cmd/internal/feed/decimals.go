package feed

import (
	"fmt"
	"regexp"
	"strings"
)

var groupedThousands = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}[.,]\d{3}$`)

// decimals follows the decimal marks of a table. Files with semicolons usually have commas, and others
// points; the unusual mark counts as decimal only if some number proves it, and none has the usual one.
type decimals struct {
	usual, unusual byte
	doubt          error // about the first number with the unusual mark
	proved, mixed  bool
}

func newDecimals(delimiter rune) *decimals {
	if delimiter == ';' {
		return &decimals{usual: ',', unusual: '.'}
	}
	return &decimals{usual: '.', unusual: ','}
}

// withPoint returns a cell as Go reads numbers.
func (d *decimals) withPoint(cell string, line, column int) string {
	d.mixed = d.mixed || strings.IndexByte(cell, d.usual) >= 0
	if !d.proved && strings.IndexByte(cell, d.unusual) >= 0 && isNumber(cell) {
		if d.proved = !groupedThousands.MatchString(cell); d.doubt == nil {
			d.doubt = fmt.Errorf("line %d, column %d: the %q in %q could mark decimals or thousands: write every number like 1234%c5",
				line, column+1, d.unusual, cell, d.usual)
		}
	}
	if strings.IndexByte(cell, ',') >= 0 && isNumber(cell) {
		return strings.Replace(cell, ",", ".", 1)
	}
	return cell
}

func (d *decimals) check() error {
	if d.proved && !d.mixed {
		return nil
	}
	return d.doubt
}
