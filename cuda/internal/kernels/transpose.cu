// Copies a view whose rows are neighbours in the source, through a tile in shared memory, so that
// both the reads and the writes of a warp are contiguous.
constexpr int TILE = 32;

INLINE void run(const Args& a) {
  __shared__ x_t tile[TILE][TILE + 1];
  const int lane = threadIdx.x % TILE, warp = threadIdx.x / TILE;
  for (index_t t = blockIdx.x; t < a.tiles; t += gridDim.x) {
    index_t rest = t;
    const index_t column = a.column_tiles.peel(rest) * TILE, row = a.row_tiles.peel(rest) * TILE;
    const index_t from = (index_t)a.first + offset_of<RANK>(rest, a.shape, a.x_strides);
    const index_t to = offset_of<RANK>(rest, a.shape, a.y_strides);
    for (int c = warp; c < TILE; c += THREADS / TILE) {
      if (row + lane < a.rows && column + c < a.x_columns) {
        tile[c][lane] = a.x[(index_t)(from + (column + c) * (index_t)a.x_column_stride + row + lane)];
      }
    }
    __syncthreads();
    for (int r = warp; r < TILE; r += THREADS / TILE) {
      if (row + r < a.rows && column + lane < a.y_columns) {
        a.y[to + (row + r) * (index_t)a.y_row_stride + column + lane] = column + lane < a.x_columns ? tile[lane][r] : x_t{};
      }
    }
    __syncthreads();
  }
}
