// Returns N elements of a head from a column on, turned by the angles in one row of the tables. The
// pairs are neighbours if INTERLEAVED, and otherwise lie in two halves. N divides column and pairs.
template <int N, class T> INLINE Vec<wide_t<T>, N> rotate(const T* head, u32 column, const T* cosines, const T* sines, u32 pairs) {
  typedef wide_t<T> R;
  Vec<R, N> y = convert_all<R>(load<N>(head + column));
  if (column >= 2 * pairs) return y;
  if (INTERLEAVED) {
    const Vec<R, N> x = y;
#pragma unroll
    for (int i = 0; i < N; i++) {
      const u32 at = column + i;
      const R other = N > 1 ? x[(i ^ 1) % N] : widen(head[at ^ 1]), sine = widen(sines[at / 2]);
      y[i] = widen(cosines[at / 2]) * x[i] + (at % 2 ? sine : -sine) * other;
    }
    return y;
  }
  const bool second = column >= pairs;
  const u32 pair = second ? column - pairs : column;
  const Vec<T, N> other = load<N>(head + (second ? pair : pair + pairs)), cosine = load<N>(cosines + pair), sine = load<N>(sines + pair);
#pragma unroll
  for (int i = 0; i < N; i++) y[i] = widen(cosine[i]) * y[i] + (second ? widen(sine[i]) : -widen(sine[i])) * widen(other[i]);
  return y;
}

#if HAS_COSINES
// Returns how many pairs turn at a position: none, after a report, if the tables lack it.
INLINE u32 pairs_at(const Args& a, i64 position) {
  if (position >= 0 && position < a.table_rows) return a.pairs;
  a.position_fault.report(position, a.table_rows);
  return 0;
}
#endif
