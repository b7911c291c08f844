package feed

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/tensor"
)

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func decodeText(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	if err != nil {
		return nil, fmt.Errorf("save the file as UTF-8: %w", err)
	}
	return []byte(lineEnds.Replace(string(text))), nil
}

// ReadLabels reads a file with the name of one class on each line.
func ReadLabels(path string) ([]string, error) {
	data, err := os.ReadFile(path)
	if err == nil {
		data, err = decodeText(data)
	}
	if err != nil {
		return nil, blame(path, err)
	}
	labels := strings.Split(strings.TrimRight(string(data), " \t\n"), "\n")
	for i, label := range labels {
		labels[i] = strings.TrimSpace(label)
	}
	return labels, nil
}

// elementType returns the type that text is read as for an input.
func elementType(declared graph.Type) tensor.DType {
	if declared.Kind != graph.TensorKind {
		return tensor.Float32
	}
	return declared.DType
}

// parseElements reads the text of each element as dtype. place says where an element is, for an error.
func parseElements(texts []string, dtype tensor.DType, shape []int, place func(i int) string) (*tensor.Tensor, error) {
	var t *tensor.Tensor
	var err error
	switch {
	case dtype == tensor.String:
		return tensor.FromSlice(texts, shape...)
	case dtype == tensor.Uint64:
		t, err = parseAll(texts, shape, place, parseUnsigned)
	case dtype.IsInteger():
		t, err = parseAll(texts, shape, place, parseInteger)
	default:
		t, err = parseAll(texts, shape, place, parseNumber)
	}
	if err != nil {
		return nil, err
	}
	return convert(t, dtype)
}

func parseAll[T tensor.Element](
	texts []string, shape []int, place func(int) string, parse func(string) (T, error),
) (*tensor.Tensor, error) {
	values := make([]T, len(texts))
	for i, text := range texts {
		var err error
		if values[i], err = parse(text); err != nil {
			return nil, fmt.Errorf("%s: %q %w", place(i), text, err)
		}
	}
	return tensor.FromSlice(values, shape...)
}

func parseNumber(text string) (float64, error) {
	switch strings.ToLower(text) {
	case "true":
		return 1, nil
	case "false":
		return 0, nil
	}
	x, err := strconv.ParseFloat(text, 64)
	if errors.Is(err, strconv.ErrRange) {
		return 0, errors.New("is too large")
	} else if err != nil {
		return 0, errors.New("is not a number")
	}
	return x, nil
}

// parseInteger also takes forms such as 3.0 and 1e3, as far as a float holds every integer.
func parseInteger(text string) (int64, error) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, nil
	}
	x, err := parseNumber(text)
	switch {
	case err != nil:
		return 0, err
	case x != math.Trunc(x):
		return 0, errors.New("is not an integer")
	case math.Abs(x) >= 1<<53:
		return 0, errors.New("does not fit exactly in the input's integer type")
	}
	return int64(x), nil
}

func parseUnsigned(text string) (uint64, error) {
	if n, err := strconv.ParseUint(text, 10, 64); err == nil {
		return n, nil
	}
	n, err := parseInteger(text)
	if n < 0 {
		return 0, errors.New("is negative")
	}
	return uint64(n), err
}
