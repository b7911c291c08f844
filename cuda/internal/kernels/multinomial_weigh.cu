// Gives each class an integer weight, so that sums do not depend on their order.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) a.weights[i] = __double2ull_rz(__dmul_rn(portable_exp(shifted_logit(a, i)), a.unit));
}
