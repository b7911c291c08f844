// Pad, the twin of ops.Pad.Sources. The last axis counts in vectors of WIDTH.
enum { pad_constant, pad_reflect, pad_edge, pad_wrap };

// Returns which of the kept elements is repeated at a position outside them.
INLINE i64 repeated(i64 at, i64 kept) {
  if (MODE == pad_edge || kept == 1) return at < 0 ? 0 : kept - 1;
  const i64 period = MODE == pad_wrap ? kept : 2 * (kept - 1);
  at %= period;
  if (at < 0) at += period;
  return at < kept ? at : period - at;
}

INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    index_t rest = i, from = 0;
    bool inside = true;
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; axis--) {
      i64 at = (i64)a.shape[axis].peel(rest) - a.added[axis];
      if (at < 0 || at >= a.kept[axis]) {
        if (MODE == pad_constant) inside = false;
        else at = repeated(at, a.kept[axis]);
      }
      from += (index_t)(a.removed[axis] + at) * (index_t)a.strides[axis];
    }
    Vec<y_t, WIDTH> value;
    if (inside) {
      value = load<WIDTH>(a.x + from * WIDTH);
    } else {
#if HAS_FILL
#pragma unroll
      for (int lane = 0; lane < WIDTH; lane++) value[lane] = *a.fill;
#endif
    }
    store<WIDTH>(a.y + i * WIDTH, value);
  }
}
