// The attention of a GroupQueryAttention. A block takes ROWS queries that share a head of keys, so a
// step of decoding reads the cache once, and one of a.splits parts of the keys that they see. A team
// of LANES threads reads a key and its value side by side, HELD vectors to a thread, with a running
// softmax of its own.

constexpr int TEAMS = THREADS / LANES, PITCH = LANES * HELD * WIDTH;
constexpr int AHEAD = HELD == 1 ? 4 : 1;  // keys whose loads a team has in flight

#define UNROLLED(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)

struct Query {
  i64 token, first, end;  // it sees the keys from first up to end
  u32 head;

  Query() = default;
  // The rows of a head of keys go through its group for each token. Those past the end repeat the last.
  INLINE Query(const Args& a, const Extent& e, u32 key_head, i64 row) {
    row = min(row, a.length * GROUP - 1);
    token = row / GROUP, head = key_head * GROUP + row % GROUP;
    end = CAUSAL ? min(e.end, e.cached + token + 1) : e.end;
    first = a.window > 0 ? max(end - a.window, 0ll) : 0;
  }
};

template <class T> INLINE void fetch(Vec<T, WIDTH> (&to)[HELD], const T* row) {
  UNROLLED(h, HELD) {
    const u32 column = (h * LANES + threadIdx.x % LANES) * WIDTH;
    to[h] = PITCH == SIZE || column < SIZE ? load<WIDTH>(row + column) : Vec<T, WIDTH>{};
  }
}

INLINE float score_of(const Args& a, u32 sequence, const Query& query, i64 key, float product) {
  if (key < query.first || key >= query.end) return -INF;
  float score = product * a.scale;
  if (SOFTCAP) score = a.softcap * tanhf(score / a.softcap);
#if HAS_BIAS
  const i64* strides = a.sizes + BIAS_STRIDES;
  score = __fadd_rn(score, widen(a.bias[sequence * strides[0] + query.head * strides[1] + query.token * strides[2] + key * strides[3]]));
#endif
  return score;
}

INLINE void run(const Args& a) {
  u32 sequence = blockIdx.x;
  const u32 split = a.splits.peel(sequence), tile = a.tiles.peel(sequence), cache = sequence, key_head = a.key_heads.peel(sequence);
  const u32 team = threadIdx.x / LANES, lane = threadIdx.x % LANES;
  const Extent e(a, sequence);
  const i64 first_row = (i64)tile * ROWS, rows = min(a.length * GROUP - first_row, (i64)ROWS);
  const auto index_of = [&](const Query& query) { return (sequence * a.length + query.token) * a.key_heads.value * GROUP + query.head; };

  Query queries[ROWS];
  UNROLLED(r, ROWS) queries[r] = Query(a, e, key_head, first_row + r);
  const i64 seen = queries[ROWS - 1].end - queries[0].first;
  const i64 share = (a.splits.quotient((u64)seen) / (TEAMS * AHEAD) + 1) * (TEAMS * AHEAD);
  const i64 start = queries[0].first + split * share, stop = min(start + share, queries[ROWS - 1].end);
#if HAS_SUMS
  if (start >= stop) {
    if (threadIdx.x < rows) store<2>(a.measures + 2 * (index_of(Query(a, e, key_head, first_row + threadIdx.x)) * a.splits.value + split), Vec<float, 2>{-INF, 0});
    return;
  }
#endif

  Vec<q_t, WIDTH> q[ROWS][HELD];
  Vec<float, WIDTH> sums[ROWS][HELD] = {};
  float peak[ROWS], total[ROWS] = {};
  UNROLLED(r, ROWS) {
    fetch(q[r], a.q + (sequence * a.length + queries[r].token) * a.q_pitch + queries[r].head * SIZE);
    peak[r] = -INF;
  }
  for (i64 base = start; base < stop; base += TEAMS * AHEAD) {
    Vec<keys_t, WIDTH> k[AHEAD][HELD], v[AHEAD][HELD];
    UNROLLED(n, AHEAD) {
      const i64 key = min(base + n * TEAMS + team, stop - 1);
      fetch(k[n], a.keys + (cache * a.keys_room + key) * SIZE);
      fetch(v[n], a.values + (cache * a.values_room + key) * SIZE);
    }
    UNROLLED(r, ROWS) {
      float scores[AHEAD], top = peak[r];
      UNROLLED(n, AHEAD) {
        float product = 0;
        UNROLLED(h, HELD) UNROLLED(i, WIDTH) product += widen(q[r][h][i]) * widen(k[n][h][i]);
#pragma unroll
        for (int other = 1; other < LANES; other *= 2) product += __shfl_xor_sync(~0u, product, other);
        scores[n] = score_of(a, sequence, queries[r], base + n * TEAMS + team, product);
        top = fmaxf(top, scores[n]);
      }
      const float shrink = expf(peak[r] - origin(top));
      peak[r] = top;
      total[r] *= shrink;
      UNROLLED(h, HELD) UNROLLED(i, WIDTH) sums[r][h][i] *= shrink;
      UNROLLED(n, AHEAD) {
        const float weight = expf(scores[n] - origin(top));
        total[r] += weight;
        // A value that the query does not see may be NaN.
        if (weight != 0) UNROLLED(h, HELD) UNROLLED(i, WIDTH) sums[r][h][i] += weight * widen(v[n][h][i]);
      }
    }
  }

  __shared__ Vec<float, WIDTH> team_sums[ROWS][TEAMS][LANES * HELD];
  __shared__ Vec<float, 2> team_measures[ROWS][TEAMS];
  UNROLLED(r, ROWS) {
    UNROLLED(h, HELD) store<WIDTH>(team_sums[r][team][h * LANES + lane].at, sums[r][h]);
    if (lane == 0) store<2>(team_measures[r][team].at, Vec<float, 2>{peak[r], total[r]});
  }
  __syncthreads();
  for (u32 i = threadIdx.x; i < rows * SIZE; i += THREADS) {
    const u32 r = i / SIZE, column = i % SIZE;
    const Query query(a, e, key_head, first_row + r);
    const Partial all = join(TEAMS, (const float*)team_measures[r], (const float*)team_sums[r] + column, PITCH);
#if HAS_SUMS
    const i64 part = index_of(query) * a.splits.value + split;
    a.sums[part * SIZE + column] = all.sum;
    if (column == 0) store<2>(a.measures + 2 * part, Vec<float, 2>{all.peak, all.total});
#else
    a.y[index_of(query) * SIZE + column] = result_of(a, query.head, all);
#endif
  }
}
