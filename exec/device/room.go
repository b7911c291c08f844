package device

// Room is spare memory along one axis of a host buffer, into which a cache grows from run to run.
// The buffer lies at the start of a contiguous tensor that has Size positions along Axis.
type Room struct {
	Axis, Size int

	saved   []byte
	regions [][]byte
}

// Save must be called before a launch overwrites a part of the cache that it was given, so that a
// run which fails later can be undone.
func (r *Room) Save(region []byte) {
	r.saved, r.regions = append(r.saved, region...), append(r.regions, region)
}

// Restore undoes the changes since Forget.
func (r *Room) Restore() {
	for i, end := len(r.regions)-1, len(r.saved); i >= 0; i-- {
		end -= copy(r.regions[i], r.saved[end-len(r.regions[i]):end])
	}
	r.Forget()
}

// Forget keeps the changes.
func (r *Room) Forget() {
	clear(r.regions)
	r.saved, r.regions = r.saved[:0], r.regions[:0]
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

// Stride returns how many elements lie between neighbours along an axis.
func (b *Buffer) Stride(axis int) int {
	stride := 1
	for inner := axis + 1; inner < len(b.Shape); inner++ {
		stride *= b.Extent(inner)
	}
	return stride
}
