// Makes the caches of a GroupQueryAttention, and rotates its queries. Several blocks share a head of
// keys and values, and each thread takes WIDTH neighbours at a time.

constexpr int ACROSS = SIZE / WIDTH;

struct Head {
  u32 sequence, head, part, parts;
  i64 index;  // among the heads of all sequences

  INLINE Head(const Args& a) {
    sequence = blockIdx.x;
    part = a.parts.peel(sequence), parts = a.parts.value;
    index = sequence;
    head = a.key_heads.peel(sequence);
  }
  // Calls visit(row, column) for this thread's share of some rows.
  template <class Visit> INLINE void each(i64 first, i64 end, Visit visit) const {
    for (i64 i = first * ACROSS + part * THREADS + threadIdx.x; i < end * ACROSS; i += parts * THREADS) visit((u64)i / ACROSS, (u64)i % ACROSS * WIDTH);
  }
};

template <class T> INLINE Vec<float, WIDTH> rotated(const Args& a, const Head& h, const Extent& e, const T* head, i64 token, u32 column) {
#if HAS_COSINES
#if HAS_POSITIONS
  const i64 position = a.positions[h.sequence * a.length + token];
#else
  const i64 position = min(e.cached + token, e.end - 1);
#endif
  const u32 pairs = e.end > 0 ? pairs_at(a, position) : 0;
  return rotate<WIDTH>(head, column, a.cosines + position * pairs, a.sines + position * pairs, pairs);
#else
  return convert_all<float>(load<WIDTH>(head + column));
#endif
}

// A cache that grows in place is its past. The rows that it then loses go to saved.
template <class T, class Fresh>
INLINE void extend(const Args& a, const Head& h, const Extent& e, const T* past, i64 past_room, T* present, i64 room, T* saved, bool in_place, Fresh fresh) {
  const i64 held = in_place ? a.sizes[PAST_LENGTH] : 0;
  present += h.index * room * SIZE;
  h.each(0, in_place ? 0 : e.kept, [&](i64 row, u32 column) {
    store<WIDTH>(present + row * SIZE + column, load<WIDTH>(past + (h.index * past_room + row) * SIZE + column));
  });
  h.each(0, e.end - e.kept, [&](i64 token, u32 column) {
    T* to = present + (e.kept + token) * SIZE + column;
    if (e.kept + token < held) store<WIDTH>(saved + (h.index * a.length + token) * SIZE + column, load<WIDTH>(to));
    store<WIDTH>(to, convert_all<T>(fresh(token, column)));
  });
  h.each(max(e.end, held), a.sizes[PRESENT_LENGTH], [&](i64 row, u32 column) { store<WIDTH>(present + row * SIZE + column, Vec<T, WIDTH>{}); });
}

#if HAS_PAST_KEYS
#define PAST(name) a.past_##name, a.past_##name##_room
#else
#define PAST(name) (const name##_t*)nullptr, 0
#endif

INLINE void run(const Args& a) {
  const Head h(a);
  const Extent e(a, h.sequence);
  const i64 tokens = h.sequence * a.length;
  if ((a.keys_in_place || a.values_in_place) && h.head == 0 && h.part == 0 && threadIdx.x == 0) {
    store<2>(a.lost + 2 * h.sequence, Vec<i64, 2>{e.kept, min(e.end, a.sizes[PAST_LENGTH]) - e.kept});
  }
#if HAS_KEYS
  extend(a, h, e, PAST(keys), a.keys, a.keys_room, a.saved_keys, a.keys_in_place, [&](i64 token, u32 column) {
    return rotated(a, h, e, a.k + a.k_first + (tokens + token) * a.k_pitch + h.head * SIZE, token, column);
  });
#endif
#if HAS_VALUES
  extend(a, h, e, PAST(values), a.values, a.values_room, a.saved_values, a.values_in_place, [&](i64 token, u32 column) {
    return load<WIDTH>(a.v + a.v_first + (tokens + token) * a.v_pitch + h.head * SIZE + column);
  });
#endif
#if HAS_ROTATED
  h.each(0, a.length * GROUP, [&](i64 row, u32 column) {
    const i64 token = row / GROUP, head = h.head * GROUP + row % GROUP;
    store<WIDTH>(a.rotated + ((tokens + token) * a.key_heads.value * GROUP + head) * SIZE + column,
                 rotated(a, h, e, a.q + (tokens + token) * a.q_pitch + head * SIZE, token, column));
  });
#endif
}
