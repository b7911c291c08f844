// Convolution in groups too narrow for a matrix product. The filter is [row][column][depth][filter].
// A thread sums WIDTH filters at one pixel: those of one group, or if DEPTHWISE, of WIDTH groups.
// TAP_ROWS and TAP_COLUMNS are 0, or small sizes to unroll so that their loads are in flight together.
INLINE void run(const Args& a) {
  constexpr int INPUTS = DEPTHWISE ? WIDTH : 1;
  const index_t rows = TAP_ROWS ? TAP_ROWS : a.taps[ROWS].value, columns = TAP_COLUMNS ? TAP_COLUMNS : a.taps[COLUMNS].value;
  const index_t depth = DEPTHWISE ? 1 : a.depth, filters = (index_t)a.filter_vectors.value * WIDTH;
  FOR_EACH(i, a.vectors) {
    index_t pixel = i, filter = a.filter_vectors.peel(pixel) * WIDTH;
    const index_t first_channel = DEPTHWISE ? filter : a.group_filters.quotient(filter) * depth;
    const Window window = Window::of(a, pixel);
    const Operands<WIDTH> operands = fetch<WIDTH>(a, i * WIDTH);
    wide_t<x_t> sums[WIDTH] = {};
    for (index_t channel = 0; channel < depth; channel++) {
#pragma unroll(TAP_ROWS ? TAP_ROWS : 1)
      for (index_t row = 0; row < rows; row++) {
#pragma unroll(TAP_COLUMNS ? TAP_COLUMNS : 1)
        for (index_t column = 0; column < columns; column++) {
          index_t offset;
          const bool inside = window.find(a, row, column, offset);
          if (TRANSPOSED && !inside) continue;
          Vec<x_t, INPUTS> x = {};
          if (inside) x = load<INPUTS>(a.x + (offset + first_channel + channel));
          const Vec<w_t, WIDTH> w = load<WIDTH>(a.w + (((row * columns + column) * depth + channel) * filters + filter));
#pragma unroll
          for (int lane = 0; lane < WIDTH; lane++) sums[lane] = fma(widen(x[lane % INPUTS]), widen(w[lane]), sums[lane]);
        }
      }
    }
    finish<WIDTH>(a, i * WIDTH, operands, sums);
  }
}
