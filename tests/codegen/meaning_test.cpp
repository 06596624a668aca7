// Printed operations must mean what `ir::evaluate` says, at the edges too. Only a GPU runs what is printed; on the CPU
// devices these tests keep themselves honest.
#include <cmath>
#include <cstring>
#include <tilejit/tilejit.hpp>

#include "base/math.hpp"
#include "codegen/kernel_builder.hpp"
#include "compiler/ir/scalar_ops.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;
using ir::Op;
using Values = std::vector<Bits>;

Array upload(const Device& device, const Values& values, DType dtype) {
  std::vector<std::byte> bytes(values.size() * size_of(dtype));
  for (std::size_t i = 0; i < values.size(); ++i) store_bits(&bytes[i * size_of(dtype)], dtype, values[i]);
  return device.upload(bytes, {values.size()}, dtype);
}

Values download(const Array& array) {
  const auto bytes = array.download<std::byte>();
  Values values;
  for (std::size_t at = 0; at < bytes.size(); at += size_of(array.dtype()))
    values.push_back(load_bits(&bytes[at], array.dtype()));
  return values;
}

/// The same bits, or both NaN; or within a relative `tolerance`.
bool agrees(Bits actual, Bits expected, DType dtype, double tolerance = 0) {
  const double a = to_double(actual, dtype), e = to_double(expected, dtype);
  return actual == expected || (std::isnan(a) && std::isnan(e)) || std::abs(a - e) < tolerance * std::abs(e);
}

/// Powers of two, the ties of every narrower format beside them, and their neighbours.
Values rounding_cases(DType dtype) {
  Values values;
  const auto add = [&](Bits bits) { values.push_back(load_bits(&bits, dtype)); };
  if (size_of(dtype) == 1) {
    for (Bits bits = 0; bits < 256; ++bits) add(bits);
    return values;
  }
  std::vector<double> centres = {0, 448, 464, 57344, 61440, 65504, 65520, INFINITY, NAN};
  for (const int exponent : {-149, -134, -127, -25, -24, -17, -16, -15, -10, -9, -7,  -1, 0,
                             7,    8,    15,   16,  25,  31,  32,  54,  63,  64, 127, 128}) {
    for (const int tie : {1, 3, 4, 8, 11, 24, 60}) centres.push_back(std::ldexp(1 + std::ldexp(1, -tie), exponent));
  }
  for (const double centre : centres) {
    for (const Bits bits : {from_double(centre, dtype), from_double(-centre, dtype)}) {
      for (const Bits neighbour : {bits - 1, bits, bits + 1}) add(neighbour);
    }
  }
  return values;
}

void cast_to_all(DType from) {
  const auto n = T::dynamic("n");
  const T::Tensor X("X", {n}, from);
  std::vector<T::Tensor> outputs;
  for (const DType to : all_dtypes()) outputs.emplace_back(name_of(to), T::Extents{n}, to);
  for (auto block : T::Kernel(T::ceildiv(n, 128))) {
    for (auto i : T::Parallel(128)) {
      for (const T::Tensor& Y : outputs) Y(block * 128 + i) = T::cast(Y.dtype(), X(block * 128 + i));
    }
  }
}

struct Operation {
  const char* name;
  Op op;
  std::function<T::Expr(const T::Operand&, const T::Operand&)> build;
  double tolerance = 0;
};

std::vector<Operation> operations_on(DType dtype) {
  const auto unary = [](T::Expr (*function)(const T::Operand&)) { return [=](auto& a, auto&) { return function(a); }; };
  std::vector<Operation> all = {{"+", Op::add, std::plus{}},
                                {"-", Op::subtract, std::minus{}},
                                {"*", Op::multiply, std::multiplies{}},
                                {"/", Op::divide, std::divides{}},
                                {"negate", Op::negate, unary(T::operator-)},
                                {"abs", Op::abs, unary(T::abs)},
                                {"min", Op::min, [](auto& a, auto& b) { return T::min(a, b); }},
                                {"max", Op::max, [](auto& a, auto& b) { return T::max(a, b); }},
                                {"!=", Op::not_equal, std::not_equal_to{}},
                                {"<=", Op::less_equal, std::less_equal{}}};
  if (is_float(dtype)) {
    const double close = dtype == T::f32 ? 1e-6 : 1e-15;
    all.insert(all.end(),
               {{"min_nan", Op::min_nan, [](auto& a, auto& b) { return T::min(a, b, {.propagate_nan = true}); }},
                {"max_nan", Op::max_nan, [](auto& a, auto& b) { return T::max(a, b, {.propagate_nan = true}); }},
                {"floor", Op::floor, unary(T::floor)},
                {"round", Op::round, unary(T::round)},
                {"sqrt", Op::sqrt, unary(T::sqrt)},
                {"exp", Op::exp, unary(T::exp), close},
                {"exp2", Op::exp2, unary(T::exp2), close},
                {"log", Op::log, unary(T::log), close},
                {"log2", Op::log2, unary(T::log2), close},
                {"rsqrt", Op::rsqrt, unary(T::rsqrt), close},
                {"tanh", Op::tanh, unary(T::tanh), close},
                {"erf", Op::erf, unary(T::erf), close},
                {"sin", Op::sin, unary(T::sin), close},
                {"cos", Op::cos, unary(T::cos), close},
                {"fast_exp", Op::fast_exp, unary(T::fast_exp), 1e-5},
                {"fast_tanh", Op::fast_tanh, unary(T::fast_tanh), 1e-3}});
  } else {
    all.insert(all.end(), {{"%", Op::remainder, std::modulus{}},
                           {"floordiv", Op::floor_div, [](auto& a, auto& b) { return T::floordiv(a, b); }},
                           {"floormod", Op::floor_mod, [](auto& a, auto& b) { return T::floormod(a, b); }},
                           {"<<", Op::shift_left, [](auto& a, auto& b) { return a << b; }},
                           {">>", Op::shift_right, [](auto& a, auto& b) { return a >> b; }},
                           {"^", Op::bit_xor, std::bit_xor{}},
                           {"~", Op::bit_not, unary(T::operator~)}});
  }
  return all;
}

