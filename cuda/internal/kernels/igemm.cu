// A convolution as the product of pixels by filters, [m][k] times [n][k], where k runs over taps and
// channels and the left operand is gathered from the image as it is needed. A block sums one tile
// over a share of k. It takes k in steps of 128 bytes, which pass through STAGES of shared memory.
// With a STACK_RANK, the groups are the matrices of a batch, which has that many axes.

typedef wide_t<x_t> sum_t;
constexpr int CHUNK = 16 / sizeof(x_t), STEP = 8 * CHUNK;  // in elements
constexpr int STAGE_BYTES = (TILE_M + TILE_N) * 128;
constexpr int COPY_ROWS = THREADS / 8;  // that the block copies at once, a chunk to a thread

// A warp sums fragments of 16 rows by 8 columns. Of each, a lane holds columns 2 * (lane % 4) and
// the next, of row lane / 4 and then of the row 8 below.
constexpr int WARPS_N = THREADS / 32 / WARPS_M;
constexpr int DOWN = TILE_M / 16 / WARPS_M, ACROSS = TILE_N / 8 / WARPS_N;
typedef sum_t Sums[DOWN][ACROSS * 4];
INLINE int fragment_row(int i) { return (i * WARPS_M + threadIdx.x / 32 % WARPS_M) * 16; }
INLINE int fragment_column(int j) { return (threadIdx.x / 32 / WARPS_M * ACROSS + j) * 8; }

// The finished tile passes through shared memory too, so that threads store whole vectors. In a
// cluster each block finishes OWN_ROWS, and has room apart from the stages for every block's share.
constexpr int PITCH = TILE_N + 8, OWN_ROWS = TILE_M / CLUSTER;
constexpr int FIRST_STAGE = CLUSTER > 1 ? TILE_M * PITCH * sizeof(sum_t) : 0;

// Where a chunk lies in a stage, whose rows are the pixels and then the filters. The swizzle puts
// the same chunk of 8 neighbouring rows in different banks.
INLINE int place(int row, int chunk) { return row * 128 + (chunk ^ row % 8) * 16; }
INLINE u8* stage_at(int stage) { return shared + FIRST_STAGE + stage * STAGE_BYTES; }

struct Tile {
  index_t m, n, group;
  index_t first_step, steps;
  index_t x, w;  // where the group's operands start

  static INLINE Tile of(const Args& a) {
    index_t rest = blockIdx.x, n = a.tiles_n.peel(rest), group = a.groups.peel(rest);
    index_t all = ((index_t)a.k + STEP - 1) / STEP, first = all * blockIdx.y / SPLIT;
#if STACK_RANK
    const index_t x = offset_of<STACK_RANK>(group, a.stack, a.x_strides), w = offset_of<STACK_RANK>(group, a.stack, a.w_strides);
#else
    const index_t x = group * (index_t)a.depth.value, w = group * (index_t)a.n * (index_t)a.k;
#endif
    return {rest * TILE_M, n * TILE_N, group, first, all * (blockIdx.y + 1) / SPLIT - first, x, w};
  }

  // The k of this thread's chunk.
  INLINE index_t k_at(index_t step) const { return (first_step + step) * STEP + threadIdx.x % 8 * CHUNK; }
};

INLINE void copy_filters(const Args& a, const Tile& tile, index_t step, int stage) {
  const index_t k = tile.k_at(step), first = tile.n + threadIdx.x / 8;
  u8* to = stage_at(stage) + place(TILE_M + threadIdx.x / 8, threadIdx.x % 8);
#pragma unroll
  for (int row = 0; row < TILE_N; row += COPY_ROWS) {
    const bool present = (k < (index_t)a.k) & (first + row < (index_t)a.n);
    const index_t offset = tile.w + (first + row) * (index_t)a.k + k;
    copy_chunk(to + row * 128, a.w + offset, present);
  }
}

// Asks for the filters that have no stage yet to be brought into the second-level cache.
INLINE void prefetch_filters(const Args& a, const Tile& tile) {
  const index_t end = least<index_t>(tile.steps, 64);
#pragma unroll 1
  for (index_t n = tile.n + threadIdx.x / 8; n < least<index_t>(tile.n + TILE_N, a.n); n += COPY_ROWS) {
    const w_t* filter = a.w + (tile.w + n * (index_t)a.k);
#pragma unroll 1
    for (index_t step = STAGES - 1 + threadIdx.x % 8; step < end; step += 8) prefetch(filter + (tile.first_step + step) * STEP);
  }
}

// The rows of the left operand that a thread copies.
struct Pixels {
  Window windows[TILE_M / COPY_ROWS];

  INLINE Pixels(const Args& a, const Tile& tile) {
#pragma unroll
    for (int i = 0; i < TILE_M / COPY_ROWS; i++) {
      const index_t m = tile.m + i * COPY_ROWS + threadIdx.x / 8;
      windows[i] = Window::of(a, m);
      if (m >= (index_t)a.m) windows[i].top = NOWHERE;
      if (!POINTWISE) pin(windows[i].top), pin(windows[i].left), pin(windows[i].start);  // before the wait for inputs
    }
  }

