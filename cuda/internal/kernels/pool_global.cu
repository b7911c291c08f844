// A pool over whole images, each a matrix of `rows` by `vectors`. A block reduces ACROSS columns of
// one part of the rows. It stores the result, or with HAS_PARTIAL a row for a second launch.

constexpr int DOWN = THREADS / ACROSS, WARPS = THREADS / 32;
constexpr int BATCH = 4;  // rows that a thread loads together

// Leaves the totals of each column in the block's first ACROSS threads.
INLINE void join_block(Vec<total_t, WIDTH>& totals) {
#pragma unroll
  for (int lane = 0; lane < WIDTH; lane++) {
#pragma unroll
    for (int distance = 16; distance >= ACROSS; distance /= 2) {
      totals[lane] = join(totals[lane], __shfl_xor_sync(~0u, totals[lane], distance));
    }
  }
  if (WARPS == 1) return;
  __shared__ Vec<total_t, WIDTH> of_warp[WARPS][ACROSS];
  __syncthreads();  // the tile before has finished reading
  if (threadIdx.x % 32 < ACROSS) of_warp[threadIdx.x / 32][threadIdx.x % 32] = totals;
  __syncthreads();
  if (threadIdx.x >= ACROSS) return;
#pragma unroll
  for (int warp = 1; warp < WARPS; warp++) {
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) totals[lane] = join(totals[lane], of_warp[warp][threadIdx.x][lane]);
  }
}

INLINE void run(const Args& a) {
  const index_t vectors = a.vectors, rows = a.rows;
  for (index_t tile = blockIdx.x; tile < (index_t)a.tiles; tile += gridDim.x) {
    index_t result = tile;
    const index_t column = a.column_tiles.peel(result) * ACROSS + threadIdx.x % ACROSS;
    index_t image = result;
    const index_t start = a.parts.peel(image) * (index_t)a.rows_per_part;
    const index_t end = column < vectors ? least(start + (index_t)a.rows_per_part, rows) : 0;

    Vec<total_t, WIDTH> totals;
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) totals[lane] = empty_total();
    for (index_t first = start + threadIdx.x / ACROSS; first < end; first += BATCH * DOWN) {
      Vec<x_t, WIDTH> values[BATCH];
#pragma unroll
      for (int k = 0; k < BATCH; k++) {
        const index_t row = first + k * DOWN;
        values[k] = load<WIDTH>(a.x + ((image * rows + (row < end ? row : first)) * vectors + column) * WIDTH);
      }
#pragma unroll
      for (int k = 0; k < BATCH; k++) {
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++) {
          const total_t value = convert<total_t>(values[k][lane]);
          const total_t joined = join(totals[lane], READS_PIXELS ? term_of(a, value) : value);
          totals[lane] = first + k * DOWN < end ? joined : totals[lane];
        }
      }
    }
    join_block(totals);
    if (threadIdx.x < ACROSS && column < vectors) {
      const index_t to = (result * vectors + column) * WIDTH;
#if HAS_PARTIAL
      store<WIDTH>(a.partial + to, totals);
#else
#pragma unroll
      for (int lane = 0; lane < WIDTH; lane++) totals[lane] = conclude(a, totals[lane], a.pixels);
      apply<WIDTH>(a, to, totals);
#endif
    }
  }
}