void apply_all(int n, DType dtype) {
  const std::vector<Operation> operations = operations_on(dtype);
  const T::Tensor A("A", {n}, dtype), B("B", {n}, dtype), Y("Y", {count_of(operations), n}, dtype);
  for (auto block : T::Kernel(T::ceildiv(n, 128))) {
    for (auto lane : T::Parallel(128)) {
      const auto i = T::min(block * 128 + lane, n - 1);
      T::If(i == block * 128 + lane, [&] {
        for (int row = 0; row < count_of(operations); ++row) Y(row, i) = operations[row].build(A(i), B(i));
      });
    }
  }
}

void contend(DType dtype, bool through_shared) {
  const T::Tensor X("X", {64}, dtype), Y("Y", {3}, dtype);
  for ([[maybe_unused]] auto block : T::Kernel(1)) {
    const T::Buffer target = through_shared ? T::Buffer(T::alloc_shared({3}, dtype)) : T::Buffer(Y);
    if (through_shared) T::copy(Y, target);
    for (auto i : T::Parallel(64)) {
      T::atomic_add(target(0), X(i));
      T::atomic_min(target(1), X(i));
      T::atomic_max(target(2), X(i));
    }
    if (through_shared) T::copy(target, Y);
  }
}

}  // namespace

TEST_CASE("every conversion gives the bits that convert gives") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Jit jit("cast_to_all", cast_to_all);
  for (const DType from : all_dtypes()) {
    const Values inputs = rounding_cases(from);
    for (const Array& output : jit(from).apply(upload(device, inputs, from))) {
      const DType to = output.dtype();
      const Values actual = download(output);
      const auto [input, found] =
          std::ranges::mismatch(inputs, actual, [&](Bits x, Bits y) { return agrees(y, convert(x, from, to), to); });
      if (input != inputs.end())
        FAIL_CHECK(fmt::format("{}: {} {:#x} became {} {:#x}", device.name(), from, *input, to, *found));
      CHECK(actual.size() == inputs.size());
    }
  }
}

TEST_CASE("every operation gives what evaluate gives") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Jit jit("apply_all", apply_all);
  for (const DType dtype : {T::f32, T::f64, T::i32, T::u32, T::i64, T::u64}) {
    Values edges, a, b;
    for (const double edge :
         {0.0, -0.0, 1.0, -1.0, 2.5, -3.5, 9.0, -9.0, 31.0, 32.0, 63.0, 64.0, HUGE_VAL, -HUGE_VAL, std::nan("")}) {
      edges.push_back(from_double(edge, dtype));
    }
    for (const Bits first : edges) {
      for (const Bits second : edges) {
        if (is_integer(dtype) && second == 0) continue;  // Dividing by it gives an unspecified value.
        a.push_back(first);
        b.push_back(second);
      }
    }
    const Values actual =
        download(jit(count_of(a), dtype).apply(upload(device, a, dtype), upload(device, b, dtype))[0]);
    auto found = actual.begin();
    for (const Operation& operation : operations_on(dtype)) {
      const DType result = operation.op == Op::not_equal || operation.op == Op::less_equal ? T::boolean : dtype;
      std::string faults;
      for (std::size_t i = 0; i < a.size(); ++i, ++found) {
        const Bits expected = convert(ir::evaluate(operation.op, result, dtype, a[i], b[i]), result, dtype);
        if (!agrees(*found, expected, dtype, operation.tolerance))
          faults += fmt::format("({:#x}, {:#x}) gave {:#x}; ", a[i], b[i], *found);
      }
      INFO(fmt::format("{}: {} on {}: {}", device.name(), operation.name, dtype, faults));
      CHECK(faults.empty());
    }
  }
}

TEST_CASE("every atomic loses nothing under contention") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Jit jit("contend", contend);
  for (const DType dtype : {T::f16, T::bf16, T::f32, T::f64, T::i32, T::u32, T::i64, T::u64}) {
    const int lowest = is_float(dtype) || is_signed_integer(dtype) ? -2 : 0;
    std::vector<int> x(64);
    for (int i = 0; i < 64; ++i) x[i] = lowest + i % 4;
    for (const bool through_shared : {false, true}) {
      const Array y = device.upload(std::vector{7, 1, 0}, {3}, dtype);
      jit(dtype, through_shared)(device.upload(x, {64}, dtype), y);
      INFO(fmt::format("{}: {}, shared: {}", device.name(), dtype, through_shared));
      CHECK(y.download<int>() == std::vector{7 + 96 + 64 * lowest, lowest, lowest + 3});
    }
  }
}

}  // namespace tilejit::test
