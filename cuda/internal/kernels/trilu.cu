// Trilu: keeps the elements on one side of a diagonal, and on it.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    index_t rest = i * WIDTH;
    const i64 column = a.columns.peel(rest);
    const i64 beyond = column - (i64)a.rows.peel(rest) - a.diagonal;
    Vec<y_t, WIDTH> value = load<WIDTH>(a.x + i * WIDTH);
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) {
      if (UPPER ? beyond + lane < 0 : beyond + lane > 0) value[lane] = y_t{};
    }
    store<WIDTH>(a.y + i * WIDTH, value);
  }
}
