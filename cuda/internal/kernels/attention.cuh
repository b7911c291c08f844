// What the attention kernels share. A block takes QUERIES queries of one head and goes through the
// keys a tile at a time, keeping for each query the peak score so far, the total of the weights
// exp(score - peak), and the weighted sum of values.

struct Place {
  u32 batch, head;
  index_t query;  // the block's first
  int queries;    // how many of the block's exist

  INLINE Place(const Args& a, u32 block) {
    query = (index_t)a.query_tiles.peel(block) * QUERIES;
    head = a.heads.peel(block);
    batch = block;
    queries = min((index_t)a.queries - query, (index_t)QUERIES);
  }
  // The offset of a row of this head, in an operand where a group of neighbouring heads are one.
  INLINE index_t row(const i64* strides, index_t i, u32 group = 1) const {
    return batch * (index_t)strides[0] + head / group * (index_t)strides[1] + i * (index_t)strides[2];
  }
};

// Whether a key's score counts, or the fill takes its place. Queries past the end read the last one.
INLINE bool is_seen(const Args& a, const Place& place, int query, index_t key) {
#if HAS_SEEN
  return a.seen[place.row(a.seen_strides, place.query + min(query, place.queries - 1)) + key * (index_t)a.seen_strides[3]] != 0;
#else
  return true;
#endif
}

template <class R> INLINE R rounded(R score) {
#ifdef SCORE_TYPE
  return widen(convert<SCORE_TYPE>(score));
#else
  return score;
#endif
}

// What to take from scores before exp. While all are -Inf, their weights must be 0 and not NaN.
template <class R> INLINE R origin(R peak) { return peak == -INF ? 0 : peak; }

// A total of 0 comes of a row of -Inf, and NaN of a score that is NaN or +Inf. Both give NaN unless
// such rows are zeroed.
template <class R> INLINE R normalize(R sum, R total, R inverse) {
  if (ZERO_MASKED_ROWS && !(total > 0)) return total == 0 ? sum : 0;
  return sum * inverse;
}
