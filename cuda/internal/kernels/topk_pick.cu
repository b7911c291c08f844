// Writes the results of TopK, from the order of each line.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    index_t outer = i;
    const index_t inner = a.inner.peel(outer), rank = a.k.peel(outer), apart = a.inner.value;
    const index_t position = a.order[(outer * apart + inner) * (index_t)a.k.value + rank];
    a.y[i] = a.x[(outer * (index_t)a.size + position) * apart + inner];
#if HAS_INDICES
    a.indices[i] = position;
#endif
  }
}
