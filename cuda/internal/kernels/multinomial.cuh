// The twins of the functions in ops/multinomial.go. Each operation must round as it does there, so
// no product may be left for the compiler to fuse with a sum.

constexpr double LN2 = 0x1.62e42fefa39efp-1, LOG2E = 0x1.71547652b82fep+0, SQRT_HALF = 0x1.6a09e667f3bcdp-1;

INLINE double portable_exp(double x) {
  if (x < -64) return 0;
  const double k = floor(fma(x, LOG2E, 0.5)), r = fma(k, -LN2, x);
  double sum = 1;
#pragma unroll
  for (int n = 13; n > 0; n--) sum = fma(sum, __ddiv_rn(r, n), 1.0);
  return ldexp(sum, (int)k);
}

INLINE double portable_log(double x) {
  int k;
  double m = frexp(x, &k);
  if (m < SQRT_HALF) m = __dadd_rn(m, m), k--;
  const double s = __ddiv_rn(__dadd_rn(m, -1), __dadd_rn(m, 1)), square = __dmul_rn(s, s);
  double sum = 0;
#pragma unroll
  for (int n = 21; n > 0; n -= 2) sum = fma(sum, square, 2.0 / n);
  return fma((double)k, LN2, __dmul_rn(s, sum));
}

// Logit i less the peak of its row. A row that was reported as bad counts as all zeros, so that the
// kernels after this one still get valid classes.
INLINE double shifted_logit(const Args& a, index_t i) {
  const double logit = convert<double>(a.x[i]), peak = a.peaks[a.classes.quotient(i)];
  return logit == peak || !(peak > -INF) ? 0 : logit - peak;
}
