package tensor

import (
	"fmt"

	"github.com/x448/float16"

	"github.com/kiln/kiln/internal/num/minifloat"
)

// DType is an element type. Its values are those of ONNX's TensorProto.DataType.
type DType int32

// The element types. Types narrower than a byte take one byte for each element in memory,
// with Int4 and Int2 sign-extended.
const (
	Float32 DType = iota + 1
	Uint8
	Int8
	Uint16
	Int16
	Int32
	Int64
	String
	Bool
	Float16
	Float64
	Uint32
	Uint64
	Complex64
	Complex128
	BFloat16
	Float8E4M3FN
	Float8E4M3FNUZ
	Float8E5M2
	Float8E5M2FNUZ
	Uint4
	Int4
	Float4E2M1
	Float8E8M0
	Uint2
	Int2
	Float6E2M3
	Float6E3M2
)

type class uint8

const (
	other class = iota
	floating
	signed
	unsigned
)

type dtypeInfo struct {
	name  string
	bits  int
	class class
	mini  *minifloat.Format
}

var dtypes = [...]dtypeInfo{
	Float32:        {"float32", 32, floating, nil},
	Uint8:          {"uint8", 8, unsigned, nil},
	Int8:           {"int8", 8, signed, nil},
	Uint16:         {"uint16", 16, unsigned, nil},
	Int16:          {"int16", 16, signed, nil},
	Int32:          {"int32", 32, signed, nil},
	Int64:          {"int64", 64, signed, nil},
	String:         {"string", 0, other, nil},
	Bool:           {"bool", 8, other, nil},
	Float16:        {"float16", 16, floating, &minifloat.Float16},
	Float64:        {"float64", 64, floating, nil},
	Uint32:         {"uint32", 32, unsigned, nil},
	Uint64:         {"uint64", 64, unsigned, nil},
	Complex64:      {"complex64", 64, other, nil},
	Complex128:     {"complex128", 128, other, nil},
	BFloat16:       {"bfloat16", 16, floating, &minifloat.BFloat16},
	Float8E4M3FN:   {"float8e4m3fn", 8, floating, &minifloat.E4M3FN},
	Float8E4M3FNUZ: {"float8e4m3fnuz", 8, floating, &minifloat.E4M3FNUZ},
	Float8E5M2:     {"float8e5m2", 8, floating, &minifloat.E5M2},
	Float8E5M2FNUZ: {"float8e5m2fnuz", 8, floating, &minifloat.E5M2FNUZ},
	Uint4:          {"uint4", 4, unsigned, nil},
	Int4:           {"int4", 4, signed, nil},
	Float4E2M1:     {"float4e2m1", 4, floating, &minifloat.E2M1},
	Float8E8M0:     {"float8e8m0", 8, floating, nil},
	Uint2:          {"uint2", 2, unsigned, nil},
	Int2:           {"int2", 2, signed, nil},
	Float6E2M3:     {"float6e2m3", 6, floating, &minifloat.E2M3},
	Float6E3M2:     {"float6e3m2", 6, floating, &minifloat.E3M2},
}

func (d DType) info() *dtypeInfo {
	if !d.Valid() {
		return &dtypes[0]
	}
	return &dtypes[d]
}

// Valid reports whether d is one of the element types.
func (d DType) Valid() bool { return d > 0 && int(d) < len(dtypes) }

// String returns the type's name, such as "float32".
func (d DType) String() string {
	if !d.Valid() {
		return fmt.Sprintf("dtype(%d)", int32(d))
	}
	return dtypes[d].name
}

// Bits returns the width of an element in a file, or 0 for String.
func (d DType) Bits() int { return d.info().bits }

// Size returns the bytes that an element takes in memory, or 0 for String.
func (d DType) Size() int { return (d.Bits() + 7) / 8 }

// IsFloat reports whether d is a real floating-point type.
func (d DType) IsFloat() bool { return d.info().class == floating }

// IsInteger reports whether d is a signed or unsigned integer type.
func (d DType) IsInteger() bool { return d.info().class == signed || d.IsUnsigned() }

// IsUnsigned reports whether d is an unsigned integer type.
func (d DType) IsUnsigned() bool { return d.info().class == unsigned }

// isReal reports whether Convert handles d.
func (d DType) isReal() bool { return d.info().class != other || d == Bool }

// Element lists the Go types that stand for an element type.
// Tensors of the other types are read through [Tensor.Convert] or [Tensor.Bytes].
type Element interface {
	float32 | float64 | float16.Float16 | complex64 | complex128 | bool | string |
		int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

func dtypeOf[T Element]() DType {
	switch any((*T)(nil)).(type) {
	case *float32:
		return Float32
	case *float64:
		return Float64
	case *float16.Float16:
		return Float16
	case *complex64:
		return Complex64
	case *complex128:
		return Complex128
	case *bool:
		return Bool
	case *int8:
		return Int8
	case *int16:
		return Int16
	case *int32:
		return Int32
	case *int64:
		return Int64
	case *uint8:
		return Uint8
	case *uint16:
		return Uint16
	case *uint32:
		return Uint32
	case *uint64:
		return Uint64
	default:
		return String
	}
}
