package tensor

import "fmt"

// Value is a [*Tensor], a [Sequence], a [Map] or an [Optional].
type Value interface {
	fmt.Stringer
	isValue()
}

// Sequence is an ordered list of values of one type.
type Sequence []Value

// Map pairs each key with the value at the same position. Both tensors have rank 1,
// and the keys are integers or strings.
type Map struct {
	Keys, Values *Tensor
}

// Optional holds a value, or nil for none.
type Optional struct {
	Value Value
}

func (*Tensor) isValue()  {}
func (Sequence) isValue() {}
func (Map) isValue()      {}
func (Optional) isValue() {}

// String describes the sequence without its contents.
func (s Sequence) String() string { return fmt.Sprintf("sequence of %d", len(s)) }

// String describes the map without its contents.
func (m Map) String() string { return fmt.Sprintf("map of %v to %v", m.Keys, m.Values) }

// String describes the optional without its contents.
func (o Optional) String() string {
	if o.Value == nil {
		return "empty optional"
	}
	return "optional " + o.Value.String()
}
