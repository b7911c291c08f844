// What every kernel starts with. NVRTC comes without headers, so the narrow floats are defined here.
// Functions are device functions unless they say otherwise.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
struct alignas(16) u128 { u64 low, high; };
struct half { u16 bits; };
struct bfloat { u16 bits; };

#define INLINE __forceinline__
#define INF __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_narrow = same<T, half> || same<T, bfloat>;
template <class T> constexpr bool is_float = same<T, float> || same<T, double> || is_narrow<T>;

// wide_t<T> is what arithmetic on T is done in: float for the narrow floats, and otherwise T.
template <class T> struct Wide { typedef T type; };
template <> struct Wide<half> { typedef float type; };
template <> struct Wide<bfloat> { typedef float type; };
template <class T> using wide_t = typename Wide<T>::type;

template <class T> INLINE T widen(T x) { return x; }
INLINE float widen(bfloat x) { return __uint_as_float((u32)x.bits << 16); }
INLINE float widen(half x) {
  float f;
  asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"(x.bits));
  return f;
}

// Rounding to odd keeps a second rounding, to a narrow float, from going the wrong way.
INLINE float round_to_odd(double x) {
  float f = __double2float_rz(x);
  return (double)f == x ? f : __uint_as_float(__float_as_uint(f) | 1);
}

// convert<To>(x) is Cast, with the results that package tensor gives for values out of range.
template <class To, class From> INLINE To convert(From x) {
  if constexpr (same<To, From>) {
    return x;
  } else if constexpr (is_narrow<From>) {
    return convert<To>(widen(x));
  } else if constexpr (is_narrow<To> && !same<From, float>) {
    return convert<To>(round_to_odd((double)x));
  } else if constexpr (same<To, half>) {
    half h;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h.bits) : "f"(x));
    return h;
  } else if constexpr (same<To, bfloat>) {
    u32 u = __float_as_uint(x);
    return bfloat{(u16)(x != x ? 0x7fc0 : (u + 0x7fff + (u >> 16 & 1)) >> 16)};
  } else if constexpr (same<To, bool>) {
    return x != 0;
  } else if constexpr (is_float<To> || !is_float<From>) {
    return (To)x;
  } else if constexpr (sizeof(To) < 4 || same<To, i32>) {
    int whole = x != x ? 0 : same<From, float> ? __float2int_rz(x) : __double2int_rz(x);
    return (To)whole;
  } else if (same<To, u64> && x >= 0) {
    return (To)__double2ull_rz(x);
  } else {
    return x != x ? 0 : (To)__double2ll_rz(x);
  }
}

// NaN wins.
template <class T> INLINE T greatest(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T least(T a, T b) { return a < b || a != a ? a : b; }

// N elements that move in accesses of up to 16 bytes. Every buffer starts on such a boundary, so an
// offset that is a multiple of N is aligned. N is a power of two.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vec {
  T at[N];
  INLINE T& operator[](int i) { return at[i]; }
  INLINE const T& operator[](int i) const { return at[i]; }
};

template <int N, class T> INLINE Vec<T, N> load(const T* p) {
  Vec<T, N> v;
  constexpr int bytes = sizeof(T) * N;
  // The compiler keeps an access whole only if it is of one of its own vector types.
  if constexpr (bytes >= 16) {
#pragma unroll
    for (int i = 0; i < bytes / 16; i++) ((uint4*)&v)[i] = ((const uint4*)p)[i];
  } else if constexpr (bytes == 8 && N > 1) {
    *(uint2*)&v = *(const uint2*)p;
  } else if constexpr (bytes == 4 && N > 1) {
    *(u32*)&v = *(const u32*)p;
  } else {
    v = *(const Vec<T, N>*)p;
  }
  return v;
}

