// QuantizeLinear, which divides in the type PRECISION.
INLINE void run(const Args& a) {
  const auto rounded = [](auto x) { return widen(convert<PRECISION>(x)); };
  FOR_EACH(i, a.vectors) {
    const index_t first = scale_at(a, i * WIDTH);
    const Vec<x_t, WIDTH> x = load<WIDTH>(a.x + i * WIDTH);
    Vec<y_t, WIDTH> y;
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) {
      const index_t at = first + lane * STEP;
      y[lane] = to_level(rounded(rounded(x[lane]) / rounded(a.scales[at])), zero_at(a, at), a.low, a.high);
    }
    store<WIDTH>(a.y + i * WIDTH, y);
  }
}
