// Merges each WAYS sorted runs of `length` into one. An element's new place is the number that come
// before it in all of them. Only the first `samples` of a run are read or written.

// Counts the keys of a descending run that are greater than key, or also equal to it.
INLINE index_t count_before(const double* keys, index_t length, double key, bool or_equal) {
  index_t low = 0;
  while (low < length) {
    const index_t middle = (low + length) / 2;
    if (keys[middle] > key || (or_equal && keys[middle] == key)) low = middle + 1;
    else length = middle;
  }
  return low;
}

INLINE void run(const Args& a) {
  const index_t classes = a.classes.value, length = a.length.value, samples = a.samples;
  FOR_EACH(i, a.count) {
    index_t row = i, own = a.classes.peel(row), rank = a.length.peel(own);
    if (rank >= samples) continue;
    const double key = a.keys[i];
    const index_t group = own / WAYS * WAYS;
    for (index_t other = group; other < group + WAYS && other * length < classes; other++) {
      const index_t start = other * length, kept = least(least(length, classes - start), samples);
      if (other != own) rank += count_before(a.keys + (row * classes + start), kept, key, other < own);
    }
    if (rank >= samples) continue;
    const index_t to = row * (index_t)a.pitch + group * length + rank;
    a.new_order[to] = a.order[i];
#if HAS_NEW_KEYS
    a.new_keys[to] = key;
#endif
  }
}
