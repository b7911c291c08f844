// Softmax, or LogSoftmax if LOG.

typedef wide_t<x_t> R;

// This passes over NaN, which shows in the total.
INLINE R team_peak(R x) {
  return team_merge(x, [](R a, R b) { return fmax(a, b); });
}

// A piece of nothing but -Inf must have a total of 0, as its row may have other values.
INLINE R origin(R peak) { return peak == -INF ? 0 : peak; }

INLINE void run(const Args& a) {
  const Piece piece(a);
  Vec<R, WIDTH> x[HELD] = {};
  piece.fetch(a, x);
  // LogSoftmax counts the peaks' weights of 1 apart and totals the sum less 1, which may be tiny.
  R peak = -INF, total = 0, peaks = 0;
  if (PHASE == FINISH) {
    piece.recall(a, [&](int, R top, R) { peak = fmax(peak, top); });
  } else {
    FOR_HELD(h) if (piece.has(h)) FOR_WIDTH(i) peak = fmax(peak, x[h][i]);
  }
  peak = team_peak(peak);
  FOR_HELD(h) if (piece.has(h)) FOR_WIDTH(i) {
    const R shifted = x[h][i] - origin(peak), weight = exp(shifted);
    x[h][i] = LOG ? shifted : weight;
    if (PHASE == FINISH) continue;
    const bool apart = LOG && shifted == 0;
    peaks += apart, total += apart ? 0 : weight;
  }
  if (PHASE == FINISH) piece.recall(a, [&](int, R top, R sum) {
    const bool apart = LOG && top == peak;
    peaks += apart, total += apart ? sum : (LOG ? sum + 1 : sum) * exp(top - origin(peak));
  });
  total = team_sum(total);
  if (LOG) total += team_sum(peaks) - 1;
  if (PHASE == MEASURE) return piece.record(a, peak, total);

  const R by = LOG ? log1p(total) : 1 / total;
  FOR_HELD(h) if (piece.has(h)) {
    FOR_WIDTH(i) x[h][i] = LOG ? x[h][i] - by : x[h][i] * by;
    store<WIDTH>(a.y + piece.offset(h), convert_all<y_t>(x[h]));
  }
}
