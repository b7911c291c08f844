// Returns the values of the block's earlier threads joined in order, and sets total to those of all.
// Every thread of the block must call it.
template <class T, class Join> INLINE T scan_block(T value, T neutral, Join join, T& total) {
  __shared__ T of_warp[THREADS / 32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T earlier = __shfl_up_sync(~0u, value, distance);
    if (lane >= distance) value = join(earlier, value);
  }
  const T in_warp = __shfl_up_sync(~0u, value, 1);
  __syncthreads();  // the call before has finished reading
  if (lane == 31) of_warp[warp] = value;
  __syncthreads();
  T before = total = neutral;
#pragma unroll 4
  for (int w = 0; w < THREADS / 32; w++) {
    if (w == warp) before = total;
    total = join(total, of_warp[w]);
  }
  return lane == 0 ? before : join(before, in_warp);
}
