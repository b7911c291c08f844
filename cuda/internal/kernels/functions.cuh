// The scalar functions of package region. Float sums and products are never fused into one
// rounding, so a region gives the same bits as its nodes would one by one.

// Integer arithmetic wraps, which C++ promises only for unsigned types.
#define ARITHMETIC(name, op, single, twice)                 \
  template <class T> INLINE T fn_##name(T a, T b) {         \
    if constexpr (same<T, float>) return single(a, b);      \
    else if constexpr (same<T, double>) return twice(a, b); \
    else return (T)((u64)a op (u64)b);                      \
  }
ARITHMETIC(add, +, __fadd_rn, __dadd_rn)
ARITHMETIC(sub, -, __fsub_rn, __dsub_rn)
ARITHMETIC(mul, *, __fmul_rn, __dmul_rn)

template <class T> constexpr bool is_signed = (T)-1 < (T)0;

template <class T> INLINE T fn_neg(T a) {
  if constexpr (is_float<T>) return -a;
  else return (T)(0 - (u64)a);
}

template <class T> INLINE T fn_div(T a, T b) {
  if constexpr (is_float<T>) return a / b;
  else return b == 0 ? 0 : is_signed<T> && b == (T)-1 ? fn_neg(a) : a / b;
}

template <class T> INLINE T fn_fmod(T a, T b) {
  if constexpr (is_float<T>) return fmod(a, b);
  else return b == 0 || (is_signed<T> && b == (T)-1) ? 0 : a % b;
}

template <class T> INLINE T fn_mod(T a, T b) {
  T r = fn_fmod(a, b);
  if constexpr (is_signed<T>) r = r != 0 && (r < 0) != (b < 0) ? r + b : r;
  if constexpr (is_float<T>) return copysign(r, b);
  else return r;
}

template <class T> INLINE T fn_pow(T base, T exponent) {
  if constexpr (is_float<T>) {
    return pow(base, exponent);
  } else {
    if constexpr (is_signed<T>) {
      if (exponent < 0 && base != 1 && base != -1) return 0;
      if (exponent < 0) exponent &= 1;
    }
    T result = 1;
    for (; exponent > 0; exponent >>= 1, base = fn_mul(base, base)) {
      if (exponent & 1) result = fn_mul(result, base);
    }
    return result;
  }
}

template <class T> INLINE T fn_abs(T a) {
  if constexpr (is_float<T>) return fabs(a);
  else return a > 0 ? a : is_signed<T> ? fn_neg(a) : a;
}

template <class T> INLINE T fn_min(T a, T b) { return least(a, b); }
template <class T> INLINE T fn_max(T a, T b) { return greatest(a, b); }
template <class T> INLINE T fn_sign(T a) { return a > 0 ? (T)1 : a == 0 || a != a ? a : (T)-1; }
template <class T> INLINE T fn_round(T a) { return rint(a); }
template <class T> INLINE T fn_sigmoid(T a) { return 1 / (1 + exp(-a)); }
template <class T> INLINE T fn_softplus(T a) { return greatest(a, (T)0) + log1p(exp(-fabs(a))); }

#define LIBRARY(name) \
  template <class T> INLINE T fn_##name(T a) { return name(a); }
LIBRARY(floor) LIBRARY(ceil) LIBRARY(sqrt) LIBRARY(exp) LIBRARY(expm1) LIBRARY(log) LIBRARY(log1p)
LIBRARY(tanh) LIBRARY(erf) LIBRARY(sin) LIBRARY(cos) LIBRARY(tan) LIBRARY(asin) LIBRARY(acos) LIBRARY(atan)
LIBRARY(sinh) LIBRARY(cosh) LIBRARY(asinh) LIBRARY(acosh) LIBRARY(atanh)

template <class T> INLINE T fn_and(T a, T b) { return a & b; }
template <class T> INLINE T fn_or(T a, T b) { return a | b; }
template <class T> INLINE T fn_xor(T a, T b) { return a ^ b; }
template <class T> INLINE T fn_not(T a) { return ~a; }
INLINE bool fn_not(bool a) { return !a; }
template <class T> INLINE T fn_shl(T a, T b) { return (u64)b < 64 ? (T)((u64)a << b) : 0; }
template <class T> INLINE T fn_shr(T a, T b) { return (u64)b < 8 * sizeof(T) ? a >> b : a > 0 || a == 0 ? 0 : (T)-1; }

template <class T> INLINE bool fn_equal(T a, T b) { return a == b; }
template <class T> INLINE bool fn_less(T a, T b) { return a < b; }
template <class T> INLINE bool fn_less_or_equal(T a, T b) { return a <= b; }
template <class T> INLINE T fn_where(bool condition, T a, T b) { return condition ? a : b; }
