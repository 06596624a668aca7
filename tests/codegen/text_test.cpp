#include <bit>
#include <limits>

#include "codegen/kernel_builder.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using ir::Expr;
using ir::Op;
using enum DType;

/// How `expr` is printed, its variables being the kernel's parameters.
std::string text_of(const Expr& expr) {
  KernelBuilder builder("sm_80");
  std::vector<ir::Var> declared;
  ir::for_each_node(expr, [&](const Expr& node) {
    if (!node->var || std::ranges::count(declared, node->var) != 0) return;
    builder.scalar(declared.emplace_back(node->var));
  });
  builder.add(thread::Let{ir::make_var("answer", expr->dtype), expr});
  const std::string source = builder.source();
  const std::string marker = " answer = ";
  const std::size_t start = source.find(marker) + marker.size();
  return source.substr(start, source.find(";\n", start) - start);
}

Expr variable(const char* name, DType dtype) { return ir::ref(ir::make_var(name, dtype)); }

}  // namespace

TEST_CASE("parentheses keep the order of float arithmetic") {
  const Expr a = variable("a", f32), b = variable("b", f32), c = variable("c", f32);
  CHECK(text_of(a + b + c) == "a + b + c");
  CHECK(text_of(a + (b + c)) == "a + (b + c)");
  CHECK(text_of((a - b) * c + a * b) == "::__fmul_rn(a - b, c) + ::__fmul_rn(a, b)");
  CHECK(text_of(ir::apply(Op::divide, {a, b - c})) == "a / (b - c)");
  CHECK(text_of(ir::apply(Op::negate, {ir::apply(Op::negate, {a})})) == "-(-a)");
  const Expr less = ir::less(a, b);
  CHECK(text_of(ir::select(less, a, b) - c) == "(a < b ? a : b) - c");
  CHECK(text_of(ir::both(ir::either(less, ir::less(b, c)), ir::negation(less))) == "(a < b || b < c) && !(a < b)");
}

TEST_CASE("integers use C++'s operators only where those are defined") {
  const Expr lane = ir::ref(ir::make_index("lane", 32)), x = variable("x", i32), u = variable("u", u32);
  CHECK(text_of(((lane / 4) ^ (lane % 8)) * 16 - 1) == "((lane / 4) ^ (lane % 8)) * 16 - 1");
  CHECK(text_of(x * 3 + lane) == "tj::add(tj::multiply(x, 3), lane)");
  CHECK(text_of(x + lane - x) == "tj::subtract(tj::add(x, lane), x)");
  CHECK(text_of(u * 3 + u) == "u * 3u + u");
  CHECK(text_of(x / 3) == "tj::floor_div(x, 3)");
  CHECK(text_of(ir::apply(Op::divide, {x, ir::integer(3)})) == "x / 3");
  CHECK(text_of(ir::apply(Op::divide, {x, lane})) == "tj::divide(x, lane)");
  CHECK(text_of(ir::apply(Op::shift_right, {x, lane})) == "x >> lane");
  CHECK(text_of(ir::apply(Op::shift_right, {x, lane + 1})) == "tj::shift_right(x, lane + 1)");
}

TEST_CASE("constants are exact") {
  CHECK(text_of(ir::integer(4096, f32)) == "f32(4096)");
  CHECK(text_of(ir::constant(f32, 0x3f800001)) == "::__uint_as_float(0x3f800001u /* 1.0000001 */)");
  CHECK(text_of(ir::constant(f32, 0x80000000)) == "::__uint_as_float(0x80000000u /* -0 */)");
  CHECK(text_of(ir::constant(f64, std::bit_cast<Bits>(1e-300))) ==
        "::__longlong_as_double(0x1a56e1fc2f8f359ull /* 1e-300 */)");
  CHECK(text_of(ir::constant(bf16, 0xff80)) == "bf16(0xff80 /* -inf */)");
  CHECK(text_of(ir::integer(std::numeric_limits<int>::min())) == "-2147483647 - 1");
  CHECK(text_of(ir::integer(-1, u64)) == "0xffffffffffffffffull");
  CHECK(text_of(ir::integer(-3, i8)) == "i8(-3)");
}

