// The twin of blockquant.RoundToInt8. A team takes a block of a row of activations.
INLINE void run(const Args& a) {
  index_t row = team_row(blockIdx.x);
  const index_t first = a.blocks.peel(row) * (index_t)a.block;
  const u32 length = row < (index_t)a.rows ? min((index_t)a.depth - first, (index_t)a.block) : 0;
  const index_t start = row * (index_t)a.depth + first;
  float peak = 0x1p-100f;
  for (u32 i = team_lane(); i < length; i += LANES) peak = greatest(peak, fabsf(widen(a.x[start + i])));
  peak = team_merge(peak, [](float x, float y) { return greatest(x, y); });
  for (u32 i = team_lane(); i < length; i += LANES) a.y[start + i] = convert<y_t>(rintf(widen(a.x[start + i]) * (127 / peak)) * (peak / 127));
}
