// Dropout in training, the twin of ops.Dropout.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    const bool kept = a.random.uniform(i) >= a.ratio;
    a.y[i] = convert<y_t>(widen(a.x[i]) * (wide_t<x_t>)(kept ? a.scale : 0));
#if HAS_MASK
    a.mask[i] = convert<mask_t>(kept);
#endif
  }
}
