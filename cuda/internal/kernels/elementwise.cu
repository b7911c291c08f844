// One fused elementwise region. Each thread takes WIDTH neighbours.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.vectors) apply<WIDTH>(a, i * WIDTH);
}
