// Joins the results that the blocks of group_query_attend.cu have for their parts of the keys.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    const index_t query = i / SIZE, first = query * (index_t)a.splits;
    index_t token = query;
    const u32 head = a.heads.peel(token);
    a.y[i] = result_of(a, head, join(a.splits, a.measures + 2 * first, a.sums + first * SIZE + i % SIZE, SIZE));
  }
}
