#include "compiler/ir/signature.hpp"

#include <tilejit/lang.hpp>

#include "compiler/lang/trace.hpp"
#include "support/test.hpp"

namespace T = tilejit::lang;

namespace tilejit::ir {

TEST_CASE("a signature lists the arguments and what is done to them") {
  const Signature signature = signature_of(T::trace("f", [] {
    const auto columns = T::dynamic("N"), rows = T::dynamic("M");
    const T::Tensor in("in", {rows, columns}, T::f16, {.alignment = 32, .contiguous = true});
    const T::Scalar count("count", T::i64);
    const T::Tensor out("out", {rows + count}, T::f32), total("total", {1}, T::f32), unused("unused", {1}, T::u8);
    const auto scratch = T::alloc_global({2 * columns}, T::i32);
    for (auto block : T::Kernel(1)) scratch(0) = in(0, 0);
    for (auto block : T::Kernel(1)) out(0) = T::atomic_add(total(0), scratch(0));
  }));
  CHECK(signature.name == "f");
  CHECK(signature.dynamics == std::vector<std::string>{"M", "N"});
  std::string uses;
  for (const ParameterSpec& spec : signature.parameters) {
    uses += fmt::format("{}:{}{}{}{} ", spec.name, spec.dtype, spec.is_scalar ? ",scalar" : "",
                        spec.read ? ",read" : "", spec.written ? ",written" : "");
  }
  REQUIRE(uses == "in:f16,read count:i64,scalar out:f32,written total:f32,read,written unused:u8 ");
  CHECK(signature.parameters[0].alignment == 32);
  CHECK(signature.parameters[0].contiguous);

  const std::vector<std::int64_t> values{5, 7, 0, 100, 0, 0, 0};
  CHECK(evaluate(signature.parameters[0].shape.at(1), values) == 7);
  CHECK(evaluate(signature.parameters[2].shape.at(0), values) == 105);
  CHECK(evaluate(signature.workspaces.at(0).shape.at(0), values) == 14);
}

TEST_CASE("a formula gives what the kernel would compute") {
  using Extent = std::function<T::Expr(const T::Expr&)>;
  const std::vector<Extent> extents{
      [](auto& n) { return T::ceildiv(n, 4) + T::ceildiv(n, -4) * 100; },
      [](auto& n) { return n / 4 + n % 4 * 100 + T::floordiv(n, 3) * T::floormod(n, 3); },
      [](auto& n) { return T::clamp(-n, -5, 5) + T::abs(n); },
      [](auto& n) { return ((~n & 0xff0) | (n ^ 5) >> 2) + (1 << (n & 7)); },
      [](auto& n) { return T::select(n != 0 && 90 / n >= 10, 1, 2) + (n <= 9 || n == 300) * 4 + !n * 8; },
      [](auto& n) { return T::cast(T::i8, n) + T::cast(T::u16, n); },
      [](auto& n) { return (T::cast(T::u32, n) - 1) >> 8; },
      [](auto& n) { return T::cast(T::i32, T::cast(T::i64, n) << 30); },
  };
  for (const Extent& extent : extents) {
    const Program program = T::trace("f", [&] {
      for (auto block : T::Kernel(extent(T::Scalar("n", T::i32)))) T::print("");
    });
    const Expr grid = program.kernels[0].grid[0];
    for (const std::int64_t n : {-300, -9, -1, 0, 1, 8, 9, 10, 200, 300}) {
      CAPTURE(n, &extent - extents.data());
      const Expr folded = substitute(grid, program.parameters[0].scalar, integer(n));
      CHECK(evaluate(to_formula(grid, program).value(), std::vector{n}) == as_integer(folded).value());
    }
  }
}

TEST_CASE("only launch-time integers make a formula") {
  const Var ratio = make_var("ratio", DType::f32), huge = make_var("huge", DType::u64), count = make_var("count");
  const Program program{.parameters = {{.scalar = ratio}, {.scalar = huge}, {.scalar = count}}};
  CHECK(to_formula(ref(count), program));
  CHECK(!to_formula(cast(DType::i32, ref(ratio)), program));
  CHECK(!to_formula(cast(DType::i32, ref(huge)), program));
  CHECK(!to_formula(ref(make_var("count")), program));
  CHECK(!to_formula(load(make_buffer("x", DType::i32, Space::global, {1}), {integer(0)}), program));
}

}  // namespace tilejit::ir
