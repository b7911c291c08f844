// Attention without tensor cores, for any depths and strides. A block computes COLUMNS columns of its
// queries' results, and takes Q and K in chunks of CHUNK columns. Sixteen lanes share ROWS queries:
// each has every sixteenth key of a tile, and SPAN neighbouring columns of the results.

typedef q_t T;
typedef wide_t<T> R;
constexpr int KEYS = 64, ROWS = QUERIES / 16, SPAN = COLUMNS / 16, PITCH = CHUNK + 4, WEIGHT_PITCH = KEYS + 4;

// Q, V, and then K or the weights.
extern __shared__ uint4 memory[];

// How neighbouring threads go through a tile, so that they read neighbouring memory.
enum Walk { BY_VECTORS, ALONG_ROWS, DOWN_COLUMNS };

// A thread's part of a tile on its way to shared memory. What does not exist is zero.
template <int HEIGHT, int LENGTH, Walk WALK> struct Tile {
  static constexpr int width = WALK == BY_VECTORS ? 4 : 1, across = LENGTH / width, count = (HEIGHT * across + THREADS - 1) / THREADS;
  Vec<T, width> held[count];

  static INLINE bool locate(int n, u32& row, u32& column) {
    const u32 i = n * THREADS + threadIdx.x % THREADS;
    row = WALK == DOWN_COLUMNS ? i % HEIGHT : i / across;
    column = WALK == DOWN_COLUMNS ? i / HEIGHT : i % across * width;
    return i < HEIGHT * across;
  }
  INLINE void fetch(const T* from, const i64* strides, index_t first_column, index_t rows, index_t columns) {
    const index_t step = WALK == BY_VECTORS ? 1 : strides[3];
#pragma unroll
    for (int n = 0; n < count; n++) {
      u32 row, column;
      held[n] = {};
      if (locate(n, row, column) && row < rows && first_column + column < columns) {
        held[n] = load<width>(from + (row * (index_t)strides[2] + (first_column + column) * step));
      }
    }
  }
  INLINE void put(R* to, int pitch) const {
#pragma unroll
    for (int n = 0; n < count; n++) {
      u32 row, column;
      if (locate(n, row, column)) store<width>(to + row * pitch + column, convert_all<R>(held[n]));
    }
  }
};

INLINE void add_products(R (&scores)[ROWS][4], const R* q, const R* k) {
#pragma unroll 4
  for (int d = 0; d < CHUNK; d += 4) {
    Vec<R, 4> x[ROWS], y[4];
#pragma unroll
    for (int r = 0; r < ROWS; r++) x[r] = load<4>(q + r * PITCH + d);
#pragma unroll
    for (int n = 0; n < 4; n++) y[n] = load<4>(k + 16 * n * PITCH + d);
#pragma unroll
    for (int i = 0; i < 16 * ROWS; i++) scores[i / 4 % ROWS][i % 4] += x[i / 4 % ROWS][i / 4 / ROWS] * y[i % 4][i / 4 / ROWS];
  }
}

INLINE void add_values(R (&sums)[ROWS][SPAN], const R* weights, const R* v, int keys) {
#pragma unroll 4
  for (int key = 0; key < keys; key += 4) {
    Vec<R, 4> w[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) w[r] = load<4>(weights + r * WEIGHT_PITCH + key);
#pragma unroll
    for (int n = 0; n < 4; n++) {
      const Vec<R, SPAN> values = load<SPAN>(v + (key + n) * COLUMNS);
#pragma unroll
      for (int i = 0; i < ROWS * SPAN; i++) sums[i / SPAN][i % SPAN] += w[i / SPAN][n] * values[i % SPAN];
    }
  }
}

