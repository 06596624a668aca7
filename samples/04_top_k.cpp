// Lesson 4: the k largest values of each row, and where they are. A loop on the GPU, and integer tiles.
//
// The rows stay in registers. Each iteration finds the largest value that is left and the first column that holds it.
// (`T::top_k` does all of this in one call, by sorting.)
#include <numeric>

#include "lesson.hpp"

void top_k(int M, int N, int k) {
  T::Tensor X("X", {M, N}, T::f32), Values("Values", {M, k}, T::f32), Columns("Columns", {M, k}, T::i32);
  const int rows = 4;

  for (auto block : T::Kernel(T::ceildiv(M, rows))) {
    auto x = T::alloc_fragment({rows, N}, T::f32), best = T::alloc_fragment({rows}, T::f32);
    auto winner = T::alloc_fragment({rows}, T::i32);

    T::copy(X(block * rows, 0), x);
    for (auto place : T::Serial(k)) {  // a C++ loop would be unrolled while tracing
      T::reduce_argmax(x, best, winner);
      for (auto i : T::Parallel(rows)) {
        Values(block * rows + i, place) = best(i);
        Columns(block * rows + i, place) = winner(i);
      }
      // reduce_argmax ignores NaN, so that takes the winner out even if the row holds -infinity.
      for (auto [i, j] : T::Parallel(rows, N)) x(i, j) = T::select(j == winner(i), NAN, x(i, j));
    }
  }
}

void lesson(const tilejit::Device& device) {
  const tilejit::Jit jit("top_k", top_k);
  const int M = 10, N = 200, k = 6;
  const auto x = random_reals(M * N);  // with many ties
  const auto outputs = jit(M, N, k).apply(device.upload(x, {M, N}, T::f32));

  std::vector<double> values, columns;
  for (int i = 0; i < M; ++i) {
    std::vector<int> order(N);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int j) { return std::pair(-x[i * N + j], j); });
    for (int place = 0; place < k; ++place) {
      values.push_back(x[i * N + order[place]]);
      columns.push_back(order[place]);
    }
  }
  check("Values", outputs[0], values);
  check("Columns", outputs[1], columns);
}

int main(int argc, char** argv) { return run_lesson(argc, argv, lesson); }
