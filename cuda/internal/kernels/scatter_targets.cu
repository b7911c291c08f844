// Finds where each run of a scatter's updates lands. The strides leave out the indexed axes, of
// which there are DEPTH. A run with an index out of range has the target ~0.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    u64 target = offset_of<RANK>(i, a.shape, a.strides);
    bool valid = true;
#pragma unroll
    for (int k = 0; k < DEPTH; k++) {
      i64 index = a.indices[i * DEPTH + k];
      valid = valid && resolve_index(index, a.sizes[k], for_axis(a.fault, k));
      target += (u64)index * a.steps[k];
    }
    a.targets[i] = valid ? target : ~0ull;
  }
}
