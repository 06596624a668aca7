#include <optional>

#include "compiler/ir/walk.hpp"
#include "compiler/lang/trace.hpp"
#include "lang/tracing.hpp"

namespace tilejit::test {

TEST_CASE("a load stays inline unless its buffer is written before the use") {
  CHECK(statements_of([] {
          const T::Tile a = T::alloc_shared({4}, T::i32, "a"), b = T::alloc_shared({4}, T::i32, "b");
          const auto first = a(0);
          b(0) = 1;
          a(0) = first + a(1);
          a(1) = first;
        }) == R"(
let old_a = a[0]
b[0] = 1
a[0] = (old_a + a[1])
a[1] = old_a
)");
  CHECK(statements_of([] {
          const T::Tile a = T::alloc_shared({4}, T::i32, "a"), b = T::alloc_shared({4}, T::i32, "b");
          const auto first = a(0);
          const auto unused = a(1);
          b(0) = first;
          a(0) += first;
        }) == R"(
b[0] = a[0]
a[0] = (a[0] + a[0])
)");
}

TEST_CASE("all globals count as one buffer") {
  CHECK(statements_of([] {
          const T::Tensor a("a", {4}, T::i32), b("b", {4}, T::i32);
          const auto first = a(0);
          b(0) = 1;
          b(1) = first;
        }) == R"(
let old_a = a[0]
b[0] = 1
b[1] = old_a
)");
}

TEST_CASE("a write counts over a loop's back edge") {
  CHECK(statements_of([] {
          const T::Tile a = T::alloc_shared({4}, T::i32, "a");
          const auto outside = a(0);
          for (auto k : T::Serial(4)) {
            const auto inside = a(1);
            for (auto n : T::Serial(2)) T::print("", outside, inside);
            a(k) = 0;
          }
        }) == R"(
let old_a = a[0]
for k in 0 .. 4 {
  for k#2 in 0 .. 2 {
    print "", old_a, a[1]
  }
  a[k] = 0
}
)");
}

TEST_CASE("an operation that many threads run doesn't see its own writes") {
  CHECK(statements_of([] {
          const T::Tensor source("source", {8}, T::i32);
          const T::Tile a = T::alloc_shared({4}, T::i32, "a");
          T::fill(a, a(3));
          T::copy(source(a(0)), a);
        }) == R"(
let old_a = a[3]
parallel i in 4 "fill" {
  a[i] = old_a
}
let old_a#2 = a[0]
copy source[old_a#2 +: 4] -> a[0 +: 4]
)");
}

TEST_CASE("an index keeps its value when only its own buffer changes") {
  CHECK(statements_of([] {
          const T::Tile a = T::alloc_shared({4}, T::i32, "a");
          auto at = T::alloc_var(T::i32, 0, "at");
          const auto value = a(at);
          at += 1;
          T::print("", value);
        }) == R"(
at[] = 0
let old_at = at[]
at[] = (at[] + 1)
print "", a[old_at]
)");
}

TEST_CASE("a snapshot that leaves its condition stays inside the tile") {
  CHECK(statements_of([] {
          const T::Tile a = T::alloc_shared({4}, T::i32, "a");
          for (auto k : T::Serial(4)) {
            const auto next = a(k + 1);
            a(k) = 0;
            T::print("", T::select(k < 3, next, 0));
          }
        }) == R"(
for k in 0 .. 4 {
  let old_a = select(((k + 1) < 4), a[(k + 1)], 0)
  a[k] = 0
  print "", select((k < 3), old_a, 0)
}
)");
}

TEST_CASE("the order in which C++ evaluates operands doesn't show") {
  const auto swap_sum = [](bool left_first) {
    return statements_of([=] {
      const T::Tile a = T::alloc_shared({4}, T::i32);
      std::optional<T::Expr> left, right;
      if (left_first) left.emplace(a(0));
      right.emplace(a(1));
      if (!left_first) left.emplace(a(0));
      a(0) = 0;
      a(1) = *left - *right;
    });
  };
  CHECK(swap_sum(true) == swap_sum(false));
}

TEST_CASE("an atomic runs once where it is written") {
  CHECK(statements_of([] {
          const T::Tensor a("a", {4}, T::i32);
          const auto ticket = T::atomic_add(a(0), 1);
          T::atomic_max(a(1), ticket + ticket);
        }) == R"(
let previous = atomic_add a[0], 1
atomic_max a[1], (previous + previous)
)");
}

TEST_CASE("shared subexpressions don't multiply") {
  constexpr int doublings = 20'000;
  const ir::Program program = T::trace("test", in_kernel([] {
                                         const T::Tensor a("a", {1}, T::f32);
                                         std::optional<T::Expr> value(a(0));
                                         for (int n = 0; n < doublings; ++n) value.emplace(*value * *value);
                                         a(0) = *value;
                                       }));
  int nodes = 0;
  int products = 0;
  ir::for_each_stmt(program.kernels.front().body, [&](const ir::Stmt& stmt) {
    ir::for_each_expr(stmt, [&](const ir::Expr& expr) {
      ir::for_each_node(expr, [&](const ir::Expr& node) {
        ++nodes;
        products += node->op == ir::Op::multiply ? 1 : 0;
      });
    });
  });
  CHECK(products >= doublings);
  CHECK(nodes < 100 * doublings);
}

}  // namespace tilejit::test
