// Four blocks pass the rows of a 32x128 matrix to their neighbours, with the full and empty
// barriers of a CUTLASS pipeline. Row i arrives as row i+1 of its group of four.
#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/util.hpp>
#include <cutlass/arch/barrier.h>

extern "C" __global__ void ring(const float* a, const float*, float* c) {
  __shared__ float inbox[128];
  __shared__ uint64_t full, empty;
  using Barrier = cutlass::arch::ClusterTransactionBarrier;
  const uint32_t rank = cute::block_rank_in_cluster(), next = (rank + 1) % 4, previous = (rank + 3) % 4;
  if (threadIdx.x == 0) {
    Barrier::init(&full, 1);
    Barrier::init(&empty, 128);
    cutlass::arch::fence_barrier_init();
  }
  cute::cluster_arrive_relaxed();
  cute::cluster_wait();
#pragma unroll 1
  for (int round = 0; round < 8; round++) {
    const int at = (4 * round + rank) * 128 + threadIdx.x;
    if (threadIdx.x == 0) Barrier::arrive_and_expect_tx(&full, sizeof inbox);
    Barrier::wait(&empty, round % 2 ^ 1);  // a new barrier lets a producer through
    cute::store_shared_remote(__float_as_uint(a[at]), cute::cast_smem_ptr_to_uint(inbox + 127 - threadIdx.x), cute::cast_smem_ptr_to_uint(&full), next);
    Barrier::wait(&full, round % 2);
    c[at] = inbox[127 - threadIdx.x];
    cutlass::arch::ClusterBarrier::arrive(&empty, previous, true);
  }
  cute::cluster_sync();
}
