// Which running sums cross lanes only once, after their loop.
#include "lowered.hpp"

namespace tilejit::test {
namespace {

struct RunningSum {
  std::function<T::Expr(const T::Expr& x, const T::Expr& top)> term;
  std::function<T::Expr(const T::Expr& old_top, const T::Expr& top)> factor;
  float start = 0;
};

bool is_split(const RunningSum& sum) {
  const Lowered lowered(
      [&] {
        const T::Tensor X("X", {4, 1024}, T::f32), Y("Y", {4}, T::f32);
        for ([[maybe_unused]] auto block : T::Kernel(1)) {
          const auto x = T::alloc_fragment({4, 128}, T::f32);
          const auto top = T::alloc_fragment({4}, T::f32), old = T::alloc_fragment({4}, T::f32);
          const auto total = T::alloc_fragment({4}, T::f32);
          T::fill(total, sum.start);
          T::fill(top, -T::infinity(T::f32));
          for (auto k : T::Serial(8)) {
            T::copy(X(0, k * 128), x);
            T::copy(top, old);
            T::reduce_max(x, top, {.clear = false});
            if (sum.factor) {
              for (auto i : T::Parallel(4)) total(i) *= sum.factor(old(i), top(i));
            }
            for (auto [i, j] : T::Parallel(4, 128)) x(i, j) = sum.term(x(i, j), top(i));
            T::reduce_sum(x, total, {.clear = false});
          }
          T::copy(total, Y);
        }
      },
      "sm_90a");
  return std::ranges::any_of(lowered.all<thread::Comment>(),
                             [](const thread::Comment& comment) { return comment.text.starts_with("join the lanes"); });
}

T::Expr softmax_weight(const T::Expr& x, const T::Expr& top) { return T::exp(x - top); }
T::Expr signed_term(const T::Expr& x, const T::Expr& /*top*/) { return x; }

}  // namespace

TEST_CASE("online softmax keeps its sum in parts however it is spelled") {
  CHECK(is_split({softmax_weight, softmax_weight}));
  CHECK(is_split({softmax_weight, [](auto& old, auto& top) { return T::exp2((old - top) * 0.18F); }}));
  CHECK(is_split({softmax_weight, [](auto& old, auto& top) { return T::exp2(old * 0.18F - 0.18F * top); }}));
  CHECK(is_split({softmax_weight, [](auto& old, auto& top) {
                    return T::fast_exp(old - T::select(top == -T::infinity(T::f32), 0, top));
                  }}));
  CHECK(is_split({[](auto& x, auto&) { return x * x; }, [](auto& old, auto&) { return T::clamp(old, 0, 1); }}));
  CHECK(is_split({signed_term, nullptr, -1}));
}

TEST_CASE("a sum whose parts could cancel or meet an infinite factor stays whole") {
  CHECK(!is_split({signed_term, softmax_weight}));
  CHECK(!is_split({softmax_weight, softmax_weight, -1}));
  CHECK(!is_split({softmax_weight, [](auto& old, auto& top) { return T::exp(top - old); }}));
  CHECK(!is_split({softmax_weight, [](auto& old, auto& top) { return T::exp((old - top) * -1); }}));
  CHECK(!is_split({softmax_weight, [](auto& old, auto&) { return T::min(old, 1); }}));
}

}  // namespace tilejit::test
