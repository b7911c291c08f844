// Range, rounded as the reference kernel rounds it.
INLINE double element(double start, double delta, index_t i) { return __dadd_rn(start, __dmul_rn((double)i, delta)); }
INLINE u64 element(i64 start, i64 delta, index_t i) { return (u64)start + (u64)delta * i; }

INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) a.y[i] = convert<y_t>(element(a.start, a.delta, i));
}
