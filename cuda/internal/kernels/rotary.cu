// RotaryEmbedding. Each thread takes WIDTH neighbours of a head.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.vectors) {
    index_t sequence = i;
    const u32 column = a.head_vectors.peel(sequence) * WIDTH;
    a.heads_within.peel(sequence);
    const index_t token = a.length.peel(sequence);
    a.heads_without.peel(sequence);
    i64 position = sequence * (index_t)a.strides[0] + token * (index_t)a.strides[1];
#if HAS_POSITIONS
    position = a.positions[position] + token * a.step;
#endif
    const u32 pairs = pairs_at(a, position);
    const i64 angles = position * pairs;
    store<WIDTH>(a.y + i * WIDTH, convert_all<y_t>(rotate<WIDTH>(a.x + (i * WIDTH - column), column, a.cosines + angles, a.sines + angles, pairs)));
  }
}
