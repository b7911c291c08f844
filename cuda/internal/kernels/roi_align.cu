// RoiAlign, with a thread for each bin of each channel. A sample outside the image counts as 0.

typedef wide_t<x_t> R;

// The twin of vision.Bins, for one bin.
struct Side {
  double start, width;
  int samples;

  INLINE Side(const Args& a, index_t region, int axis, i64 bins) {
    const auto edge = [&](int at) { return __fsub_rn(convert<double>(a.rois[4 * region + at]) * a.scale, HALF_PIXEL ? 0.5f : 0.f); };
    const float extent = edge(axis + 2) - edge(axis);
    start = edge(axis), width = (HALF_PIXEL ? extent : greatest(extent, 1.f)) / bins;
    const double wanted = a.samples > 0 ? a.samples : greatest(ceil(width), 0.0);
    samples = wanted <= MOST_SAMPLES ? wanted : 0;
    if (!(wanted <= MOST_SAMPLES)) a.size_fault.report(region, 0);
  }
  // Finds the two pixels of a sample and the weight of the second, or returns false if it is outside.
  INLINE bool find(index_t bin, int i, i64 size, index_t (&pixels)[2], R& weight) const {
    const double at = __dadd_rn(start, __dmul_rn(width, bin + (i + 0.5) / samples));
    if (!(size > 0 && at >= -1 && at <= size)) return false;
    const double within = fmin(fmax(at, 0.0), size - 1.0);
    pixels[0] = within, pixels[1] = min(pixels[0] + 1, (index_t)size - 1);
    weight = within - pixels[0];
    return true;
  }
};

INLINE R pool(const Args& a, const x_t* plane, index_t region, index_t bin_row, index_t bin_column) {
  const Side across(a, region, 0, a.bin_columns.value), down(a, region, 1, a.bin_rows.value);
  if (across.samples == 0 || down.samples == 0) return 0;
  R result = TAKE_MAX ? -INF : 0;
  const auto take = [&](R term) { result = TAKE_MAX ? greatest(result, term) : result + term; };
  for (int i = 0; i < down.samples; i++) {
    index_t rows[2], columns[2];
    R lower, right;
    if (!down.find(bin_row, i, a.height, rows, lower)) {
      take(0);
      continue;
    }
    for (int j = 0; j < across.samples; j++) {
      if (!across.find(bin_column, j, a.width, columns, right)) {
        take(0);
        continue;
      }
#pragma unroll
      for (int tap = 0; tap < 4; tap++) {
        take((tap / 2 ? lower : 1 - lower) * (tap % 2 ? right : 1 - right) * widen(plane[rows[tap / 2] * (index_t)a.width + columns[tap % 2]]));
      }
    }
  }
  return TAKE_MAX ? result : result / ((R)down.samples * across.samples);
}

INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    index_t region = i;
    const index_t bin_column = a.bin_columns.peel(region), bin_row = a.bin_rows.peel(region), channel = a.channels.peel(region);
    const i64 image = a.images[region];
    R result = 0;
    if (image < 0 || image >= a.batch) a.image_fault.report(image, a.batch);
    else result = pool(a, a.x + (image * a.channels.value + channel) * a.height * a.width, region, bin_row, bin_column);
    a.y[i] = convert<y_t>(result);
  }
}