  INLINE void copy(const Args& a, const Tile& tile, index_t step, int stage) const {
    const index_t k = tile.k_at(step);
    index_t tap_row = k, channel = POINTWISE ? k : a.depth.peel(tap_row);
    const index_t tap_column = a.taps[COLUMNS].peel(tap_row);
    channel += tile.x;
    u8* to = stage_at(stage) + place(threadIdx.x / 8, threadIdx.x % 8);
#pragma unroll
    for (int i = 0; i < TILE_M / COPY_ROWS; i++) {
      const index_t m = tile.m + i * COPY_ROWS + threadIdx.x / 8;
      index_t offset = m * (index_t)a.channels;
      const bool present = (k < (index_t)a.k) & (POINTWISE ? m < (index_t)a.m : windows[i].find(a, tap_row, tap_column, offset));
      copy_chunk(to + i * COPY_ROWS * 128, a.x + (offset + channel), present);
    }
  }
};

// multiply adds one stage to the sums, and calls meanwhile() where that costs least.
#if ENGINE == WARPGROUP_MMA
template <class T, int N> INLINE void pin(T (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; i++) pin(values[i]);
}

template <class F> INLINE void multiply(Sums& sums, const u8* stage, F meanwhile) {
  static_assert(DOWN == 1 && WARPS_N == 1, "a warpgroup takes 64 whole rows");
  const u64 w = describe(stage + TILE_M * 128);  // adding to this moves it by chunks
#if TF32  // the pixels pass through registers to be rounded
  u32 x[4][4];
#pragma unroll
  for (int k = 0; k < 4; k++) {
    load_matrices(x[k], stage + fragment_row(0) * 128 + place(threadIdx.x % 16, 2 * k + threadIdx.x / 16 % 2));
    round_to_tf32(x[k]);
  }
  pin(x);
#else
  const u64 first = describe(stage + threadIdx.x / 128 * 64 * 128), x[4] = {first, first + 2, first + 4, first + 6};
#endif
  pin(sums);
  begin_products();
#pragma unroll
  for (int k = 0; k < 4; k++) warpgroup_mma(sums[0], x[k], w + 2 * k);
  commit_products();
  meanwhile();
  await_products();
  pin(sums);
}
#elif ENGINE == WARP_MMA
template <class F> INLINE void multiply(Sums& sums, const u8* stage, F meanwhile) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int chunk = 0; chunk < 8; chunk += 2) {
    u32 x[DOWN][4], w[ACROSS / 2][4];
#pragma unroll
    for (int i = 0; i < DOWN; i++) load_matrices(x[i], stage + fragment_row(i) * 128 + place(lane % 16, chunk + lane / 16));
#pragma unroll
    for (int j = 0; j < ACROSS / 2; j++) {
      load_matrices(w[j], stage + (TILE_M + fragment_column(2 * j)) * 128 + place(lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2));
      if (TF32 && !PACKED) round_to_tf32(w[j]);
    }
#pragma unroll
    for (int i = 0; i < DOWN; i++) {
      if (TF32) round_to_tf32(x[i]);
#pragma unroll
      for (int j = 0; j < ACROSS; j++) mma<x_t>(&sums[i][4 * j], x[i], w[j / 2][j % 2 * 2], w[j / 2][j % 2 * 2 + 1]);
    }
    if (chunk == 0) meanwhile();
  }
}
#else
template <class F> INLINE void multiply(Sums& sums, const u8* stage, F meanwhile) {
  const int lane = threadIdx.x % 32;
  meanwhile();
#pragma unroll 2
  for (int chunk = 0; chunk < 8; chunk++) {
    Vec<x_t, CHUNK> x[2 * DOWN];
#pragma unroll
    for (int i = 0; i < 2 * DOWN; i++) x[i] = load<CHUNK>((const x_t*)(stage + (fragment_row(i / 2) + i % 2 * 8) * 128 + place(lane / 4, chunk)));
#pragma unroll
    for (int j = 0; j < 2 * ACROSS; j++) {
      const auto w = load<CHUNK>((const w_t*)(stage + (TILE_M + fragment_column(j / 2)) * 128 + place(lane % 4 * 2 + j % 2, chunk)));
#pragma unroll
      for (int k = 0; k < CHUNK; k++) {
#pragma unroll
        for (int i = 0; i < 2 * DOWN; i++) {
          sum_t& sum = sums[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
          sum = fma(widen(x[i][k]), widen(w[k]), sum);
        }
      }
    }
  }
}
#endif

// The barrier that counts arriving sums lies in the padding of their first row.
INLINE u64* arrivals() { return (u64*)((sum_t*)shared + TILE_N); }

// Hands each row of the sums to the block that finishes it.
INLINE void share(const Sums& sums) {
  const int lane = threadIdx.x % 32;
#if CLUSTER > 1
  await_receivers();
#else
  __syncthreads();
#endif
#pragma unroll
  for (int i = 0; i < 2 * DOWN; i++) {
    const u32 row = fragment_row(i / 2) + i % 2 * 8 + lane / 4, slot = CLUSTER > 1 ? blockIdx.y * OWN_ROWS + row % OWN_ROWS : row;
    sum_t* to = (sum_t*)shared + slot * PITCH + fragment_column(0) + lane % 4 * 2;
#pragma unroll
    for (int j = 0; j < ACROSS; j++) {
      const sum_t* pair = &sums[i / 2][4 * j + i % 2 * 2];
#if CLUSTER > 1
      send(in_block(to, row / OWN_ROWS) + j * 8 * sizeof(sum_t), pair[0], pair[1], in_block(arrivals(), row / OWN_ROWS));
#else
      store<2>(to + j * 8, Vec<sum_t, 2>{{pair[0], pair[1]}});
#endif
    }
  }
#if CLUSTER > 1
  await_bytes(arrivals());
#else
  __syncthreads();
#endif
}

// A thread finishes ITEMS vectors, in batches whose operands it fetches together.
constexpr int ROW_VECTORS = TILE_N / WIDTH, ITEMS = (OWN_ROWS * ROW_VECTORS + THREADS - 1) / THREADS;
constexpr int BATCH = ITEMS < 8 ? ITEMS : 8;
constexpr bool FETCH_EARLY = ITEMS <= 4;  // while there are registers to spare

struct Item {
  int row, column;
  index_t position;
  bool exists;

  INLINE Item(const Args& a, const Tile& tile, int item) {
    const u32 vector = item * THREADS + threadIdx.x;
    row = vector / ROW_VECTORS, column = vector % ROW_VECTORS * WIDTH;
    const index_t m = tile.m + (CLUSTER > 1 ? blockIdx.y * OWN_ROWS : 0) + row, n = tile.n + column;
    const index_t part = SPLIT > CLUSTER ? blockIdx.y : 0;  // without a cluster, each share is an output of its own
    exists = (row < OWN_ROWS) & (m < (index_t)a.m) & (n < (index_t)a.n);
    const index_t groups = a.groups.value, rows = a.m;
    position = (STACK_RANK ? (part * groups + tile.group) * rows + m : (part * rows + m) * groups + tile.group) * (index_t)a.n + n;
  }
};

INLINE void fetch_batch(const Args& a, const Tile& tile, int first, Operands<WIDTH> (&operands)[BATCH]) {
#pragma unroll
  for (int i = 0; i < BATCH; i++) {
    const Item item(a, tile, first + i);
    operands[i] = fetch<WIDTH>(a, item.exists ? item.position : 0);
  }
}

INLINE void finish_batch(const Args& a, const Tile& tile, int first, const Operands<WIDTH> (&operands)[BATCH]) {
#pragma unroll
  for (int i = 0; i < BATCH; i++) {
    const Item item(a, tile, first + i);
    if (!item.exists) continue;
    const sum_t* from = (const sum_t*)shared + item.row * PITCH + item.column;
    Vec<sum_t, WIDTH> total = load<WIDTH>(from);
#pragma unroll
    for (int block = 1; block < CLUSTER; block++) {
      const Vec<sum_t, WIDTH> more = load<WIDTH>(from + block * OWN_ROWS * PITCH);
#pragma unroll
      for (int lane = 0; lane < WIDTH; lane++) total[lane] += more[lane];
    }
    finish<WIDTH>(a, item.position, operands[i], total);
  }
}

INLINE void run(const Args& a) {
#if CLUSTER > 1
  expect_bytes(arrivals(), TILE_M * TILE_N * sizeof(sum_t));
#endif
  const Tile tile = Tile::of(a);
  const int ahead = least<index_t>(tile.steps, STAGES - 1);
  const Pixels pixels(a, tile);
  if (!PACKED) wait_for_inputs();
#pragma unroll 1
  for (int step = 0; step < ahead; step++) copy_filters(a, tile, step, step);
  if (PACKED && tile.m == 0) prefetch_filters(a, tile);
  if (PACKED) wait_for_inputs();
#pragma unroll(POINTWISE ? STAGES : 1)
  for (int step = 0; step < STAGES - 1; step++) {
    if (step < ahead) pixels.copy(a, tile, step, step);
    commit_copies();
  }
  Operands<WIDTH> operands[BATCH];
  if (FETCH_EARLY) fetch_batch(a, tile, 0, operands);

  Sums sums = {};
  int stage = 0, spent = STAGES - 1;
#pragma unroll 1
  for (index_t step = 0; step < tile.steps; step++) {
    await_copies<STAGES - 2>();
#if ENGINE == WARPGROUP_MMA
    publish_copies();
#endif
    __syncthreads();  // this step has arrived, and every warp is done with the one before
    multiply(sums, stage_at(stage), [&] {
      if (step + STAGES - 1 < tile.steps) {
        pixels.copy(a, tile, step + STAGES - 1, spent);
        copy_filters(a, tile, step + STAGES - 1, spent);
      }
      commit_copies();
    });
    spent = stage;
    stage = stage == STAGES - 1 ? 0 : stage + 1;
  }

  share(sums);
#pragma unroll 1
  for (int first = 0; first < ITEMS; first += BATCH) {
    if (!FETCH_EARLY) fetch_batch(a, tile, first, operands);
    finish_batch(a, tile, first, operands);
  }
}
