// Draws with replacement: the first class whose running sum exceeds a random share of the total.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    const u64* sums = a.sums + a.samples.quotient(i) * (index_t)a.classes;
    index_t low = 0, high = a.classes - 1;
    const u64 target = __umul64hi(a.random.bits(i), sums[high]);
    while (low < high) {
      const index_t middle = (low + high) / 2;
      if (sums[middle] > target) high = middle;
      else low = middle + 1;
    }
    a.y[i] = low;
  }
}
