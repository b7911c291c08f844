// Attention on tensor cores. Each warp takes 16 queries, and WARP_KEYS keys of every tile. The
// KEY_WARPS warps that share queries join their sums at the end.
//
// In a product's 16x8 result, lane 4g+t has columns 2t and 2t+1 of row g, and then of row g+8.

typedef q_t T;
constexpr bool TF32 = same<T, float>;
constexpr int KEYS = KEY_WARPS * WARP_KEYS;
constexpr int PADDED_DEPTH = (DEPTH + 15) / 16 * 16, PADDED_VALUE_DEPTH = (VALUE_DEPTH + 15) / 16 * 16;
// Rows in shared memory are an odd number of 16 bytes apart, so that eight of them cover the banks.
constexpr int K_PITCH = PADDED_DEPTH * sizeof(T) + 16, V_PITCH = PADDED_VALUE_DEPTH * sizeof(T) + 16;
constexpr int Q_BYTES = QUERIES * K_PITCH, K_BYTES = KEYS * K_PITCH, STAGE_BYTES = K_BYTES + KEYS * V_PITCH;
// A row of sums, in floats, is followed by its peak and its total.
constexpr int SUM_PITCH = PADDED_VALUE_DEPTH + 8;

// Q, then one or two stages of K and V. At the end, each warp's sums.
extern __shared__ uint4 memory[];

// Starts to copy a tile to shared memory, with zeros after the rows and columns that exist.
template <int ROWS, int COLUMNS, int PITCH> INLINE void copy_tile(u32 to, const T* from, index_t stride, int rows) {
  constexpr int width = 16 / sizeof(T), across = PITCH / 16 - 1;
#pragma unroll
  for (int first = 0; first < ROWS * across; first += THREADS) {
    u32 i = first + threadIdx.x % THREADS, row = i / across, column = i % across;
    if (first + THREADS > ROWS * across && row >= ROWS) break;
    bool exists = row < rows && column * width < COLUMNS;
    const T* p = from + (exists ? row * stride + column * width : 0);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to + row * PITCH + column * 16), "l"(p), "r"(exists ? 16 : 0) : "memory");
  }
}

INLINE u32 to_tf32(float x) {
  u32 r;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(r) : "f"(x));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r) : "f"(x));
#endif
  return r;
}

// Loads four blocks of 8 rows of 16 bytes. Lanes 8i to 8i+7 give the rows of block i.
INLINE void load_blocks(u32 (&r)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row) : "memory");
  if constexpr (TF32) {
#pragma unroll
    for (int i = 0; i < 4; i++) r[i] = to_tf32(__uint_as_float(r[i]));
  }
}

INLINE void load_blocks_transposed(u32 (&r)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row) : "memory");
}

// Adds a product whose inner dimension takes 32 bytes.
INLINE void multiply(float (&c)[4], const u32 (&x)[4], u32 y0, u32 y1) {
#define MMA(shape, type)                                                                                                     \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y0), "r"(y1))
  if constexpr (TF32) MMA("m16n8k8", "tf32");
  else if constexpr (same<T, half>) MMA("m16n8k16", "f16");
  else MMA("m16n8k16", "bf16");
}

INLINE u32 pack(float low, float high) {
  u32 r;
  if constexpr (same<T, half>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(r) : "f"(high), "f"(low));
  return r;
}

// The difference comes first: a score near the lowest float would overflow if it were scaled.
INLINE float weight(float score, float origin) {
  float w;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(w) : "f"((score - origin) * 1.4426950409f));
  return w;
}

// A lane's part of the mask, for one step of its warp.
struct Mask {
#if HAS_MASK
  Vec<mask_t, 2> pairs[WARP_KEYS / 8][2];

  // Queries and keys past the end read the last one.
  INLINE void fetch(const Args& a, const Place& place, int query, index_t key) {
    const index_t keys = a.keys, stride = a.mask_strides[3];
#pragma unroll
    for (int r = 0; r < 2; r++) {
      const mask_t* row = a.mask + place.row(a.mask_strides, place.query + min(query + 8 * r, place.queries - 1));
      if (a.mask_width == 2) {
#pragma unroll
        for (int n = 0; n < WARP_KEYS / 8; n++) pairs[n][r] = load<2>(row + min(key + 8 * n, keys - 2));
      } else {
#pragma unroll
        for (int i = 0; i < WARP_KEYS / 4; i++) pairs[i / 2][r][i % 2] = row[min(key + i / 2 * 8 + i % 2, keys - 1) * stride];
      }
    }
  }
  INLINE float apply(float product, float scale, int n, int i) const { return fmaf(product, scale, widen(pairs[n][i / 2][i % 2])); }
#else
  INLINE void fetch(const Args&, const Place&, int, index_t) {}
  INLINE float apply(float product, float scale, int, int) const { return __fmul_rn(product, scale); }
#endif
};

// A lane's flags of the keys that its queries see, for one step of its warp.
struct Seen {
  u32 flags = ~0u;
  float fill;

