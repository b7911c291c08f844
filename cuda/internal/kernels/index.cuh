// Counts an index from the start of its axis, or reports it and returns false.
INLINE bool resolve_index(i64& index, i64 size, const Fault& fault) {
  if (index < -size || index >= size) {
    fault.report(index, size);
    return false;
  }
  if (index < 0) index += size;
  return true;
}

// The host ignores the upper half of an id. It keeps one axis's index from meeting another's size.
INLINE Fault for_axis(const Fault& fault, int axis) { return {fault.record, fault.id | (u64)axis << 32}; }
