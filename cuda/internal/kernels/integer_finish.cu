// What follows the sums of an integer product, which are whole floats. The columns are the last axis.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.vectors) {
    index_t row = i * WIDTH;
    const index_t column = a.columns.peel(row);
    const Vec<sums_t, WIDTH> sums = load<WIDTH>(a.sums + i * WIDTH);
    Vec<RESULT, WIDTH> result;
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) {
      u32 sum = (i64)sums[lane];
#if HAS_BIAS
      sum += a.bias[column + lane];
#endif
#if !HAS_SCALE
      result[lane] = sum;
#else
      float scale = a.scale[(column + lane) * (index_t)a.scale_step];
#if HAS_INPUT_SCALE
      scale = __fmul_rn(*a.input_scale, scale);
#endif
      const float scaled = __fmul_rn((int)sum, scale);
#if HAS_ZERO
      result[lane] = to_level(scaled, *a.zero, a.low, a.high);
#else
      result[lane] = scaled;
#endif
#endif
    }
    apply<WIDTH>(a, i * WIDTH, result);
  }
}
