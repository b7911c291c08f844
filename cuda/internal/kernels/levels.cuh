// The number at a position among those of BITS bits, packed with the low bits first.
INLINE u32 field(const u8* packed, index_t i) { return packed[i / (8 / BITS)] >> i % (8 / BITS) * BITS & (1u << BITS) - 1; }
