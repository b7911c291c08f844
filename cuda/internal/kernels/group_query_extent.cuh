// The lengths of a GroupQueryAttention are in device memory, so that its launches suit every length.
enum Size { PAST_LENGTH, TOTAL_LENGTH, PRESENT_LENGTH, BIAS_STRIDES };

// The twin of attention.Extent. A sequence whose lengths are wrong is reported, and counts as empty.
struct Extent {
  i64 cached = 0, end = 0, kept = 0;

  INLINE Extent(const Args& a, u32 sequence) {
    const i64 last = a.last_keys[sequence], total = a.sizes[TOTAL_LENGTH], held = a.sizes[PAST_LENGTH];
    if (last < 0 || last >= total) {
      a.last_fault.report(last, total);
      return;
    }
    i64 before = max(last + 1 - a.length, 0ll);
#if HAS_QUERY_LENGTHS
    const i64 valid = a.query_lengths[sequence];
    if (valid < 0 || valid > a.length) {
      a.length_fault.report(valid, a.length);
      return;
    }
    before = last + 1 - valid;
#endif
    const i64 needed = BORROWS ? last + 1 : before;
    if (needed < 0 || needed > held) {
      a.kept_fault.report(needed, held);
      return;
    }
    cached = before, end = last + 1, kept = needed;
  }
};
