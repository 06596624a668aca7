// Following an explanation's advice, and a GEMM with a knob for each thing that it can advise.
#pragma once
#include <set>
#include <sstream>

#include "explained.hpp"

namespace tilejit::test {

struct Advised {
  std::function<void()> function;
  std::string target = "sm_90a";
};

inline std::set<std::string> advice_on(const Advised& kernel) {
  const FakeNvrtc nvrtc;
  std::istringstream text(Jit("test", kernel.function, Runtime({.cache_dir = ""}))().explain(kernel.target).text());
  const std::string label = "      try    ";
  std::set<std::string> advice;
  for (std::string line; std::getline(text, line);) {
    if (line.starts_with(label)) advice.insert(line.substr(label.size()));
  }
  return advice;
}

/// `before` must be given advice that contains `words`, and `after`, which follows it, must not.
inline void check_advice(const std::string& words, const Advised& before, const Advised& after) {
  const auto has_words = [&](const std::string& advice) { return advice.find(words) != std::string::npos; };
  const std::set<std::string> first = advice_on(before), second = advice_on(after);
  CAPTURE(words, first, second);
  CHECK(std::ranges::any_of(first, has_words));
  CHECK(std::ranges::none_of(second, has_words));
}

/// For a function that is told whether to follow the advice.
inline void check_advice(const std::string& words, const std::function<void(bool follows)>& function) {
  check_advice(words, {[&] { function(false); }}, {[&] { function(true); }});
}

struct GemmParts {
  const T::Tensor &A, &B, &C;
  T::Tile a, b, c;
  T::Expr block;
};

/// C = A @ B, for each of 2 blocks. Its defaults get no advice.
struct AdvisedGemm {
  using Step = std::function<void(const GemmParts&, const T::Expr& k)>;
  using Part = std::function<void(const GemmParts&)>;

  std::string target = "sm_90a";
  int m = 64, n = 64, k = 64, depth = 1024;
  DType dtype = T::f16, out = T::f16;
  T::KernelOptions options;
  int stages = 3;
  T::GemmOptions product;
  Part prepare = [](const GemmParts&) {};
  Step load_a = [](const GemmParts& g, const T::Expr& k) { T::copy(g.A(g.block, 0, k), g.a); };
  Step multiply;
  Part store = [](const GemmParts& g) { T::copy(g.c, g.C(g.block, 0, 0)); };

  operator Advised() const {
    return {[*this] { trace(); }, target};
  }

  void trace() const {
    const T::Tensor A("A", {2, m, depth}, dtype), C("C", {2, m, n}, out);
    const T::Tensor B("B", product.transpose_b ? T::Extents{n, depth} : T::Extents{depth, n}, dtype);
    for (auto block : options.teams > 1 ? T::Persistent(2, options) : T::Kernel(2, options)) {
      const auto b = T::alloc_shared({product.transpose_b ? n : k, product.transpose_b ? k : n}, dtype, "b");
      const GemmParts g{A, B, C, T::alloc_shared({m, k}, dtype, "a"), b, T::alloc_fragment({m, n}, T::f32, "c"), block};
      prepare(g);
      T::clear(g.c);
      for (auto step : T::Pipelined(depth / k, {.num_stages = stages})) {
        load_a(g, step * k);
        T::copy(product.transpose_b ? B(0, step * k) : B(step * k, 0), b);
        multiply ? multiply(g, step) : T::gemm(g.a, b, g.c, product);
      }
      store(g);
    }
  }
};

inline void check_gemm_advice(const std::string& words, const AdvisedGemm& before, const AdvisedGemm& after = {}) {
  check_advice(words, before, after);
}

}  // namespace tilejit::test
