// One column of a query's result over some keys: their peak score, the total of their weights
// exp(score - peak), and the weighted sum of their values.
struct Partial {
  float peak = -INF, total = 0, sum = 0;
};

// What to take from scores before exp. While all are -Inf, their weights must be 0 and not NaN.
INLINE float origin(float peak) { return peak == -INF ? 0 : peak; }

// Joins parts in their order. A part whose total is 0 need not have a sum.
INLINE Partial join(int parts, const float* measures, const float* sums, i64 sum_stride) {
  Partial all;
#pragma unroll 8
  for (int i = 0; i < parts; i++) all.peak = fmaxf(all.peak, measures[2 * i]);
#pragma unroll 4
  for (int i = 0; i < parts; i++) {
    const Vec<float, 2> measure = load<2>(measures + 2 * i);
    if (measure[1] == 0) continue;
    const float weight = expf(measure[0] - origin(all.peak));
    all.total += weight * measure[1];
    all.sum += weight * sums[i * sum_stride];
  }
  return all;
}

// A sink is the score of a key that has no value. A query that sees no key gives 0.
INLINE y_t result_of(const Args& a, u32 head, Partial all) {
  if (all.total == 0) return convert<y_t>(0.f);
#if HAS_SINKS
  const float sink = widen(a.sinks[head]);
#else
  const float sink = SMOOTH ? 0 : -INF;
#endif
  const float peak = fmaxf(all.peak, sink), shrink = expf(all.peak - peak);
  return convert<y_t>(all.sum * shrink / (all.total * shrink + expf(sink - peak)));
}
