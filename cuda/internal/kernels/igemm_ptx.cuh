// The instructions of the implicit product. A u32 address is in shared memory.

extern __shared__ __align__(1024) u8 shared[];

INLINE u32 address_of(const void* p) { return (u32)__cvta_generic_to_shared(p); }

// Keeps the compiler from moving the work on a value across the instructions in this file.
INLINE void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
INLINE void pin(u32& x) { asm volatile("" : "+r"(x)::"memory"); }
INLINE void pin(u64& x) { asm volatile("" : "+l"(x)::"memory"); }

// Starts to copy 16 bytes. If the source is not present it is not read, and they are zeros.
INLINE void copy_chunk(u8* to, const void* from, bool present) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address_of(to)), "l"(from), "r"(present ? 16 : 0) : "memory");
#else
  *(uint4*)to = present ? *(const uint4*)from : uint4{};
#endif
}

INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int PENDING> INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

INLINE void prefetch(const void* p) { asm volatile("prefetch.global.L2 [%0];" ::"l"(p)); }

// Loads four matrices of 8 rows by 16 bytes. Each lane names one row.
INLINE void load_matrices(u32 (&r)[4], const u8* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(address_of(row))
               : "memory");
}

INLINE void round_to_tf32(u32 (&r)[4]) {
#if __CUDA_ARCH__ >= 800
#pragma unroll
  for (int i = 0; i < 4; i++) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r[i]) : "f"(__uint_as_float(r[i])));
#endif
}

// Adds the product of 16 rows and 8 columns over 32 bytes of T.
template <class T> INLINE void mma(float* d, const u32 (&x)[4], u32 w0, u32 w1) {
#if __CUDA_ARCH__ >= 800
#define MMA(shape, type)                                                                                                           \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                                             \
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(w0), "r"(w1))
  if constexpr (same<T, half>) MMA("m16n8k16", "f16");
  if constexpr (same<T, bfloat>) MMA("m16n8k16", "bf16");
  if constexpr (same<T, float>) MMA("m16n8k8", "tf32");
#else
#pragma unroll
  for (int k = 0; k < 2; k++) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(x[2 * k]), "r"(x[2 * k + 1]), "r"(k ? w1 : w0));
  }
#endif
}

#if ENGINE == WARPGROUP_MMA
// Describes rows of 128 bytes that are swizzled in groups of 8, which lie 1024 bytes apart.
INLINE u64 describe(const u8* rows) { return 1ull << 62 | 64ull << 32 | 1ull << 16 | (address_of(rows) & 0x3ffff) >> 4; }
INLINE void publish_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
INLINE void await_products() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }
#endif

#if CLUSTER > 1
// Blocks send each other sums, and a barrier in the receiver counts the bytes. Unlike a barrier of
// the whole cluster, that needs no fence on global memory.
INLINE void expect_bytes(u64* barrier, u32 bytes) {
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(address_of(barrier)) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address_of(barrier)), "r"(bytes) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

// Waits until every block of the cluster has called expect_bytes.
INLINE void await_receivers() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// Returns the address of the same place in another block of the cluster.
INLINE u32 in_block(const void* p, u32 rank) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(address_of(p)), "r"(rank));
  return address;
}

INLINE void send(u32 to, float x, float y, u32 barrier) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];" ::"r"(to), "f"(x), "f"(y), "r"(barrier) : "memory");
}

INLINE void send(u32 to, double x, double y, u32 barrier) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f64 [%0], {%1, %2}, [%3];" ::"r"(to), "d"(x), "d"(y), "r"(barrier) : "memory");
}

INLINE void await_bytes(u64* barrier) {
  for (u32 done = 0; !done;) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done)
                 : "r"(address_of(barrier))
                 : "memory");
  }
}
#endif
