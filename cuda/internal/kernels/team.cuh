// A team of LANES threads works on one row. Where the elements of a row lie apart, ACROSS teams are
// interleaved, so that neighbouring threads read neighbouring rows. Both are powers of two.

constexpr int BUNDLE = ACROSS * LANES;

INLINE u32 team_lane() { return threadIdx.x / ACROSS % LANES; }

INLINE index_t team_row(u32 block) {
  return ((index_t)block * (THREADS / BUNDLE) + threadIdx.x / BUNDLE) * ACROSS + threadIdx.x % ACROSS;
}

template <class S> INLINE S exchange(S value, int other) {
  u32 words[sizeof(S) / 4];
  memcpy(words, &value, sizeof(S));
#pragma unroll
  for (int i = 0; i < sizeof(S) / 4; i++) words[i] = __shfl_xor_sync(~0u, words[i], other);
  memcpy(&value, words, sizeof(S));
  return value;
}

// Gives each lane the merge of its team's values, in a fixed order. The whole block must call it.
template <class S, class Merge> INLINE S team_merge(S value, Merge merge) {
#pragma unroll
  for (int other = ACROSS; other < BUNDLE && other < 32; other *= 2) value = merge(value, exchange(value, other));
  if constexpr (BUNDLE > 32) {
    __shared__ S of_warp[THREADS / 32][ACROSS];
    const u32 first = threadIdx.x / BUNDLE * (BUNDLE / 32), team = threadIdx.x % ACROSS;
    if (threadIdx.x % 32 < ACROSS) of_warp[threadIdx.x / 32][team] = value;
    __syncthreads();
    value = of_warp[first][team];
#pragma unroll
    for (int warp = 1; warp < BUNDLE / 32; warp++) value = merge(value, of_warp[first + warp][team]);
    __syncthreads();
  }
  return value;
}

template <class R> INLINE R team_sum(R x) {
  return team_merge(x, [](R a, R b) { return a + b; });
}
