// The twin of ops.RandomFill.

// Narrow floats saturate, so that a uniform value is finite.
INLINE y_t rounded(double x) {
  const double largest = same<y_t, half> ? 65504 : 0x1.fep127;
  return convert<y_t>(is_narrow<y_t> ? least(greatest(x, -largest), largest) : x);
}

INLINE y_t draw(const Args& a, index_t i) {
  if (NORMAL) return convert<y_t>(fma(a.scale, a.random.normal(i), a.mean));
  const y_t x = rounded(fma(a.random.uniform(i), a.high - a.low, a.low));
  return a.low < a.high && convert<double>(x) >= a.high ? rounded(a.low) : x;
}

INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) a.y[i] = draw(a, i);
}
