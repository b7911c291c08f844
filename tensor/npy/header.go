package npy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strconv"
	"strings"
)

const magic = "\x93NUMPY"

// header describes the elements that follow it. It is read here because npyio allocates whatever
// length a header claims, panics on a malformed one, and knows only NumPy's own spacing.
type header struct {
	descr   string
	fortran bool
	shape   []int
}

// The entries of the Python dictionary in a header. The type of records is a list.
var (
	descrEntry = regexp.MustCompile(`['"]descr['"]\s*:\s*(?:['"]([^'"]*)['"]|\[)`)
	orderEntry = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	shapeEntry = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([^)]*)\)`)
)

func readHeader(r io.Reader) (header, error) {
	dict, err := readDictionary(r)
	if err != nil {
		return header{}, err
	}
	descr, order, shape := descrEntry.FindStringSubmatch(dict), orderEntry.FindStringSubmatch(dict), shapeEntry.FindStringSubmatch(dict)
	if descr == nil || order == nil || shape == nil {
		return header{}, errors.New("its header is malformed")
	}
	h := header{descr: descr[1], fortran: order[1] == "True"}
	for _, field := range strings.Fields(strings.ReplaceAll(shape[1], ",", " ")) {
		d, err := strconv.Atoi(strings.TrimSuffix(field, "L")) // as Python 2 wrote long integers
		if err != nil || d < 0 {
			return header{}, fmt.Errorf("its shape has the dimension %.30q", field)
		}
		h.shape = append(h.shape, d)
	}
	return h, nil
}

func readDictionary(r io.Reader) (string, error) {
	start := make([]byte, len(magic)+2)
	if _, err := io.ReadFull(r, start); err != nil {
		return "", err
	}
	if string(start[:len(magic)]) != magic {
		return "", errors.New(`it does not start with "\x93NUMPY"`)
	}
	length := make([]byte, 4)
	field := length
	switch version := start[len(magic)]; version {
	case 1:
		field = length[:2]
	case 2, 3:
	default:
		return "", fmt.Errorf("its version is %d, and Kiln knows 1 to 3", version)
	}
	if _, err := io.ReadFull(r, field); err != nil {
		return "", err
	}
	size := binary.LittleEndian.Uint32(length)
	if size > math.MaxUint16 {
		return "", fmt.Errorf("its header claims %d bytes, above the limit of %d", size, math.MaxUint16)
	}
	dict := make([]byte, size)
	_, err := io.ReadFull(r, dict)
	return string(dict), err
}
