// The weights of a MatMulNBits, in chunks of CHUNK levels that share a scale and take one load.

constexpr int WORDS = CHUNK * BITS / 32;

struct Chunk {
  Vec<u32, WORDS> words;
  float scale, zero;

  Chunk() = default;
  INLINE Chunk(const Args& a, index_t column, u32 chunk) {
    const index_t block = chunk / (BLOCK / CHUNK), blocks = a.blocks;
    words = load<WORDS>(a.levels + (column * blocks * (BLOCK / CHUNK) + chunk) * WORDS);
    scale = widen(a.scales[column * blocks + block]);
#if !HAS_ZEROS
    zero = 1 << BITS - 1;
#elif PACKED_ZEROS
    zero = field(a.zeros + column * ((blocks * BITS + 7) / 8), block);
#else
    zero = convert<float>(a.zeros[column * blocks + block]);
#endif
  }
  // A level less its zero point. Setting it in the mantissa of 2^23 spares a slow conversion.
  INLINE float centred(int i) const {
    const float raised = __uint_as_float(words[i * BITS / 32] >> i * BITS % 32 & (1u << BITS) - 1 | 0x4b000000);
    return !HAS_ZEROS || PACKED_ZEROS ? raised - (0x1p23f + zero) : raised - 0x1p23f - zero;
  }
};
