// Finds the greatest logit of each row, and reports a row that cannot be drawn from.
struct Greatest {
  template <class T> INLINE T operator()(T a, T b) const { return greatest(a, b); }
};

INLINE void run(const Args& a) {
  const index_t classes = a.classes;
  const wide_t<x_t> lowest = -INF;
  for (index_t row = blockIdx.x; row < (index_t)a.rows; row += gridDim.x) {
    wide_t<x_t> own = lowest, peak;
#pragma unroll 8
    for (index_t c = threadIdx.x; c < classes; c += THREADS) own = greatest(own, widen(a.x[row * classes + c]));
    scan_block(own, lowest, Greatest{}, peak);
    if (threadIdx.x == 0) {
      a.peaks[row] = peak;
      if (!(peak > lowest)) a.fault.report(row, 0);
    }
  }
}
