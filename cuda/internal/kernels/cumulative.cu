// CumSum and CumProd. Totals have 64 bits, as in the reference kernel.
template <bool FLOAT> struct Total { typedef u64 type; };
template <> struct Total<true> { typedef double type; };
typedef Total<is_float<x_t>>::type total_t;

constexpr total_t neutral = PRODUCT;
constexpr int ITEMS = 4;  // that a thread loads at a time

struct Join {
  INLINE total_t operator()(total_t a, total_t b) const { return PRODUCT ? a * b : a + b; }
};

INLINE void scan_line(const Args& a, index_t line) {
  const Join join = {};
  const index_t size = a.size, inner = a.inner.value, column = a.inner.peel(line);
  const auto place = [=](index_t step) { return (line * size + (REVERSE ? size - 1 - step : step)) * inner + column; };
  total_t carried = neutral;
  for (index_t start = 0; start < size; start += THREAD_PER_LINE ? ITEMS : ITEMS * THREADS) {
    const index_t first = THREAD_PER_LINE ? start : start + threadIdx.x * ITEMS;
    total_t values[ITEMS], own = neutral, running = carried;
#pragma unroll
    for (int k = 0; k < ITEMS; k++) values[k] = first + k < size ? convert<total_t>(a.x[place(first + k)]) : neutral;
#pragma unroll
    for (int k = 0; k < ITEMS; k++) own = join(own, values[k]);
    total_t all = own;
    if (!THREAD_PER_LINE) running = join(carried, scan_block(own, neutral, join, all));
    carried = join(carried, all);
#pragma unroll
    for (int k = 0; k < ITEMS; k++) {
      const total_t next = join(running, values[k]);
      if (first + k < size) a.y[place(first + k)] = convert<y_t>(EXCLUSIVE ? running : next);
      running = next;
    }
  }
}

INLINE void run(const Args& a) {
#if THREAD_PER_LINE
  FOR_EACH(line, a.lines) scan_line(a, line);
#else
  for (index_t line = blockIdx.x; line < (index_t)a.lines; line += gridDim.x) scan_line(a, line);
#endif
}
