package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"

	"github.com/kiln/kiln/internal/num/minifloat"
	"github.com/kiln/kiln/tensor"
)

// fromJSON reads the count elements of a tensor from one flat list, or from lists nested like its shape.
func fromJSON(data cursor, dtype tensor.DType, shape []int, count int) (*tensor.Tensor, error) {
	if data.peek() != '[' {
		return nil, errors.New(`"data" must be a list`)
	}
	r := listReader{shape: shape, lengths: []int{count}}
	inside := data[1:]
	if inside.peek() == '[' && len(shape) > 1 {
		r.lengths = shape
	}
	room := min(count, len(data)/2) // the shape alone must not reserve memory
	if dtype == tensor.String {
		strings := make([]string, 0, room)
		r.take = func(token []byte) error {
			if strings = append(strings, ""); token[0] != '"' {
				return errors.New("want a string")
			}
			return json.Unmarshal(token, &strings[len(strings)-1])
		}
		if err := r.read(&data, 0); err != nil {
			return nil, err
		}
		return tensor.FromSlice(strings, shape...)
	}
	size, parse := dtype.Size(), parserOf(dtype)
	memory := make([]byte, 0, room*size+8)
	r.take = func(token []byte) error {
		bits, err := parse(token)
		memory = binary.LittleEndian.AppendUint64(memory, bits)[:len(memory)+size]
		return err
	}
	if err := r.read(&data, 0); err != nil {
		return nil, err
	}
	return tensor.FromBytes(dtype, memory, shape...)
}

// listReader hands the elements of nested lists to take.
type listReader struct {
	shape   []int
	lengths []int // of the lists at each depth
	take    func(token []byte) error
	taken   int
}

func (r *listReader) read(data *cursor, depth int) error {
	data.next()
	innermost, length := depth == len(r.lengths)-1, 0
	for ; data.peek() != ']'; length++ {
		var err error
		switch {
		case innermost == (data.peek() == '['):
			err = fmt.Errorf("the data is neither flat nor nested like the shape %v", r.shape)
		case innermost:
			err = r.readElement(data.next())
		default:
			err = r.read(data, depth+1)
		}
		if err != nil {
			return err
		}
	}
	data.next()
	switch want := r.lengths[depth]; {
	case length == want:
		return nil
	case len(r.lengths) == 1:
		return fmt.Errorf("the shape %v has %d elements, but the data has %d", r.shape, want, length)
	default:
		return fmt.Errorf("axis %d of the shape %v has size %d, but the data has %d", depth, r.shape, want, length)
	}
}

func (r *listReader) readElement(token []byte) error {
	if err := r.take(token); err != nil {
		return fmt.Errorf("element %d is %.40s: %w", r.taken, token, err)
	}
	r.taken++
	return nil
}

// A parser returns the bit pattern of an element.
type parser func(token []byte) (uint64, error)

func parserOf(dtype tensor.DType) parser {
	switch dtype {
	case tensor.Bool:
		return parseBool
	case tensor.Float16:
		return narrowFloatParser(minifloat.Float16)
	case tensor.BFloat16:
		return narrowFloatParser(minifloat.BFloat16)
	case tensor.Float32:
		return func(token []byte) (uint64, error) {
			x, err := parseFloat(token, 32)
			return uint64(math.Float32bits(float32(x))), err
		}
	case tensor.Float64:
		return func(token []byte) (uint64, error) {
			x, err := parseFloat(token, 64)
			return math.Float64bits(x), err
		}
	default:
		return integerParser(dtype)
	}
}

func parseBool(token []byte) (uint64, error) {
	switch string(token) {
	case "true":
		return 1, nil
	case "false":
		return 0, nil
	default:
		return 0, errors.New("want true or false")
	}
}

var errOverflow = errors.New("too large for the datatype")

// quietNaN is the NaN of C and NumPy. Go's own has a bit of payload.
var quietNaN = math.Float64frombits(0x7ff8 << 48)

func parseFloat(token []byte, bits int) (float64, error) {
	if token[0] == '"' && len(nonFinitePrefix(token[1:])) == len(token)-2 {
		token = token[1 : len(token)-1]
	}
	switch x, err := strconv.ParseFloat(string(token), bits); {
	case math.IsNaN(x):
		return quietNaN, nil
	case err == nil:
		return x, nil
	case errors.Is(err, strconv.ErrRange):
		return 0, errOverflow
	default:
		return 0, errors.New("want a number")
	}
}

func narrowFloatParser(format minifloat.Format) parser {
	return func(token []byte) (uint64, error) {
		x, err := parseFloat(token, 64)
		pattern := format.Encode(x, false)
		if math.IsInf(format.Decode(pattern), 0) && !math.IsInf(x, 0) {
			return 0, errOverflow
		}
		return uint64(pattern), err
	}
}

func integerParser(dtype tensor.DType) parser {
	bits, unsigned := dtype.Bits(), dtype.IsUnsigned()
	misfit := fmt.Errorf("want a whole number that fits %s", Datatype(dtype))
	return func(token []byte) (pattern uint64, err error) {
		if unsigned {
			pattern, err = strconv.ParseUint(plainDigits(token), 10, bits)
		} else {
			var n int64
			n, err = strconv.ParseInt(plainDigits(token), 10, bits)
			pattern = uint64(n)
		}
		if err != nil {
			return 0, misfit
		}
		return pattern, nil
	}
}

// plainDigits respells a whole number such as 3.0 or 1e3, exactly. It leaves any other token as it is.
func plainDigits(token []byte) string {
	const longest = 64 // exact arithmetic on more is slow
	if len(token) <= longest && bytes.ContainsAny(token, ".eE") {
		if x, ok := new(big.Rat).SetString(string(token)); ok && x.IsInt() && x.Num().BitLen() <= 64 {
			return x.Num().String()
		}
	}
	return string(token)
}
