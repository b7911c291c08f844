// Widens the weights of a MatMulNBits into rows of whole vectors, for igemm.cu. Each thread makes one
// vector, and zeros follow the depth.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.vectors) {
    index_t column = i;
    const u32 first = a.row_vectors.peel(column) * WIDTH;
    Chunk weights(a, column, first / CHUNK);
    // The vector's levels move to the front, so that no register is chosen at run time.
    const u32 bit = first % CHUNK * BITS;
    u32 word = 0, after = 0;
#pragma unroll
    for (int w = 0; w < WORDS; w++) {
      if (w == bit / 32) word = weights.words[w], after = weights.words[(w + 1) % WORDS];
    }
    weights.words[1 % WORDS] = after;
    weights.words[0] = word >> bit % 32;
    Vec<y_t, WIDTH> y;
#pragma unroll
    for (int k = 0; k < WIDTH; k++) y[k] = convert<y_t>(first + k < a.depth ? weights.centred(k) * weights.scale : 0.f);
    store<WIDTH>(a.y + i * WIDTH, y);
  }
}
