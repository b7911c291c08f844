// The reductions, in arithmetic of type R. A team takes a span of a row's vectors. If a row has
// several spans, y takes their states, and a second launch reduces those. A vector's WIDTH elements
// belong to one row, or if ACROSS > 1 to neighbouring rows.

enum Kind {
  ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceProd, ReduceL1, ReduceL2, ReduceSumSquare, ReduceLogSum, ReduceLogSumExp,
  ArgMax, ArgMin
};

// Integers wrap, which C++ promises only of unsigned ones.
template <class T> INLINE T plus(T x, T y) { return is_float<T> ? x + y : (T)((u64)x + (u64)y); }
template <class T> INLINE T times(T x, T y) { return is_float<T> ? x * y : (T)((u64)x * (u64)y); }

// A state sums up some elements of a row. It takes 16 bytes at most.
template <class T> struct Fold {
  T value;
  static INLINE Fold empty(const Args& a) {
    if (KIND == ReduceMax) return {is_float<T> ? (T)-INF : (T)a.lowest};
    if (KIND == ReduceMin) return {is_float<T> ? (T)INF : (T)a.highest};
    return {KIND == ReduceProd};
  }
  static INLINE Fold of(T x, index_t) {
    if (KIND == ReduceL1) return {x < 0 ? times<T>(x, -1) : x};
    return {KIND == ReduceL2 || KIND == ReduceSumSquare ? times(x, x) : x};
  }
  INLINE Fold with(Fold other) const {
    if (KIND == ReduceMax) return {greatest(value, other.value)};
    if (KIND == ReduceMin) return {least(value, other.value)};
    return {KIND == ReduceProd ? times(value, other.value) : plus(value, other.value)};
  }
  INLINE T result(const Args& a) const {
    if constexpr (KIND == ReduceL2) return sqrt(value);
    else if constexpr (KIND == ReduceLogSum) return log(value);
    else return KIND == ReduceMean && a.count > 0 ? value / (T)a.count : value;
  }
};

template <class T> struct Exponentials {
  T peak, total;
  static INLINE Exponentials empty(const Args&) { return {-INF, 0}; }
  static INLINE Exponentials of(T x, index_t) { return {x, 1}; }
  INLINE Exponentials with(Exponentials other) const {
    const T shrink = peak == other.peak ? 1 : exp(-fabs(peak - other.peak));
    if (peak > other.peak) return {peak, total + other.total * shrink};
    return {other.peak, other.total + total * shrink};
  }
  INLINE T result(const Args&) const { return peak + log(total); }
};

template <class T> struct Extreme {
  T value;
  i64 index;
  static INLINE Extreme empty(const Args&) { return {0, -1}; }
  static INLINE Extreme of(T x, index_t index) { return {x, (i64)index}; }
  static INLINE bool beats(T x, T y) { return (KIND == ArgMax ? x > y : x < y) || (x != x && y == y); }
  INLINE Extreme with(Extreme other) const {
    const bool wins_tie = SELECT_LAST ? other.index > index : other.index < index;
    const bool wins = beats(other.value, value) || (wins_tie && !beats(value, other.value));
    return index < 0 || (other.index >= 0 && wins) ? other : *this;
  }
  INLINE i64 result(const Args&) const { return index; }
};

typedef STATE<R> State;
constexpr int ROWS = ACROSS > 1 ? WIDTH : 1;  // that a team takes
constexpr int IN_FLIGHT = 4;

INLINE void run(const Args& a) {
  u32 block = blockIdx.x;
  const u32 part = a.parts.peel(block);
  const index_t row = team_row(block) * ROWS, first = part * (index_t)a.span;
  const bool exists = row < (index_t)a.rows;
  const index_t end = exists ? min(first + (index_t)a.span, (index_t)a.vectors) : 0;
  const index_t base = offset_of<KEPT_RANK>(row, a.kept_shape, a.kept_strides);
  State states[ROWS];
#pragma unroll
  for (int r = 0; r < ROWS; r++) states[r] = State::empty(a);

  for (index_t at = first + team_lane(); at < end; at += IN_FLIGHT * LANES) {
#if FROM_STATES
#pragma unroll
    for (int n = 0; n < IN_FLIGHT; n++) {
      if (at + n * LANES < end) states[0] = states[0].with(((const State*)a.x)[base + at + n * LANES]);
    }
#else
    Vec<x_t, WIDTH> x[IN_FLIGHT];
#pragma unroll
    for (int n = 0; n < IN_FLIGHT; n++) {
      const index_t position = (at + n * LANES) * (WIDTH / ROWS);
      if (at + n * LANES < end) x[n] = load<WIDTH>(a.x + (base + offset_of<RANK>(position, a.shape, a.strides)));
    }
#pragma unroll
    for (int n = 0; n < IN_FLIGHT; n++) {
      if (at + n * LANES >= end) break;
#pragma unroll
      for (int i = 0; i < WIDTH; i++) {
        states[i % ROWS] = states[i % ROWS].with(State::of(convert<R>(x[n][i]), (at + n * LANES) * (WIDTH / ROWS) + i / ROWS));
      }
    }
#endif
  }

#pragma unroll
  for (int r = 0; r < ROWS; r++) {
    const State state = team_merge(states[r], [](State x, State y) { return x.with(y); });
    if (!exists || team_lane() != 0) continue;
    if (TO_STATES) ((State*)a.y)[(row + r) * a.parts.value + part] = state;
    else a.y[row + r] = convert<y_t>(state.result(a));
  }
}
