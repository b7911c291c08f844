// GridSample along AXES axes. A thread finds the taps of one point, and applies them to a run of
// channels. Coordinates are doubles, as in the reference kernel, so that both choose the same pixels.

enum Mode { nearest = 1, linear = 2, cubic = 4 };  // and the taps along an axis
enum Padding { zeros, border, reflection };
typedef wide_t<x_t> R;

INLINE double coordinate_of(grid_t entry, i64 size) {
  // Grids that aim between two pixels rely on float32 to land exactly there.
  const auto rounded = [](double x) { return MODE == nearest && !same<grid_t, double> ? (double)(float)x : x; };
  const double x = rounded(convert<double>(entry) + 1);
  return ALIGN_CORNERS ? rounded(__dmul_rn(x / 2, size - 1)) : (rounded(__dmul_rn(x, size)) - 1) / 2;
}

INLINE R cubic_weight(R distance) {
  const R a = -0.75, d = fabs(distance);
  return d >= 1 ? a * (d - 1) * (d - 2) * (d - 2) : ((a + 2) * d - (a + 3)) * d * d + 1;
}

// Returns the pixel that stands for one that may be outside, or -1 if zero does.
INLINE i64 padded(i64 pixel, i64 size) {
  if (pixel >= 0 && pixel < size) return pixel;
  if (PADDING == zeros || size == 0) return -1;
  if (PADDING == border || size == 1) return pixel < 0 ? 0 : size - 1;
  const i64 period = ALIGN_CORNERS ? 2 * size - 2 : 2 * size, mirror = ALIGN_CORNERS ? period : period - 1;
  pixel = (pixel % period + period) % period;
  return min(pixel, mirror - pixel);
}

struct Taps {
  i64 pixels[MODE];
  R weights[MODE];

  // NaN has one tap, on the first pixel.
  INLINE void find(double x, i64 size) {
    const double far = 0x1p52, within = x != x ? 0 : fmin(fmax(x, -far), far), below = floor(within);
    const i64 first = MODE == nearest ? rint(within) : MODE == linear || x != x ? below : below - 1;
#pragma unroll
    for (int i = 0; i < MODE; i++) {
      const double distance = (double)(first + i) - within;
      pixels[i] = x != x && i > 0 ? -1 : padded(first + i, size);
      weights[i] = x != x ? (R)x : MODE == linear ? (R)(1 - fabs(distance)) : cubic_weight(distance);
    }
  }
};

template <int AXIS> INLINE R sample(const Args& a, const Taps (&taps)[AXES], index_t line) {
  if constexpr (AXIS == AXES) {
    return widen(a.x[line]);
  } else {
    R sum = 0;
#pragma unroll
    for (int i = 0; i < MODE; i++) {
      if (taps[AXIS].pixels[i] < 0) continue;
      const R value = sample<AXIS + 1>(a, taps, line * (index_t)a.sizes[AXIS] + (index_t)taps[AXIS].pixels[i]);
      sum = MODE == nearest ? value : sum + taps[AXIS].weights[i] * value;
    }
    return sum;
  }
}

INLINE void run(const Args& a) {
  FOR_EACH(i, a.count) {
    index_t image = i;
    const index_t point = a.points.peel(image), first = a.runs.peel(image) * RUN, points = a.points.value;
    Taps taps[AXES];
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < AXES; axis++) {
      taps[axis].find(coordinate_of(a.grid[(image * points + point + 1) * AXES - 1 - axis], a.sizes[axis]), a.sizes[axis]);
      bool any = false;
#pragma unroll
      for (int tap = 0; tap < MODE; tap++) any |= taps[axis].pixels[tap] >= 0;
      inside &= any;
    }
#pragma unroll 1
    for (index_t channel = first; channel < min(first + RUN, (index_t)a.channels); channel++) {
      const index_t plane = image * (index_t)a.channels + channel;
      a.y[plane * points + point] = convert<y_t>(inside ? sample<0>(a, taps, plane) : R(0));
    }
  }
}
