// Gives each class its logit plus Gumbel noise as a key, and sorts each run of THREADS classes:
// greatest key first, and equal keys in the order of their classes.
INLINE void run(const Args& a) {
  __shared__ double keys[THREADS];
  const index_t classes = a.classes.value;
  for (index_t tile = blockIdx.x; tile < (index_t)a.tiles; tile += gridDim.x) {
    index_t row = tile;
    const index_t first = a.runs.peel(row) * THREADS, start = row * classes + first;
    const u32 length = least(classes - first, (index_t)THREADS), own = threadIdx.x;
    if (own < length) {
      const double u = (double)(a.random.bits(start + own) >> 11 | 1) * 0x1p-53;
      keys[own] = __dadd_rn(shifted_logit(a, start + own), -portable_log(-portable_log(u)));
    }
    __syncthreads();
    if (own < length) {
      const double key = keys[own];
      u32 rank = 0;
      for (u32 other = 0; other < length; other++) rank += keys[other] > key || (keys[other] == key && other < own);
      a.keys[start + rank] = key;
      a.order[start + rank] = first + own;
    }
    __syncthreads();
  }
}
