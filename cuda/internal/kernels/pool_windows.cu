// A pool in which each thread reduces one window of WIDTH channels.

constexpr int BATCH = TAPS < 9 ? TAPS : 9;  // taps that are loaded together

struct Tap {
  index_t pixel, index;
  bool inside, counted;
};

// corner is the window's first tap, counted from the start of the padding.
INLINE Tap locate(const Args& a, const index_t* corner, u32 number) {
  constexpr u32 kernel[] = {KERNEL};
  Tap tap = {0, 0, number < TAPS, number < TAPS};
#pragma unroll
  for (int axis = AXES - 1; axis >= 0; axis--) {
    const index_t padded = corner[axis] + number % kernel[axis] * (index_t)a.dilations[axis];
    const index_t at = padded - (index_t)a.pads[axis];  // wraps if it is before the image
    number /= kernel[axis];
    tap.inside &= at < (index_t)a.in[axis];
    tap.counted &= padded < (index_t)a.padded[axis];
    tap.pixel += at * (index_t)a.steps[axis];
    tap.index += at * (index_t)a.index_steps[axis];
  }
  if (!COUNTS_PADDING) tap.counted = tap.inside;
  return tap;
}

INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    index_t image = i, corner[AXES], count = 0;
    const index_t column = a.vectors.peel(image);
#pragma unroll
    for (int axis = AXES - 1; axis >= 0; axis--) corner[axis] = a.out[axis].peel(image) * (index_t)a.strides[axis];
    const index_t first_pixel = image * (index_t)a.pixels;

    total_t totals[WIDTH];
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) totals[lane] = empty_total();
#if HAS_INDICES
    i64 best = -1;  // channels come first, so WIDTH is 1
#endif
    for (u32 first = 0; first < TAPS; first += BATCH) {
      Tap taps[BATCH];
      Vec<x_t, WIDTH> values[BATCH];
#pragma unroll
      for (int t = 0; t < BATCH; t++) {
        taps[t] = locate(a, corner, first + t);
        values[t] = {};
        if (taps[t].inside) values[t] = load<WIDTH>(a.x + ((first_pixel + taps[t].pixel) * (index_t)a.vectors.value + column) * WIDTH);
      }
#pragma unroll
      for (int t = 0; t < BATCH; t++) {
        count += taps[t].counted;
#if HAS_INDICES
        const total_t value = convert<total_t>(values[t][0]);
        const bool wins = best < 0 || value > totals[0] || (value != value && totals[0] == totals[0]);
        if (taps[t].inside && wins) best = first_pixel + taps[t].index;
#endif
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++) {
          const total_t joined = join(totals[lane], term_of(a, convert<total_t>(values[t][lane])));
          totals[lane] = taps[t].inside ? joined : totals[lane];
        }
      }
    }
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) totals[lane] = conclude(a, totals[lane], count);
    apply<WIDTH>(a, i * WIDTH, totals);
#if HAS_INDICES
    a.indices[i] = best;
#endif
  }
}
