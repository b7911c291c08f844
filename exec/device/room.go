package device

// Room is spare memory along one axis of a buffer, into which a cache grows from run to run.
// The buffer lies at the start of a contiguous tensor that has Size positions along Axis.
type Room struct {
	Axis, Size int

	saved   []byte
	regions [][]byte
	undo    func() error
}

// Save must be called before a launch overwrites a part of the cache that it was given, so that a
// run which fails later can be undone.
func (r *Room) Save(region []byte) {
	r.saved, r.regions = append(r.saved, region...), append(r.regions, region)
}

// UndoWith takes the place of Save on a remote device, where the kernel saves what it overwrites.
// undo is called with the stream entered and idle, and has finished when it returns.
func (r *Room) UndoWith(undo func() error) { r.undo = undo }

// Undo calls what UndoWith has been given since Forget.
func (r *Room) Undo() error {
	undo := r.undo
	if r.undo = nil; undo == nil {
		return nil
	}
	return undo()
}

// Restore puts back what has been saved since Forget.
func (r *Room) Restore() {
	for i, end := len(r.regions)-1, len(r.saved); i >= 0; i-- {
		end -= copy(r.regions[i], r.saved[end-len(r.regions[i]):end])
	}
	r.Forget()
}

// Forget keeps the changes.
func (r *Room) Forget() {
	clear(r.regions)
	r.saved, r.regions, r.undo = r.saved[:0], r.regions[:0], nil
}

// Append says that a result of a kernel is an operand, extended along an axis. Either may have a
// Room along it. If they start at the same place, the launch writes only what is new.
type Append struct{ In, Out, Axis int }

// Extent returns how many positions the memory has along an axis.
func (b *Buffer) Extent(axis int) int {
	if b.Room != nil && b.Room.Axis == axis {
		return b.Room.Size
	}
	return b.Shape[axis]
}

// Span returns the bytes of the buffer with its Room.
func (b *Buffer) Span() int {
	if b.Room == nil {
		return b.Size()
	}
	return b.Extent(0) * b.Stride(0) * b.DType.Size()
}

// Stride returns how many elements lie between neighbours along an axis.
func (b *Buffer) Stride(axis int) int {
	stride := 1
	for inner := axis + 1; inner < len(b.Shape); inner++ {
		stride *= b.Extent(inner)
	}
	return stride
}