template <int N, class T> INLINE void store(T* p, const Vec<T, N>& v) {
  constexpr int bytes = sizeof(T) * N;
  if constexpr (bytes >= 16) {
#pragma unroll
    for (int i = 0; i < bytes / 16; i++) ((uint4*)p)[i] = ((const uint4*)&v)[i];
  } else if constexpr (bytes == 8 && N > 1) {
    *(uint2*)p = *(const uint2*)&v;
  } else if constexpr (bytes == 4 && N > 1) {
    *(u32*)p = *(const u32*)&v;
  } else {
    *(Vec<T, N>*)p = v;
  }
}

template <class To, class From, int N> INLINE Vec<To, N> convert_all(const Vec<From, N>& v) {
  Vec<To, N> out;
#pragma unroll
  for (int i = 0; i < N; i++) out[i] = convert<To>(v[i]);
  return out;
}

// A 32-bit dividend must be below 2^31.
struct Divisor {
  i64 value;
  u32 multiplier, shift;
  INLINE u32 quotient(u32 n) const { return (__umulhi(n, multiplier) + n) >> shift; }
  INLINE u64 quotient(u64 n) const { return n / (u64)value; }
  // Returns n % value, and leaves n / value in n.
  template <class I> INLINE I peel(I& n) const {
    I q = quotient(n), r = n - q * (I)value;
    n = q;
    return r;
  }
};

// The offset under strides of row-major position i in a shape of N axes. Negative strides wrap, so
// the sum is right in I once any positive base has been added to it.
template <int N, class I> INLINE I offset_of(I i, const Divisor* shape, const i64* strides) {
  I offset = 0;
#pragma unroll
  for (int axis = N - 1; axis > 0; axis--) offset += shape[axis].peel(i) * (I)strides[axis];
  return N > 0 ? offset + i * (I)strides[0] : 0;
}

#define FOR_EACH(i, n) \
  for (index_t i = (index_t)blockIdx.x * THREADS + threadIdx.x; i < (index_t)(n); i += (index_t)gridDim.x * THREADS)

// From compute capability 9.0 a kernel starts while the one before it is finishing. This waits for
// that one's writes, and lets the next one start.
INLINE void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

struct FaultRecord {
  u64 id;
  i64 value, limit;
  volatile u64* raised;  // in host memory
};

struct Fault {
  FaultRecord* record;
  u64 id;
  // The first kernel to report keeps the record, with the lowest value that any of its threads gave.
  void report(i64 value, i64 limit) const {
    u64 first = atomicCAS(&record->id, 0ull, id);
    if (first != 0 && first != id) return;
    atomicMin(&record->value, value);
    record->limit = limit;
    *record->raised = 1;
  }
};

// The twin of package philox.
struct Philox {
  u64 key, nonce;
  INLINE uint4 block(u64 index) const {
    uint4 c = {(u32)index, (u32)(index >> 32), (u32)nonce, (u32)(nonce >> 32)};
    u32 k0 = (u32)key, k1 = (u32)(key >> 32);
#pragma unroll
    for (int round = 0; round < 10; round++) {
      u64 p0 = 0xD2511F53ull * c.x, p1 = 0xCD9E8D57ull * c.z;
      c = {(u32)(p1 >> 32) ^ c.y ^ k0, (u32)p1, (u32)(p0 >> 32) ^ c.w ^ k1, (u32)p0};
      k0 += 0x9E3779B9u;
      k1 += 0xBB67AE85u;
    }
    return c;
  }
  INLINE u64 bits(u64 index) const {
    uint4 b = block(index);
    return (u64)b.y << 32 | b.x;
  }
  INLINE double uniform(u64 index) const { return (double)(bits(index) >> 11) * 0x1p-53; }
  INLINE double normal(u64 index) const {
    uint4 b = block(index);
    double radius = (double)((((u64)b.y << 32 | b.x) >> 11) + 1) * 0x1p-53;
    double turn = (double)(((u64)b.w << 32 | b.z) >> 11) * 0x1p-53;
    return sqrt(-2 * log(radius)) * cospi(2 * turn);
  }
};

