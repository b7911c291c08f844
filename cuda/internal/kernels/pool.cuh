// What a pool makes of a window: the terms of its pixels, joined, and then concluded.

INLINE total_t empty_total() {
  if (!IS_MAX || same<pixel_t, u8>) return 0;
  return same<pixel_t, i8> ? -128 : -INF;
}

INLINE total_t term_of(const Args& a, total_t pixel) {
  if (!IS_LP) return pixel;
  const double size = fabs((double)pixel);
  return a.power == 2 ? size * size : pow(size, a.power);
}

INLINE total_t join(total_t total, total_t term) { return IS_MAX ? greatest(term, total) : total + term; }

INLINE total_t conclude(const Args& a, total_t total, index_t count) {
  if (IS_LP) return a.power == 2 ? sqrt((double)total) : pow((double)total, 1 / a.power);
  return IS_MAX || count == 0 ? total : total / (total_t)count;
}
