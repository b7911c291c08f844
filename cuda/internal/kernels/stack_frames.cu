// Turns the first axis of a filter of three into channels: each channel of a channels-last volume
// becomes one for each frame that the filter covers.
INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    index_t clip = i;
    const index_t tap = a.taps.peel(clip), within = a.frame.peel(clip);
    const i64 frame = a.outputs.peel(clip) * a.stride + tap * a.dilation - a.pad;
    a.y[i] = frame >= 0 && frame < a.inputs ? a.x[(clip * (index_t)a.inputs + (index_t)frame) * (index_t)a.frame.value + within] : x_t{};
  }
}
