// Merges each WAYS sorted runs of `length` into one. An element's new place is the number that come
// before it in all of them. Only the first `wanted` of a run are read or written.

// Counts the keys of a descending run that are greater than key, or also equal to it.
INLINE index_t count_before(const keys_t* keys, index_t length, keys_t key, bool or_equal) {
  index_t low = 0;
  while (low < length) {
    const index_t middle = (low + length) / 2;
    if (keys[middle] > key || (or_equal && keys[middle] == key)) low = middle + 1;
    else length = middle;
  }
  return low;
}

INLINE void run(const Args& a) {
  const index_t size = a.size.value, length = a.length.value, wanted = a.wanted;
  FOR_EACH(i, a.count) {
    index_t row = i, own = a.size.peel(row), rank = a.length.peel(own);
    if (rank >= wanted) continue;
    const keys_t key = a.keys[i];
    const index_t group = own / WAYS * WAYS;
    for (index_t other = group; other < group + WAYS && other * length < size; other++) {
      const index_t start = other * length, kept = least(least(length, size - start), wanted);
      if (other != own) rank += count_before(a.keys + (row * size + start), kept, key, other < own);
    }
    if (rank >= wanted) continue;
    const index_t to = row * (index_t)a.pitch + group * length + rank;
    a.new_order[to] = a.order[i];
#if HAS_NEW_KEYS
    a.new_keys[to] = key;
#endif
  }
}
