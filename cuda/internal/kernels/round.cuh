// Rounds to even, adds a zero point and applies limits. NaN becomes the lowest value.
template <class R> INLINE int to_level(R x, int zero, int low, int high) { return fmin(fmax(rint(x) + zero, (R)low), (R)high); }
