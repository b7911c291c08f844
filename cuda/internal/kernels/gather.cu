// Gather and GatherND: each run of y is the run of x that DEPTH indices name within its batch.
// With SHARED_INDICES every batch has the same ones. A run whose index is out of range is zero.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    index_t slice = i;
    const index_t column = a.run.peel(slice);
    index_t from = slice;
    const index_t in_batch = a.per_batch.peel(from);
    const indices_t* tuple = a.indices + (SHARED_INDICES ? in_batch : slice) * DEPTH;
    bool valid = true;
#pragma unroll
    for (int k = 0; k < DEPTH; k++) {
      i64 index = tuple[k];
      valid = valid && resolve_index(index, a.sizes[k], for_axis(a.fault, k));
      from = from * (index_t)a.sizes[k] + (index_t)index;
    }
    Vec<x_t, 1> value = {};
    if (valid) value = load<1>(a.x + (from * (index_t)a.run.value + column));
    store<1>(a.y + i, value);
  }
}
