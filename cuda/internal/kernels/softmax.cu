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
  R peak = -INF, total = 0;
  if (PHASE == FINISH) {
    piece.recall(a, [&](int, R top, R) { peak = fmax(peak, top); });
  } else {
    FOR_HELD(h) if (piece.has(h)) FOR_WIDTH(i) peak = fmax(peak, x[h][i]);
  }
  peak = team_peak(peak);
  FOR_HELD(h) if (piece.has(h)) FOR_WIDTH(i) {
    const R shifted = x[h][i] - origin(peak), weight = exp(shifted);
    x[h][i] = LOG ? shifted : weight;
    if (PHASE != FINISH) total += weight;
  }
  if (PHASE == FINISH) piece.recall(a, [&](int, R top, R sum) { total += sum * exp(top - origin(peak)); });
  total = team_sum(total);
  if (PHASE == MEASURE) return piece.record(a, peak, total);

  const R by = LOG ? log(total) : 1 / total;
  FOR_HELD(h) if (piece.has(h)) {
    FOR_WIDTH(i) x[h][i] = LOG ? x[h][i] - by : x[h][i] * by;
    store<WIDTH>(a.y + piece.offset(h), convert_all<y_t>(x[h]));
  }
}
