// Applies the updates of a scatter, which a.order lists by target. The thread of a target's first
// update takes all of them in their order, so the result never depends on timing.

enum Reduction { scatter_none, scatter_add, scatter_mul, scatter_max, scatter_min };

template <class T> INLINE T combine(T x, T update) {
  if constexpr (REDUCTION == scatter_max) return greatest(x, update);
  else if constexpr (REDUCTION == scatter_min) return least(x, update);
  else if constexpr (is_float<T>) return REDUCTION == scatter_add ? x + update : x * update;
  else return REDUCTION == scatter_add ? (u64)x + (u64)update : (u64)x * (u64)update;
}

template <class T> INLINE void update(const Args& a, T& element, const T* updates, index_t at, u64 target) {
  const auto next = [&] { return ++at < (index_t)a.runs && a.targets[a.order[at]] == target; };
  const auto run_at = [&](index_t i) { return updates[(index_t)a.order[i] * (index_t)a.run.value]; };
  if constexpr (REDUCTION == scatter_none) {
    while (next()) {}
    element = run_at(at - 1);
  } else {
    SUM sum = convert<SUM>(element);
    do sum = combine(sum, convert<SUM>(run_at(at)));
    while (next());
    element = convert<T>(sum);
  }
}

INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    index_t at = i;
    const index_t column = a.run.peel(at);
    const u64 target = a.targets[a.order[at]];
    if (target != ~0ull && (at == 0 || a.targets[a.order[at - 1]] != target)) update(a, a.y[target + column], a.updates + column, at, target);
  }
}
