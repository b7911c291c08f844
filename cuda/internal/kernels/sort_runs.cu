// Sorts each run of THREADS keys of a row: the greatest first, and equal ones in their order.
INLINE void run(const Args& a) {
  __shared__ u64 keys[THREADS];
  for (index_t tile = blockIdx.x; tile < (index_t)a.tiles; tile += gridDim.x) {
    index_t row = tile;
    const index_t first = a.runs.peel(row) * THREADS, start = row * (index_t)a.size + first;
    const u32 length = least((index_t)a.size - first, (index_t)THREADS), own = threadIdx.x;
    if (own < length) keys[own] = a.unsorted[start + own];
    __syncthreads();
    if (own < length) {
      const u64 key = keys[own];
      u32 rank = 0;
      for (u32 other = 0; other < length; other++) rank += keys[other] > key || (keys[other] == key && other < own);
      a.keys[start + rank] = key;
      a.order[start + rank] = first + own;
    }
    __syncthreads();
  }
}