TEST_CASE("a conversion to a narrow float rounds once") {
  CHECK(text_of(ir::cast(f16, variable("x", f64))) == "tj::to_f16(tj::round_to_odd(x))");
  CHECK(text_of(ir::cast(bf16, variable("x", i32))) == "tj::to_bf16(tj::round_to_odd(x))");
  CHECK(text_of(ir::cast(bf16, variable("x", i16))) == "tj::to_bf16(f32(x))");
}

TEST_CASE("a kernel reads like the thread IR") {
  KernelBuilder builder("sm_80");
  const ir::Buffer input = builder.pointer("X", bf16, true), output = builder.pointer("int", bf16);
  const ir::Var i = ir::make_index("i", 4), other_i = ir::make_index("i", 2);
  const thread::Registers x = builder.declare("x", bf16, 8);
  const Expr offset = ir::ref(i) * 1024 + builder.thread_index() * 8;
  builder.add(thread::Comment{"copy\nX"});
  builder.add(thread::Check{ir::boolean(false), "never printed"});
  const thread::Block inner = {{thread::WriteVector{{output, offset}, x, 16, ir::is_zero(ir::ref(other_i))}}};
  builder.add(thread::For{i,
                          ir::integer(0),
                          ir::integer(4),
                          thread::Unroll::fully,
                          {{thread::ReadVector{x, {input, offset}, 16, ir::boolean(true)}},
                           {thread::For{other_i, ir::integer(0), ir::integer(2), thread::Unroll::never, inner}}}});
  builder.add(thread::Let{i, ir::integer(1)});
  CHECK_THAT(builder.source(), !contains("#include") && !contains("never printed") && !contains("cvt.") && contains(R"(
  u32 x[4] = {};  // packed bf16
  // copy_X
  #pragma unroll
  for (i32 i = 0; i < 4; ++i) {
    tj::ld_global_nc_v4_u32(x, X + thread * 8 + i * 1024);
    #pragma unroll 1
    for (i32 i_2 = 0; i_2 < 2; ++i_2) {
      tj::st_global_v4_u32(v_int + thread * 8 + i * 1024, x, i_2 == 0);
    }
  }
  const i32 i = 1;
}
)"));
}

TEST_CASE("a comparison names the unrolled steps in which it holds for every thread") {
  const ir::Var step = ir::make_index("j", 32);
  const auto in_loop = [&](const Expr& start, const auto& compare, thread::Unroll unroll = thread::Unroll::fully) {
    KernelBuilder builder("sm_80");
    if (start->var) builder.scalar(start->var);
    const thread::Let answer{ir::make_var("answer", boolean), compare(start + ir::ref(step) * 128)};
    builder.add(thread::For{step, ir::integer(0), ir::integer(32), unroll, {{answer}}});
    return builder.source();
  };
  const auto below = [](int end) { return [end](const Expr& at) { return ir::less(at, ir::integer(end)); }; };
  const auto from_31 = [](const Expr& at) { return ir::less_equal(ir::integer(31), at); };
  const auto within = [&](const Expr& at) { return ir::both(from_31(at), below(4095)(at)); };
  const Expr lane = ir::ref(ir::make_index("t", 128));
  CHECK_THAT(in_loop(lane, below(4095)), contains("= j * 128 <= 3967 || t + j * 128 < 4095;"));
  CHECK_THAT(in_loop(lane, below(128)), contains("= j * 128 <= 0 || t + j * 128 < 128;"));
  CHECK_THAT(in_loop(lane, from_31), contains("= -(j * 128) <= -31 || 31 <= t + j * 128;"));
  CHECK_THAT(in_loop(lane, within), contains("j * 128) && (j * 128 <= 3967 ||"));
  CHECK_THAT(in_loop(lane, below(127)), !contains("||"));
  CHECK_THAT(in_loop(lane, below(4095), thread::Unroll::never), !contains("||"));
  CHECK_THAT(in_loop(variable("any", i32), below(4095)), !contains("||"));
}

TEST_CASE("a variable outside its scope is an internal error") {
  KernelBuilder builder("sm_80");
  const ir::Var inner = ir::make_var("inner");
  builder.add(thread::If{builder.unknown(boolean), {{thread::Let{inner, ir::integer(1)}}}});
  builder.keep(ir::ref(inner));
  CHECK_THROWS_WITH(builder.source(), contains("outside its scope"));
}

}  // namespace tilejit::test
