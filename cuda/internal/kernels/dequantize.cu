// DequantizeLinear. Without scales it only takes away the zero points.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.vectors) {
    const index_t first = scale_at(a, i * WIDTH);
    const Vec<x_t, WIDTH> x = load<WIDTH>(a.x + i * WIDTH);
    Vec<y_t, WIDTH> y;
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) {
      const index_t at = first + lane * STEP;
      PRECISION value = (PRECISION)level(x[lane]) - zero_at(a, at);
#if HAS_SCALES
      value *= widen(a.scales[at]);
#endif
      y[lane] = convert<y_t>(value);
    }
    store<WIDTH>(a.y + i * WIDTH, y);
  }
}
