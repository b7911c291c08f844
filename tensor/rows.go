package tensor

// Rows returns a view for each position on the first axis of a host tensor, which it must have.
// They take one allocation, however many they are.
func (t *Tensor) Rows() []Tensor {
	rows := make([]Tensor, t.shape[0])
	for i := range rows {
		rows[i] = *t
		rows[i].shape, rows[i].strides, rows[i].offset = t.shape[1:], t.strides[1:], t.offset+i*t.strides[0]
	}
	return rows
}
