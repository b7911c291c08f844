// Adds up the parts of a split product in order, on cards without clusters.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.vectors) {
    Vec<parts_t, WIDTH> sums = load<WIDTH>(a.parts + i * WIDTH);
    for (int part = 1; part < a.split; part++) {
      const Vec<parts_t, WIDTH> more = load<WIDTH>(a.parts + (part * (index_t)a.vectors + i) * WIDTH);
#pragma unroll
      for (int lane = 0; lane < WIDTH; lane++) sums[lane] += more[lane];
    }
    apply<WIDTH>(a, i * WIDTH, sums);
  }
}
