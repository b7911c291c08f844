// A Concat that extends a cache: each row of y is one of past, and then one of x. If y is past, with
// room after each row, only x is copied.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.in_place ? a.new_vectors : a.vectors) {
    index_t row = i;
    const index_t column = a.in_place ? (index_t)a.held + a.fresh.peel(row) : a.whole.peel(row);
    const y_t* from = column < (index_t)a.held ? a.past + (row * a.past_pitch + column) : a.x + (row * (index_t)a.fresh.value + column - (index_t)a.held);
    store<1>(a.y + (row * a.y_pitch + column), load<1>(from));
  }
}
