package feed

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/tensor"
)

// elementType returns the type that text is read as for an input.
func elementType(declared graph.Type) tensor.DType {
	if declared.Kind != graph.TensorKind {
		return tensor.Float32
	}
	return declared.DType
}

// elements collects a tensor whose size is not known ahead, from the text of each element.
type elements interface {
	add(text string) error
	tensor(shape ...int) (*tensor.Tensor, error)
}

func newElements(dtype tensor.DType) elements {
	switch {
	case dtype == tensor.String:
		return &collector[string]{dtype: dtype, parse: func(text string) (string, error) { return strings.Clone(text), nil }}
	case dtype == tensor.Uint64:
		return &collector[uint64]{dtype: dtype, parse: parseUnsigned}
	case dtype.IsInteger():
		return &collector[int64]{dtype: dtype, parse: parseInteger}
	default:
		return &collector[float64]{dtype: dtype, parse: parseNumber}
	}
}

// collector narrows its values a piece at a time, so that they take little more than the tensor will.
type collector[T tensor.Element] struct {
	dtype  tensor.DType
	parse  func(string) (T, error)
	recent []T
	pieces []*tensor.Tensor
	err    error
}

func (c *collector[T]) add(text string) error {
	const pieceSize = 1 << 14
	value, err := c.parse(text)
	if err != nil {
		return fmt.Errorf("%q %w", text, err)
	}
	if c.recent = append(c.recent, value); len(c.recent) == pieceSize {
		c.narrow()
		c.recent = make([]T, 0, pieceSize)
	}
	return nil
}

func (c *collector[T]) narrow() {
	if c.err != nil {
		return
	}
	var piece *tensor.Tensor
	if piece, c.err = tensor.FromSlice(c.recent, len(c.recent)); c.err == nil {
		piece, c.err = convert(piece, c.dtype)
	}
	c.pieces = append(c.pieces, piece)
}

func (c *collector[T]) tensor(shape ...int) (*tensor.Tensor, error) {
	if c.narrow(); c.err != nil {
		return nil, c.err
	}
	whole, err := tensor.New(c.dtype, shape...)
	if err != nil {
		return nil, err
	}
	at := 0
	for _, piece := range c.pieces {
		place, err := whole.Strided(at, piece.Shape(), []int{1})
		if err == nil {
			err = place.CopyFrom(piece)
		}
		if at += piece.Len(); err != nil {
			return nil, err
		}
	}
	return whole, nil
}

// missing is the text of an element that a file leaves out.
func missing(dtype tensor.DType) (string, error) {
	switch {
	case dtype == tensor.String:
		return "", nil
	case dtype.IsFloat():
		return "NaN", nil
	default:
		return "", fmt.Errorf("the value is missing, and %s has no NaN", dtype)
	}
}

func parseNumber(text string) (float64, error) {
	x, err := strconv.ParseFloat(text, 64)
	switch {
	case err == nil:
		return x, nil
	case strings.EqualFold(text, "true"):
		return 1, nil
	case strings.EqualFold(text, "false"):
		return 0, nil
	case errors.Is(err, strconv.ErrRange):
		return 0, errors.New("is too large")
	default:
		return 0, errors.New("is not a number")
	}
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
