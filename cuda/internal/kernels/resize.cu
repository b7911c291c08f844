// Resize along AXES axes at once, from the tables of ops.Resize.Sampling. Each thread makes WIDTH
// elements that share their taps.

#if NEAREST
INLINE Vec<y_t, WIDTH> sample(const Args& a, const index_t* entries, index_t from) {
#pragma unroll
  for (int axis = 0; axis < AXES; axis++) from += (index_t)a.offsets[entries[axis]];
  return load<WIDTH>(a.x + from);
}
#else
INLINE float add_weighted(float sum, float weight, float x) { return fmaf(weight, x, sum); }
// Not fused, so that an integer result is rounded from the reference kernel's very sum.
INLINE double add_weighted(double sum, double weight, double x) { return __dadd_rn(sum, __dmul_rn(weight, x)); }

// Blends along the first N axes.
template <int N> INLINE Vec<weights_t, WIDTH> blend(const Args& a, const index_t* entries, index_t from) {
  if constexpr (N == 0) {
    return convert_all<weights_t>(load<WIDTH>(a.x + from));
  } else {
    Vec<weights_t, WIDTH> sum = {};
#ifdef TAPS
#pragma unroll(N <= 2 ? TAPS : 1)
    for (int tap = 0; tap < TAPS; tap++) {
#else
#pragma unroll(N == 1 ? 2 : 1)
    for (index_t tap = 0; tap < (index_t)a.taps[N - 1]; tap++) {
#endif
      const index_t entry = entries[N - 1] + tap;
      const weights_t weight = a.weights[entry];
      const Vec<weights_t, WIDTH> x = blend<N - 1>(a, entries, from + (index_t)a.offsets[entry]);
#pragma unroll
      for (int lane = 0; lane < WIDTH; lane++) {
        sum[lane] = weight == 0 ? sum[lane] : add_weighted(sum[lane], weight, x[lane]);  // 0 times infinity is NaN
      }
    }
    return sum;
  }
}

INLINE Vec<y_t, WIDTH> sample(const Args& a, const index_t* entries, index_t from) {
  Vec<weights_t, WIDTH> sum = blend<AXES>(a, entries, from);
  if (!is_float<y_t>) {
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) sum[lane] = fmin(fmax(rint((double)sum[lane]), a.low), a.high);
  }
  return convert_all<y_t>(sum);
}
#endif

INLINE void run(const Args& a) {
  FOR_EACH(vector, a.count) {
    const index_t i = vector * WIDTH;
    index_t entries[AXES];  // of each axis's first tap
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < AXES; axis++) {
      index_t rest = a.below[axis].quotient(i);
      entries[axis] = (index_t)a.firsts[axis] + a.sizes[axis].peel(rest) * (index_t)a.taps[axis];
      if (HAS_OUTSIDE) inside &= a.offsets[entries[axis]] >= 0;
    }
    Vec<y_t, WIDTH> value;
    if (inside) {
      value = sample(a, entries, offset_of<RANK>(i, a.shape, a.strides));
    } else {
#if HAS_OUTSIDE
#pragma unroll
      for (int lane = 0; lane < WIDTH; lane++) value[lane] = *(const y_t*)a.outside;
#endif
    }
    store<WIDTH>(a.y + i, value);
  }
}
