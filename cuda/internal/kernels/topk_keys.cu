// Gives each element a key that is greater if TopK prefers it, with each line's keys side by side.

// NaN is the greatest float, and the zeros are equal.
template <class T> INLINE u64 ascending(T x) {
  constexpr u64 sign = 1ull << 63;
  if constexpr (is_float<T>) {
    if (x != x) return ~0ull;
    const u64 bits = x == 0 ? 0 : same<T, double> ? __double_as_longlong(x) : (u64)__float_as_uint(x) << 32;
    return bits & sign ? ~bits : bits | sign;
  } else {
    return (T)-1 < (T)0 ? (u64)(i64)x ^ sign : (u64)x;
  }
}

INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    const u64 key = ascending(widen(a.x[offset_of<RANK>(i, a.shape, a.strides)]));
    a.keys[i] = SMALLEST ? ~key : key;
  }
}
