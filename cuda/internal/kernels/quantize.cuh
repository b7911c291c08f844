// What QuantizeLinear and DequantizeLinear share. Each thread takes WIDTH neighbours, whose scales
// and zero points lie STEP apart.

// Returns the place of the scale of element i.
INLINE index_t scale_at(const Args& a, index_t i) {
  const index_t inner = a.inner.peel(i), along = a.axis.peel(i);
  return BLOCKED ? (i * (index_t)a.blocks + a.block.quotient(along)) * (index_t)a.inner.value + inner : along;
}

// A number of 4 bits has a byte to itself.
template <class T> INLINE int level(T x) {
  if (NIBBLES) return SIGNED ? (x & 15 ^ 8) - 8 : x & 15;
  return x;
}

INLINE int zero_at(const Args& a, index_t at) {
#if HAS_ZEROS
  return level(a.zeros[at]);
#else
  return 0;
#endif
}