INLINE void run(const Args& a) {
  u32 block = blockIdx.x;
  const index_t first_column = (index_t)a.column_tiles.peel(block) * COLUMNS, depth = a.depth;
  const Place place(a, block);
  const int lane = threadIdx.x % 16, query = threadIdx.x / 16 * ROWS;
  R *q = (R*)memory, *v = q + QUERIES * PITCH, *k = v + KEYS * COLUMNS, *weights = k + query * WEIGHT_PITCH;
  R sums[ROWS][SPAN] = {}, total[ROWS] = {}, peak[ROWS];
#pragma unroll
  for (int r = 0; r < ROWS; r++) peak[r] = -INF;

  wait_for_inputs();
  for (index_t key = 0; key < (index_t)a.keys; key += KEYS) {
    const int keys = min((index_t)a.keys - key, (index_t)KEYS);
    R scores[ROWS][4] = {}, mask[ROWS][4] = {};
#if HAS_MASK
#pragma unroll
    for (int i = 0; i < 4 * ROWS; i++) {
      const index_t row = place.row(a.mask_strides, place.query + min(query + i / 4, place.queries - 1));
      mask[i / 4][i % 4] = convert<R>(a.mask[row + (key + min(lane + i % 4 * 16, keys - 1)) * (index_t)a.mask_strides[3]]);
    }
#endif
    for (index_t d = 0; d == 0 || d < depth; d += CHUNK) {
      Tile<QUERIES, CHUNK, Q_WALK> next_q;
      Tile<KEYS, CHUNK, K_WALK> next_k;
      Tile<KEYS, COLUMNS, V_WALK> next_v;
      const bool new_q = key == 0 || depth > CHUNK;
      next_q.fetch(a.q + a.q_first + place.row(a.q_strides, place.query, Q_GROUP), a.q_strides, d, new_q ? place.queries : 0, depth);
      next_k.fetch(a.k + a.k_first + place.row(a.k_strides, key, K_GROUP), a.k_strides, d, keys, depth);
      next_v.fetch(a.v + a.v_first + place.row(a.v_strides, key, V_GROUP), a.v_strides, first_column, d == 0 ? keys : 0, a.value_depth);
      __syncthreads();
      if (new_q) next_q.put(q, PITCH);
      next_k.put(k, PITCH);
      if (d == 0) next_v.put(v, COLUMNS);
      __syncthreads();
      add_products(scores, q + query * PITCH, k + lane * PITCH);
    }
    __syncthreads();  // the weights take the place of K
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
      R top = peak[r];
#pragma unroll
      for (int n = 0; n < 4; n++) {
        if (lane + 16 * n >= keys) scores[r][n] = -INF;
        else if (is_seen(a, place, query + r, key + lane + 16 * n)) scores[r][n] = rounded(fma(scores[r][n], (R)a.scale, mask[r][n]));
        else scores[r][n] = rounded(a.fill + mask[r][n]);
        top = fmax(top, scores[r][n]);
      }
#pragma unroll
      for (int other = 1; other < 16; other *= 2) top = fmax(top, __shfl_xor_sync(~0u, top, other));
      const R from = origin(top), shrink = exp(peak[r] - from);
      peak[r] = top;
      total[r] *= shrink;
#pragma unroll
      for (int i = 0; i < SPAN; i++) sums[r][i] *= shrink;
#pragma unroll
      for (int n = 0; n < 4; n++) total[r] += weights[r * WEIGHT_PITCH + lane + 16 * n] = exp(scores[r][n] - from);
    }
    __syncwarp();
    add_values(sums, weights, v + lane * SPAN, keys);
  }

#pragma unroll
  for (int r = 0; r < ROWS; r++) {
#pragma unroll
    for (int other = 1; other < 16; other *= 2) total[r] += __shfl_xor_sync(~0u, total[r], other);
    const R inverse = 1 / total[r];
#pragma unroll
    for (int i = 0; i < SPAN; i++) {
      const index_t column = first_column + lane * SPAN + i;
      if (query + r < place.queries && column < (index_t)a.value_depth) {
        a.y[place.row(a.y_strides, place.query + query + r) + column * (index_t)a.y_strides[3]] = convert<T>(normalize(sums[r][i], total[r], inverse));
      }
    }
  }
}
