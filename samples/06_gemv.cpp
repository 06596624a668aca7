// Lesson 6: y = A @ x. Software pipelining.
//
// Pipelined means what Serial means, but the copies for later iterations are under way while this one computes. Each
// element of `partial` stays with one thread throughout the loop, so threads exchange values only once, at the end.
#include "lesson.hpp"

void gemv(int M, int K) {
  T::Tensor A("A", {M, K}, T::f16), X("X", {K}, T::f16), Y("Y", {M}, T::f32);
  const int rows = 8, chunk = 256;

  for (auto block : T::Kernel(T::ceildiv(M, rows))) {
    auto a = T::alloc_shared({rows, chunk}, T::f16), x = T::alloc_shared({chunk}, T::f16);
    auto partial = T::alloc_fragment({rows, chunk}, T::f32), y = T::alloc_fragment({rows}, T::f32);

    T::clear(partial);
    for (auto k : T::Pipelined(T::ceildiv(K, chunk), {.num_stages = 3})) {
      T::copy(A(block * rows, k * chunk), a);
      T::copy(X(k * chunk), x);
      for (auto [i, j] : T::Parallel(rows, chunk)) partial(i, j) += a(i, j) * x(j);
    }
    T::reduce_sum(partial, y);
    T::copy(y, Y(block * rows));
  }
}

void lesson(const tilejit::Device& device) {
  const tilejit::Jit jit("gemv", gemv);
  const int M = 45, K = 1400;
  const auto a = random_reals(M * K), x = random_reals(K);
  const auto outputs = jit(M, K).apply(device.upload(a, {M, K}, T::f16), device.upload(x, {K}, T::f16));
  check("Y", outputs[0], product(a, x, 1));
}

int main(int argc, char** argv) { return run_lesson(argc, argv, lesson); }
