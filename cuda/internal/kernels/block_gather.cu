// GatherBlockQuantized. The table has a byte for each number unless it is PACKED. An index that is
// out of range gives zeros.

INLINE int level(const u8* table, index_t i) {
  if (PACKED) return field(table, i);
  return SIGNED ? (table[i] & 15 ^ 8) - 8 : table[i] & 15;
}

INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    index_t outer = i;
    const index_t within = a.run.peel(outer);
    const i64 index = a.indices[a.index_count.peel(outer)];
    float value = 0;
    if (index >= -a.size && index < a.size) {
      const index_t at = (outer * (index_t)a.size + (index_t)(index < 0 ? index + a.size : index)) * (index_t)a.run.value + within;
      index_t line = at;
      const index_t inner = a.block_inner.peel(line), block = a.block.quotient(a.block_axis.peel(line));
      const auto of_block = [&](i64 blocks) { return (line * (index_t)blocks + block) * (index_t)a.block_inner.value + inner; };
#if HAS_ZEROS
      const int zero = level(a.zeros, of_block(a.zero_blocks));
#else
      const int zero = PACKED ? 1 << BITS - 1 : 0;
#endif
      value = (level(a.table, at) - zero) * widen(a.scales[of_block(a.blocks)]);
    }
    a.y[i] = convert<y_t>(value);
  }
}
