// Layer, RMS, group and instance normalisation: standardises rows, then scales and shifts them.

typedef decltype(wide_t<x_t>() + wide_t<y_t>()) R;

// The scale or the bias of a piece. N is WIDTH, or 1 where neighbours share a value.
template <class T, int N> struct Parameter {
  Vec<T, N> held[HELD];
  INLINE void fetch(const Args& a, const Piece& piece, const T* from, const i64* strides) {
    FOR_HELD(h) if (piece.has(h)) held[h] = load<N>(from + offset_of<RANK>(piece.offset(h), a.shape, strides));
  }
  INLINE R at(int h, int i) const { return convert<R>(held[h][i % N]); }
};

// The mean is centre + rest, which is more exact than one R. squares is the sum of squares about it.
struct Moments {
  R centre, rest, squares;
  INLINE double mean() const { return rest == rest ? (double)centre + rest : centre; }
};

INLINE Moments measure(const Piece& piece, const Vec<R, WIDTH> (&x)[HELD]) {
  const R share = R(1) / max(piece.length, 1);
  R centre = 0;
  if (!RMS) {
    FOR_HELD(h) FOR_WIDTH(i) centre += x[h][i];
    centre = team_sum(centre) * share;
  }
  typedef Vec<R, 2> Pair;
  Pair sums = {};
  FOR_HELD(h) if (piece.has(h)) FOR_WIDTH(i) {
    const R deviation = x[h][i] - centre;
    sums[0] += deviation;
    sums[1] += deviation * deviation;
  }
  if (RMS) return {0, 0, team_sum(sums[1])};
  sums = team_merge(sums, [](Pair a, Pair b) { return Pair{a[0] + b[0], a[1] + b[1]}; });
  const R rest = sums[0] * share;
  return {centre, rest, greatest<R>(sums[1] - rest * sums[0], 0)};
}

INLINE Moments join(const Args& a, const Piece& piece) {
  double sum = 0, squares = 0;
  piece.recall(a, [&](int length, double mean, double) { sum += length * mean; });
  const double centre = team_sum(sum) / a.size;
  piece.recall(a, [&](int length, double mean, double own) { squares += own + length * (mean - centre) * (mean - centre); });
  return {(R)centre, (R)(centre - (R)centre), (R)team_sum(squares)};
}

INLINE void run(const Args& a) {
  const Piece piece(a);
  if (!CONSTANT_PARAMETERS) wait_for_inputs();
  Parameter<scale_t, SCALE_WIDTH> scale;
  scale.fetch(a, piece, a.scale, a.scale_strides);
#if HAS_BIAS
  Parameter<bias_t, BIAS_WIDTH> bias;
  bias.fetch(a, piece, a.bias, a.bias_strides);
#endif
  if (CONSTANT_PARAMETERS) wait_for_inputs();

  Vec<R, WIDTH> x[HELD] = {};
  piece.fetch(a, x);
  const Moments moments = PHASE == FINISH ? join(a, piece) : measure(piece, x);
  if (PHASE == MEASURE) return piece.record(a, moments.mean(), moments.squares);

  const R inverse = rsqrt(moments.squares / (R)a.size + (R)a.epsilon);
  FOR_HELD(h) if (piece.has(h)) {
    FOR_WIDTH(i) {
      x[h][i] = (x[h][i] - moments.centre - moments.rest) * inverse * scale.at(h, i);
#if HAS_BIAS
      x[h][i] += bias.at(h, i);
#endif
    }
    store<WIDTH>(a.y + piece.offset(h), convert_all<y_t>(x[h]));
  }
  if (!piece.leads() || piece.part != 0) return;
#if HAS_MEAN
  a.mean[piece.row] = convert<mean_t>(moments.mean());
#endif
#if HAS_INVERSE
  a.inverse[piece.row] = convert<inverse_t>(inverse);
#endif
}
