// The twin of ops.Bernoulli.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) a.y[i] = convert<y_t>(a.random.uniform(i) < convert<double>(a.x[i]));
}
