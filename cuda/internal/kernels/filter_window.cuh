// How a filter lies on an image, for the arguments that convolution.declare adds. Coordinates wrap
// below zero, so one unsigned comparison checks both ends.

constexpr int ROWS = 0, COLUMNS = 1;
// An origin from which no tap reaches the image.
constexpr index_t NOWHERE = (index_t)3 << (8 * sizeof(index_t) - 2);

INLINE index_t origin_of(const Args& a, int axis, index_t output) {
  return TRANSPOSED ? output + (index_t)a.pads[axis] : output * (index_t)a.strides[axis].value - (index_t)a.pads[axis];
}

// Finds the input that a tap reads, and reports whether there is one.
INLINE bool locate(const Args& a, int axis, index_t origin, index_t tap, index_t& input) {
  index_t reach = tap * (index_t)a.dilations[axis];
  input = TRANSPOSED ? origin - reach : origin + reach;
  if (TRANSPOSED && (input >= NOWHERE / 3 || a.strides[axis].peel(input) != 0)) return false;
  return input < (index_t)a.inputs[axis];
}

INLINE index_t offset_at(const Args& a, index_t row, index_t column) { return (row * (index_t)a.inputs[COLUMNS] + column) * (index_t)a.channels; }

// One pixel of the output.
struct Window {
  index_t top, left;
  index_t start;  // the offset of the first tap, or if TRANSPOSED, of the image

  static INLINE Window of(const Args& a, index_t pixel) {
    const index_t left = origin_of(a, COLUMNS, a.outputs[COLUMNS].peel(pixel)), top = origin_of(a, ROWS, a.outputs[ROWS].peel(pixel));
    return {top, left, offset_at(a, pixel * (index_t)a.inputs[ROWS] + (TRANSPOSED ? 0 : top), TRANSPOSED ? 0 : left)};
  }

  // Finds the first channel of the pixel under a tap, and reports whether that is in the image.
  INLINE bool find(const Args& a, index_t tap_row, index_t tap_column, index_t& offset) const {
    index_t row, column;
    const bool inside = locate(a, ROWS, top, tap_row, row) & locate(a, COLUMNS, left, tap_column, column);
    offset = start + (TRANSPOSED ? offset_at(a, row, column) : offset_at(a, row - top, column - left));
    return inside;
  }
};
