// Copies the rows of PARTS matrices side by side into the columns of y from `first` on.
INLINE void run(const Args& a) {
  const y_t* const parts[] = {POINTERS};
  FOR_EACH(i, a.count) {
    index_t row = i;
    const index_t column = a.span.peel(row);
    const y_t* part = parts[0];
    index_t start = 0, end = a.starts[1];
#pragma unroll
    for (int k = 1; k < PARTS; k++) {
      if (column >= (index_t)a.starts[k]) part = parts[k], start = a.starts[k], end = a.starts[k + 1];
    }
    store<1>(a.y + (row * (index_t)a.pitch + (index_t)a.first + column), load<1>(part + (row * (end - start) + column - start)));
  }
}
