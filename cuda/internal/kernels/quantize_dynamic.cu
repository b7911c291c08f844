// DynamicQuantizeLinear, in two launches. In the first, which has no y, each block leaves the range
// of its share of x. In the second, each block joins those and quantises its share.

typedef Vec<float, 2> Range;

INLINE Range join(Range x, Range y) { return {least(x[0], y[0]), greatest(x[1], y[1])}; }

INLINE void run(const Args& a) {
  Range range = {};
#if !HAS_Y
  FOR_EACH(i, a.vectors) {
    const Vec<float, WIDTH> x = load<WIDTH>(a.x + i * WIDTH);
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) range = join(range, {x[lane], x[lane]});
  }
  range = team_merge(range, [](Range x, Range y) { return join(x, y); });
  if (threadIdx.x == 0) store<2>(a.ranges + 2 * blockIdx.x, range);
#else
  for (u32 block = threadIdx.x; block < gridDim.x; block += THREADS) range = join(range, load<2>(a.ranges + 2 * block));
  range = team_merge(range, [](Range x, Range y) { return join(x, y); });
  const float step = (range[1] - range[0]) / 255, scale = step == 0 ? 1 : step;
  const int zero = to_level(-range[0] / scale, 0, 0, 255);
  FOR_EACH(i, a.vectors) {
    const Vec<float, WIDTH> x = load<WIDTH>(a.x + i * WIDTH);
    Vec<u8, WIDTH> y;
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) y[lane] = to_level(x[lane] / scale, zero, 0, 255);
    store<WIDTH>(a.y + i * WIDTH, y);
  }
  if (blockIdx.x != 0 || threadIdx.x != 0) return;
#if HAS_SCALE
  *a.scale = scale;
#endif
#if HAS_ZERO
  *a.zero = zero;
#endif
#endif
}
