// Package npy reads and writes tensors as NumPy's .npy and .npz files.
package npy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kiln/kiln/internal/host/hostmem"
	"github.com/kiln/kiln/tensor"
)

// codes are NumPy's names of the element types that it shares with Kiln, without a byte order.
var codes = map[tensor.DType]string{
	tensor.Bool: "b1", tensor.Int8: "i1", tensor.Int16: "i2", tensor.Int32: "i4", tensor.Int64: "i8",
	tensor.Uint8: "u1", tensor.Uint16: "u2", tensor.Uint32: "u4", tensor.Uint64: "u8",
	tensor.Float16: "f2", tensor.Float32: "f4", tensor.Float64: "f8",
	tensor.Complex64: "c8", tensor.Complex128: "c16",
}

// Read decodes a .npy file of numbers, booleans or strings, in either byte order and either C or
// Fortran order, into a contiguous tensor. Arrays of Python objects and of records are errors.
func Read(r io.Reader) (*tensor.Tensor, error) {
	header, err := readHeader(r)
	if err != nil {
		return nil, fmt.Errorf("not a valid .npy file: %w", err)
	}
	format, err := parseFormat(header.descr)
	if err != nil {
		return nil, err
	}
	shape := header.shape
	data, err := readElements(r, shape, format.width)
	if err != nil {
		return nil, err
	}
	if !header.fortran {
		return format.decode(data, shape)
	}
	slices.Reverse(shape)
	t, err := format.decode(data, shape)
	if err != nil {
		return nil, err
	}
	reversed := make([]int, len(shape))
	for i := range reversed {
		reversed[i] = len(shape) - 1 - i
	}
	if t, err = t.Transpose(reversed...); err != nil {
		return nil, err
	}
	return t.Clone()
}

// readElements grows its buffer with the data, so that a false shape allocates nothing.
func readElements(r io.Reader, shape []int, width int) ([]byte, error) {
	size := width
	for _, d := range shape {
		if d > math.MaxInt/max(size, 1) {
			return nil, fmt.Errorf("shape %v is not valid", shape)
		}
		size *= d
	}
	if err := hostmem.Check(size); err != nil { // an archive's member may really inflate so far
		return nil, fmt.Errorf("shape %v is too large: %w", shape, err)
	}
	data, err := io.ReadAll(io.LimitReader(r, int64(size)))
	if err == nil && len(data) < size {
		err = fmt.Errorf("the file is truncated: shape %v needs %d bytes, and it has %d", shape, size, len(data))
	}
	return data, err
}

// format is how a file stores one element.
type format struct {
	dtype     tensor.DType
	width     int // in bytes
	word      int // the bytes to which the byte order applies
	bigEndian bool
}

const runeSize = 4 // NumPy's strings are UTF-32

func parseFormat(descr string) (format, error) {
	if descr == "" {
		return format{}, errors.New("an array of records is not supported: save an array of numbers, booleans or str")
	}
	code := strings.TrimLeft(descr, "<>|=")
	f := format{bigEndian: strings.HasPrefix(descr, ">")}
	for dtype, known := range codes {
		if code == known {
			f.dtype, f.width, f.word = dtype, dtype.Size(), dtype.Size()
			if code[0] == 'c' {
				f.word /= 2
			}
			return f, nil
		}
	}
	for prefix, word := range map[string]int{"U": runeSize, "S": 1} {
		digits, isText := strings.CutPrefix(code, prefix)
		if length, err := strconv.ParseUint(digits, 10, 28); isText && err == nil && length > 0 {
			f.dtype, f.width, f.word = tensor.String, int(length)*word, word
			return f, nil
		}
	}
	return f, fmt.Errorf("NumPy type %q is not supported: save an array of numbers, booleans or str", descr)
}

func (f format) decode(data []byte, shape []int) (*tensor.Tensor, error) {
	if f.bigEndian {
		for word := range slices.Chunk(data, f.word) {
			slices.Reverse(word)
		}
	}
	switch f.dtype {
	case tensor.String:
		var texts []string
		for element := range slices.Chunk(data, f.width) {
			texts = append(texts, strings.TrimRight(f.text(element), "\x00"))
		}
		return tensor.FromSlice(texts, shape...)
	case tensor.Bool:
		for i, b := range data {
			data[i] = min(b, 1)
		}
	}
	return tensor.FromBytes(f.dtype, data, shape...)
}

func (f format) text(element []byte) string {
	if f.word == 1 {
		return string(element)
	}
	var text strings.Builder
	for word := range slices.Chunk(element, runeSize) {
		text.WriteRune(rune(binary.LittleEndian.Uint32(word)))
	}
	return text.String()
}

// Write encodes a host tensor as a .npy file. Types that NumPy lacks are widened without loss:
// bfloat16 and the smaller floats to float32, and integers narrower than a byte to int8 or uint8.
func Write(w io.Writer, t *tensor.Tensor) error {
	descr, data, err := encode(t)
	if err != nil {
		return err
	}
	var dims strings.Builder
	for _, d := range t.Shape() {
		fmt.Fprintf(&dims, "%d,", d)
	}
	const preamble, alignment = 10, 64
	dict := fmt.Sprintf("{'descr': '<%s', 'fortran_order': False, 'shape': (%s), }", descr, dims.String())
	dict += strings.Repeat(" ", alignment-1-(preamble+len(dict))%alignment) + "\n"
	header := binary.LittleEndian.AppendUint16(append([]byte(magic), 1, 0), uint16(len(dict)))
	_, err = io.Copy(w, io.MultiReader(bytes.NewReader(header), strings.NewReader(dict), bytes.NewReader(data)))
	return err
}

func encode(t *tensor.Tensor) (descr string, data []byte, err error) {
	dtype := t.DType()
	switch {
	case codes[dtype] != "":
	case dtype.IsFloat():
		dtype = tensor.Float32
	case dtype.IsUnsigned():
		dtype = tensor.Uint8
	case dtype.IsInteger():
		dtype = tensor.Int8
	}
	if dtype != t.DType() || !t.IsContiguous() {
		if t, err = t.Convert(dtype); err != nil {
			return "", nil, err
		}
	}
	if dtype != tensor.String {
		data, err = t.Bytes()
		return codes[dtype], data, err
	}
	texts, err := tensor.Data[string](t)
	longest := 1
	for _, text := range texts {
		longest = max(longest, len([]rune(text)))
	}
	data = make([]byte, len(texts)*longest*runeSize)
	for i, text := range texts {
		for j, r := range []rune(text) {
			binary.LittleEndian.PutUint32(data[(i*longest+j)*runeSize:], uint32(r))
		}
	}
	return "U" + strconv.Itoa(longest), data, err
}
