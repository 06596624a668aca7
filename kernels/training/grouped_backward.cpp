#include "training/trace.hpp"

namespace tilejit::kernels {

void trace(const GroupedGemmBackwardParameters& parameters) {
  namespace T = lang;
  const auto [dtype, n, k] = parameters;
  const auto m = T::dynamic("M"), groups = T::dynamic("groups");
  const T::Tensor a("a", {m, k}, dtype), out_gradient("out_gradient", {m, n}, dtype),
      sizes("group_sizes", {groups}, T::i32);
  const T::Tensor b_gradient("b_gradient", {groups, k, n}, dtype, {.exclusive = true});

  constexpr int threads = 128;
  const T::Buffer starts = T::alloc_global({groups + 1}, T::i32, "starts");
  for (auto block : T::Kernel(groups / threads + 1, {.threads = threads, .early_start = true})) {
    for (auto i : T::Parallel(threads)) {
      auto start = T::alloc_var(T::i32, 0, "start");
      for (auto earlier : T::Serial(T::min(block * threads + i, groups)))
        start += T::clamp(sizes(earlier), 0, m - start);
      starts(block * threads + i) = start;
    }
  }

  constexpr int rows = 128, depth = 64;
  const int columns = n > 128 ? 256 : 128;
  for (auto [column, row, group] :
       T::Persistent(T::ceildiv(n, columns), T::ceildiv(k, rows), groups, {.threads = 256, .early_start = true})) {
    const auto left = T::alloc_shared({depth, rows}, dtype, "left"),
               right = T::alloc_shared({depth, columns}, dtype, "right");
    const auto sums = T::alloc_fragment({rows, columns}, T::f32, "sums");
    const T::Expr first = starts(group), count = starts(group + 1) - first;
    T::clear(sums);
    for (auto step : T::Pipelined(T::ceildiv(count, depth), {.num_stages = 4})) {
      // Both end with the group, since a zero on one side wouldn't hide the next group's NaN on the other.
      const auto own = T::slice(first + step * depth, depth, {.valid = count - step * depth});
      T::copy(a(own, T::slice(row * rows, rows)), left);
      T::copy(out_gradient(own, T::slice(column * columns, columns)), right);
      T::gemm(left, right, sums, {.transpose_a = true});
    }
    T::copy(sums, b_gradient(group, row * rows, column * columns));
  }
}

}  // namespace tilejit::kernels
