// Gathers what each row of a filter covers into one run of channels for each group, and pads the
// run with zeros to whole vectors. The filter has one row here, which meets every row of the image.
INLINE void run(const Args& a) {
  constexpr int V = 16 / sizeof(x_t);
  FOR_EACH(i, a.vectors) {
    index_t pixel = i, first = a.run_vectors.peel(pixel) * V, group = a.groups.peel(pixel);
    Window window = Window::of(a, pixel);
    Vec<x_t, V> values;
#pragma unroll
    for (int lane = 0; lane < V; lane++) {
      index_t tap = first + lane, channel = a.depth.peel(tap), offset;
      bool inside = window.find(a, 0, tap, offset) & (tap < (index_t)a.taps[COLUMNS].value);
      values[lane] = inside ? a.x[offset + group * (index_t)a.depth.value + channel] : x_t{};
    }
    store<V>(a.y + i * V, values);
  }
}