  INLINE Seen(const Args& a, const Place& place, int query, index_t key) : fill(a.fill) {
#pragma unroll
    for (int i = 0; i < WARP_KEYS / 2; i++) {
      if (!is_seen(a, place, query + i / 2 % 2 * 8, min(key + i / 4 * 8 + i % 2, (index_t)a.keys - 1))) flags ^= 1u << i;
    }
  }
  INLINE float score(const Mask& mask, float product, float scale, int n, int i) const {
    return rounded(flags >> (4 * n + i) & 1 ? mask.apply(product, scale, n, i) : mask.apply(fill, 1, n, i));
  }
};

struct Warp {
  float sums[PADDED_VALUE_DEPTH / 8][4] = {};
  float peak[2] = {-INF, -INF};
  float total[2] = {};  // of this lane's columns alone

  // Takes in `keys` keys, which is WARP_KEYS if FULL. q, k and v are the warp's offsets in memory.
  template <bool FULL> INLINE void step(u32 q, u32 k, u32 v, int keys, float scale, const Mask& mask, const Seen& seen) {
    const u32 lane = threadIdx.x % 32, base = __cvta_generic_to_shared(memory);
    float scores[WARP_KEYS / 8][4] = {};
#pragma unroll
    for (int byte = 0; byte < K_PITCH - 16; byte += 32) {
      u32 x[4], y[4];
      load_blocks(x, base + q + lane % 16 * K_PITCH + lane / 16 * 16 + byte);
#pragma unroll
      for (int n = 0; n < WARP_KEYS / 8; n += 2) {
        if (!FULL && 8 * n >= keys) break;
        load_blocks(y, base + k + (8 * n + lane / 16 * 8 + lane % 8) * K_PITCH + lane / 8 % 2 * 16 + byte);
        multiply(scores[n], x, y[0], y[1]);
        multiply(scores[n + 1], x, y[2], y[3]);
      }
    }
#pragma unroll
    for (int n = 0; n < WARP_KEYS / 8; n++) {
#pragma unroll
      for (int i = 0; i < 4; i++) {
        bool exists = FULL || 8 * n + lane % 4 * 2 + i % 2 < keys;
        scores[n][i] = exists ? seen.score(mask, scores[n][i], scale, n, i) : -INF;
      }
    }
    weigh(scores);
#pragma unroll
    for (int n = 0; n < WARP_KEYS / 8; n += TF32 ? 1 : 2) {
      if (!FULL && 8 * n >= keys) break;
      add_values(scores + n, v + 8 * n * V_PITCH);
    }
  }

  // Turns scores into weights, and moves what came before to the new peak.
  INLINE void weigh(float (&scores)[WARP_KEYS / 8][4]) {
#pragma unroll
    for (int r = 0; r < 2; r++) {
      float top = peak[r];
#pragma unroll
      for (int n = 0; n < WARP_KEYS / 8; n++) top = fmaxf(top, fmaxf(scores[n][2 * r], scores[n][2 * r + 1]));
      top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
      top = fmaxf(top, __shfl_xor_sync(~0u, top, 2));
      const float from = origin(top), shrink = weight(peak[r], from);
      peak[r] = top;
      total[r] *= shrink;
#pragma unroll
      for (int i = 2 * r; i < 2 * r + 2; i++) {
#pragma unroll
        for (int n = 0; n < PADDED_VALUE_DEPTH / 8; n++) sums[n][i] *= shrink;
#pragma unroll
        for (int n = 0; n < WARP_KEYS / 8; n++) total[r] += scores[n][i] = weight(scores[n][i], from);
      }
    }
  }

  // Adds 8 rows of V in tf32, and otherwise 16.
  INLINE void add_values(const float (*w)[4], u32 v) {
    const u32 lane = threadIdx.x % 32;
    if constexpr (TF32) {
      // A lane should hold keys t and t+4, and has 2t and 2t+1. Reading V in that order makes up for it.
      const u32 x[4] = {to_tf32(w[0][0]), to_tf32(w[0][2]), to_tf32(w[0][1]), to_tf32(w[0][3])};
      const float* column = (const float*)((const u8*)memory + v + lane % 4 * 2 * V_PITCH) + lane / 4;
#pragma unroll
      for (int n = 0; n < PADDED_VALUE_DEPTH / 8; n++) multiply(sums[n], x, to_tf32(column[8 * n]), to_tf32(column[8 * n + V_PITCH / 4]));
    } else {
      const u32 x[4] = {pack(w[0][0], w[0][1]), pack(w[0][2], w[0][3]), pack(w[1][0], w[1][1]), pack(w[1][2], w[1][3])};
      const u32 row = __cvta_generic_to_shared(memory) + v + lane % 16 * V_PITCH + lane / 16 * 16;
#pragma unroll
      for (int n = 0; n < PADDED_VALUE_DEPTH / 8; n += 2) {
        u32 y[4];
        load_blocks_transposed(y, row + 16 * n);
        multiply(sums[n], x, y[0], y[1]);
        multiply(sums[n + 1], x, y[2], y[3]);
      }
    }
  }

