// Package nest turns the strides of several views of one shape into as few nested loops as serve them all.
package nest

// Axis is one loop over several views at once.
type Axis struct {
	Len     int
	Strides []int // one for each view
}

// Merge returns the fewest loops that visit a shape in row-major order, outermost first. It drops
// axes of length 1, and joins neighbours that every view steps through evenly.
func Merge(shape []int, views ...[]int) []Axis {
	axes := make([]Axis, 0, len(shape)+2)
	storage := make([]int, len(shape)*len(views))
	for i, n := range shape {
		if n == 1 {
			continue
		}
		axis := Axis{n, storage[i*len(views):][:len(views)]}
		joins := len(axes) > 0
		for v, strides := range views {
			axis.Strides[v] = strides[i]
			joins = joins && axes[len(axes)-1].Strides[v] == n*strides[i]
		}
		if joins {
			axis.Len *= axes[len(axes)-1].Len
			axes = axes[:len(axes)-1]
		}
		axes = append(axes, axis)
	}
	return axes
}

// Pop splits off the innermost axis. If there is none, it makes one of length 1 for that many views.
func Pop(axes []Axis, views int) (outer []Axis, inner Axis) {
	if len(axes) == 0 {
		return nil, Axis{1, make([]int, views)}
	}
	return axes[:len(axes)-1], axes[len(axes)-1]
}

// Locate adds to each view's offset the place of a row-major position in axes.
func Locate(offsets []int, axes []Axis, position int) {
	for i := len(axes) - 1; position > 0; i-- {
		at := position
		if position = 0; at >= axes[i].Len {
			position, at = at/axes[i].Len, at%axes[i].Len
		}
		for v, stride := range axes[i].Strides {
			offsets[v] += at * stride
		}
	}
}

// Tiling cuts a loop nest into rectangles of its two innermost axes.
type Tiling struct {
	Outer      []Axis
	Rows, Cols Axis
	Count      int // of tiles

	height, width, down, across int
}

// NewTiling returns tiles of about area elements, at most width columns wide.
func NewTiling(axes []Axis, views, area, width int) Tiling {
	var t Tiling
	axes, t.Cols = Pop(axes, views)
	t.Outer, t.Rows = Pop(axes, views)
	// Small rectangles would spend their time being located, so the longest axis gives the rows.
	if t.Rows.Len*t.Cols.Len < area/8 {
		for i, axis := range t.Outer {
			if axis.Len > t.Rows.Len {
				t.Outer[i], t.Rows = t.Rows, axis
			}
		}
	}
	t.width = max(1, min(width, t.Cols.Len))
	t.height = max(1, min(area/t.width, t.Rows.Len))
	t.down, t.across = (t.Rows.Len+t.height-1)/t.height, (t.Cols.Len+t.width-1)/t.width
	t.Count = t.down * t.across
	for _, axis := range t.Outer {
		t.Count *= axis.Len
	}
	return t
}

// Area returns the number of elements in a whole tile.
func (t *Tiling) Area() int { return t.height * t.width }

// Tile returns the size of a tile, and sets each view's offset to its first element.
func (t *Tiling) Tile(tile int, offsets []int) (rows, cols int) {
	clear(offsets)
	if tile == 0 {
		return t.height, t.width
	}
	band := tile / t.across
	row, col := band%t.down*t.height, tile%t.across*t.width
	for v := range offsets {
		offsets[v] = row*t.Rows.Strides[v] + col*t.Cols.Strides[v]
	}
	Locate(offsets, t.Outer, band/t.down)
	return min(t.height, t.Rows.Len-row), min(t.width, t.Cols.Len-col)
}
