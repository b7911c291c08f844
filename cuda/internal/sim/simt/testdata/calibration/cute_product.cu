// Multiplies 64x256 by the transpose of 64x256. CuTe decides which lane holds which element.
#include <cute/tensor.hpp>

using namespace cute;

extern "C" __global__ void product(const half_t* a, const half_t* b, float* c) {
  auto mma = make_tiled_mma(SM75_16x8x8_F32F16F16F32_TN{}, Layout<Shape<_2, _2>>{}).get_slice(threadIdx.x);
  const auto slab = make_layout(Shape<_64, _16>{}, Stride<_256, _1>{});
  auto results = mma.partition_C(make_tensor(make_gmem_ptr(c), Shape<_64, _64>{}, Stride<_64, _1>{}));
  auto sums = mma.make_fragment_C(results);
  clear(sums);
#pragma unroll 1
  for (int k = 0; k < 256; k += 16) {
    auto left = mma.partition_A(make_tensor(make_gmem_ptr(a + k), slab));
    auto right = mma.partition_B(make_tensor(make_gmem_ptr(b + k), slab));
    auto x = mma.make_fragment_A(left);
    auto y = mma.make_fragment_B(right);
    copy(left, x);
    copy(right, y);
    gemm(mma, x, y, sums);
  }
  copy(sums, results);
}
