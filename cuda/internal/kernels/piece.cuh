// A team holds a piece of a row in registers: HELD vectors of WIDTH elements in each lane. Most rows
// are one piece, and take one launch. Longer ones take two: the first measures each piece and leaves
// two numbers in a.measures, and the second joins those and finishes each piece.

enum Phase { WHOLE, MEASURE, FINISH };
constexpr int PIECE = LANES * HELD * WIDTH;

#define FOR_HELD(h) _Pragma("unroll") for (int h = 0; h < HELD; h++)
#define FOR_WIDTH(i) _Pragma("unroll") for (int i = 0; i < WIDTH; i++)

struct Piece {
  index_t row, first, step;
  u32 part;
  int length;   // 0 for a spare team
  bool exists;  // the team is not spare

  INLINE Piece(const Args& a) {
    u32 block = blockIdx.x;
    part = PHASE == WHOLE ? 0 : a.parts.peel(block);
    row = team_row(block);
    exists = row < (index_t)a.rows;
    length = exists ? length_of(a, part) : 0;
    index_t outer = row;
    const index_t inner = ACROSS == 1 ? 0 : a.inner.peel(outer);
    step = ACROSS == 1 ? 1 : a.inner.value;
    first = (outer * (index_t)a.size + (index_t)part * PIECE) * step + inner;
  }
  static INLINE int length_of(const Args& a, u32 part) { return min((index_t)a.size - (index_t)part * PIECE, (index_t)PIECE); }
  static INLINE int position(int h) { return (h * LANES + team_lane()) * WIDTH; }
  INLINE bool has(int h) const { return position(h) < length; }
  INLINE index_t offset(int h) const { return first + position(h) * step; }
  INLINE bool leads() const { return exists && team_lane() == 0; }

  // What lies past the end is left as it is.
  template <class R> INLINE void fetch(const Args& a, Vec<R, WIDTH> (&x)[HELD]) const {
    Vec<x_t, WIDTH> raw[HELD];
    FOR_HELD(h) if (has(h)) raw[h] = load<WIDTH>(a.x + offset(h));
    FOR_HELD(h) if (has(h)) x[h] = convert_all<R>(raw[h]);
  }

#if HAS_MEASURES
  INLINE void record(const Args& a, double x, double y) const {
    if (leads()) store<2>(a.measures + 2 * (row * a.parts.value + part), {x, y});
  }
  // Calls visit(length, x, y) for this lane's share of the row's pieces.
  template <class Visit> INLINE void recall(const Args& a, Visit visit) const {
    for (u32 p = team_lane(); exists && p < a.parts.value; p += LANES) {
      const Vec<double, 2> measure = load<2>(a.measures + 2 * (row * a.parts.value + p));
      visit(length_of(a, p), measure[0], measure[1]);
    }
  }
#else
  INLINE void record(const Args&, double, double) const {}
  template <class Visit> INLINE void recall(const Args&, Visit) const {}
#endif
};