  INLINE void publish(float* rows) {
    const u32 lane = threadIdx.x % 32;
#pragma unroll
    for (int r = 0; r < 2; r++) {
      float* row = rows + (lane / 4 + 8 * r) * SUM_PITCH;
#pragma unroll
      for (int n = 0; n < PADDED_VALUE_DEPTH / 8; n++) store<2>(row + 8 * n + lane % 4 * 2, {sums[n][2 * r], sums[n][2 * r + 1]});
      total[r] += __shfl_xor_sync(~0u, total[r], 1);
      total[r] += __shfl_xor_sync(~0u, total[r], 2);
      if (lane % 4 == 0) store<2>(row + PADDED_VALUE_DEPTH, {peak[r], total[r]});
    }
  }
};

// Joins what the warps have published, and stores it.
INLINE void store_results(const Args& a, const Place& place) {
  constexpr int width = 16 / sizeof(T), across = VALUE_DEPTH / width;
#pragma unroll
  for (int first = 0; first < QUERIES * across; first += THREADS) {
    const u32 query = (first + threadIdx.x) / across, column = (first + threadIdx.x) % across * width;
    if (query >= place.queries) break;
    const float* row = (const float*)memory + query * SUM_PITCH;
    float top = -INF, total = 0;
#pragma unroll
    for (int w = 0; w < KEY_WARPS; w++) top = fmaxf(top, row[w * QUERIES * SUM_PITCH + PADDED_VALUE_DEPTH]);
    Vec<float, width> sums = {};
#pragma unroll
    for (int w = 0; w < KEY_WARPS; w++, row += QUERIES * SUM_PITCH) {
      const float shrink = KEY_WARPS == 1 ? 1 : weight(row[PADDED_VALUE_DEPTH], origin(top));
      const Vec<float, width> part = load<width>(row + column);
      total += shrink * row[PADDED_VALUE_DEPTH + 1];
#pragma unroll
      for (int i = 0; i < width; i++) sums[i] += shrink * part[i];
    }
    const float inverse = __fdividef(1, total);
#pragma unroll
    for (int i = 0; i < width; i++) sums[i] = normalize(sums[i], total, inverse);
    store<width>(a.y + place.row(a.y_strides, place.query + query) + column, convert_all<T>(sums));
  }
}

INLINE void run(const Args& a) {
  const Place place(a, blockIdx.x);
  const u32 base = __cvta_generic_to_shared(memory), lane = threadIdx.x % 32;
  const int query = threadIdx.x / 32 / KEY_WARPS * 16, key_warp = threadIdx.x / 32 % KEY_WARPS, own = key_warp * WARP_KEYS;
  const index_t keys = a.keys;
  const float scale = a.scale;
  auto stage_of = [](index_t key) -> u32 { return Q_BYTES + key / KEYS % 2 * STAGE_BYTES; };
  // Each call makes one group of copies, which is empty past the last key.
  auto copy_keys = [&](index_t key) {
    if (key < keys) {
      const int rows = min(keys - key, (index_t)KEYS);
      const u32 to = base + stage_of(key);
      copy_tile<KEYS, DEPTH, K_PITCH>(to, a.k + a.k_first + place.row(a.k_strides, key, K_GROUP), a.k_strides[2], rows);
      copy_tile<KEYS, VALUE_DEPTH, V_PITCH>(to + K_BYTES, a.v + a.v_first + place.row(a.v_strides, key, V_GROUP), a.v_strides[2], rows);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };

  wait_for_inputs();
  copy_tile<QUERIES, DEPTH, K_PITCH>(base, a.q + a.q_first + place.row(a.q_strides, place.query, Q_GROUP), a.q_strides[2], place.queries);
  copy_keys(0);
  copy_keys(KEYS);
  Warp warp;
#pragma unroll 1
  for (index_t key = 0; key < keys; key += KEYS) {
    Mask mask;
    mask.fetch(a, place, query + lane / 4, key + own + lane % 4 * 2);
    const Seen seen(a, place, query + lane / 4, key + own + lane % 4 * 2);
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    __syncthreads();
    const int left = query < place.queries ? (int)min(keys - key, (index_t)KEYS) - own : 0;
    const u32 q = query * K_PITCH, k = stage_of(key) + own * K_PITCH, v = stage_of(key) + K_BYTES + own * V_PITCH;
    if (left >= WARP_KEYS) warp.step<true>(q, k, v, left, scale, mask, seen);
    else if (left > 0) warp.step<false>(q, k, v, left, scale, mask, seen);
    __syncthreads();
    copy_keys(key + 2 * KEYS);
  }
  warp.publish((float*)memory + (key_warp * QUERIES + query) * SUM_PITCH);
  __syncthreads();
  store_results(a, place);
}
