// BatchNormalization with given statistics. Each thread takes WIDTH neighbours of one channel.
INLINE void run(const Args& a) {
  typedef decltype(wide_t<x_t>() + wide_t<scale_t>() + wide_t<mean_t>()) R;
  FOR_EACH(i, a.vectors) {
    index_t plane = a.plane_vectors.quotient(i);
    const index_t c = a.channels.peel(plane);
    Vec<R, WIDTH> x = convert_all<R>(load<WIDTH>(a.x + i * WIDTH));
    const R mean = convert<R>(a.mean[c]), bias = convert<R>(a.bias[c]);
    const R factor = convert<R>(a.scale[c]) * rsqrt(convert<R>(a.variance[c]) + (R)a.epsilon);
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) x[lane] = (x[lane] - mean) * factor + bias;
    store<WIDTH>(a.y + i * WIDTH, convert_all<y_t>(x));
  }
}
