// MatMulNBits for a few rows, which reads the weights as they are stored. A team has one column and
// ROWS rows, and its lanes split the depth. Neighbouring threads have neighbouring columns, so they
// read the same activations.

INLINE void add_chunk(const Args& a, float (&sums)[ROWS], const Chunk& weights, index_t first_row, u32 first) {
  float within[ROWS] = {};
#pragma unroll
  for (int k = 0; k < CHUNK; k += WIDTH) {
    if (RAGGED && first + k >= a.depth) break;
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
      const Vec<x_t, WIDTH> x = load<WIDTH>(a.x + (min(first_row + r, (index_t)a.rows - 1) * (index_t)a.depth + first + k));
#pragma unroll
      for (int i = 0; i < WIDTH; i++) within[r] += widen(x[i]) * weights.centred(k + i);
    }
  }
#pragma unroll
  for (int r = 0; r < ROWS; r++) sums[r] += within[r] * weights.scale;
}

INLINE void run(const Args& a) {
  u32 block = blockIdx.x;
  const index_t first_row = (index_t)a.parts.peel(block) * ROWS, column = team_row(block);
  const u32 chunks = column < (index_t)a.columns ? (a.depth + CHUNK - 1) / CHUNK : 0;
  u32 chunk = team_lane();
  Chunk next;
  if (!CONSTANT_WEIGHTS) wait_for_inputs();
  if (chunk < chunks) next = Chunk(a, column, chunk);
  if (CONSTANT_WEIGHTS) wait_for_inputs();

  float sums[ROWS] = {};
  for (; chunk < chunks; chunk += LANES) {
    const Chunk weights = next;
    if (chunk + LANES < chunks) next = Chunk(a, column, chunk + LANES);
    add_chunk(a, sums, weights, first_row, chunk * CHUNK);
  }
  typedef Vec<float, ROWS> Sums;
  Sums all;
#pragma unroll
  for (int r = 0; r < ROWS; r++) all[r] = sums[r];
  all = team_merge(all, [](Sums x, Sums y) {
#pragma unroll
    for (int r = 0; r < ROWS; r++) x[r] += y[r];
    return x;
  });
  if (chunks == 0 || team_lane() != 0) return;
#pragma unroll
  for (int r = 0; r < ROWS; r++) {
    if (first_row + r < (index_t)a.rows) apply<1>(a, (first_row + r) * (index_t)a.columns + column, Vec<float, 1>{all[r]});
  }
}
