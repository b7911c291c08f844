// Copies a strided view. Neighbouring threads write neighbouring elements.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    index_t from = (index_t)a.first + offset_of<RANK>(i, a.shape, a.strides);
    store<1>(a.y + i, load<1>(a.x + from));
  }
}
