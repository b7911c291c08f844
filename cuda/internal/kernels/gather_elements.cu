// GatherElements. The strides leave out the indexed axis. An index out of range gives zero.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    i64 index = a.indices[i];
    x_t value = {};
    if (resolve_index(index, a.size, a.fault)) {
      value = a.x[offset_of<RANK>(i, a.shape, a.strides) + (index_t)index * (index_t)a.stride];
    }
    a.y[i] = value;
  }
}
