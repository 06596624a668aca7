#include "runtime/artifact/binding.hpp"

#include "runtime/artifact/classify.hpp"
#include "support/formulas.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;
using Arguments = std::vector<Argument>;

constexpr int sms = 7;
alignas(256) std::array<std::byte, 8192> memory;

/// Binding never touches the elements, so a view may reach past `memory`.
TensorView view(const Dims& shape, const Dims& strides, std::size_t byte = 0, DType dtype = f16) {
  return {&memory[byte], dtype, shape, strides, Device::open("interpreter")};
}

ParameterSpec tensor(std::string name, std::vector<Formula> shape, bool written = false) {
  return {.name = std::move(name), .dtype = f16, .shape = std::move(shape), .read = !written, .written = written};
}

ParameterSpec scalar(std::string name, DType dtype) {
  return {.name = std::move(name), .dtype = dtype, .is_scalar = true};
}

/// X[M, 64] is read and Y[M, 64] is written.
Signature rows() {
  const std::vector shape{launch_value(0), constant(64)};
  return {"rows", {"M"}, {tensor("X", shape), tensor("Y", shape, true)}};
}

Variant variant_of(const Signature& signature, const Arguments& arguments) {
  const Binding binding(signature, arguments, sms);
  return {binding.variant().begin(), binding.variant().end()};
}

ViewClass class_of(const TensorView& matrix) {
  return variant_of({"any", {"M", "N"}, {tensor("X", {launch_value(0), launch_value(1)})}}, {matrix})[0];
}

TEST_CASE("alignment is that of the base and the outer strides") {
  CHECK(class_of(view({4, 64}, {64, 1})) == ViewClass{});
  CHECK(class_of(view({4, 37}, {40, 1})) == ViewClass{});
  CHECK(class_of(view({4, 36}, {36, 1})).alignment == 8);
  CHECK(class_of(view({4, 64}, {67, 1})).alignment == 2);
  CHECK(class_of(view({4, 64}, {64, 1}, 4)).alignment == 4);
  CHECK(class_of(view({4, 64}, {1, 4})).alignment == 0);
}

TEST_CASE("wide and unmappable views are told apart") {
  CHECK_FALSE(class_of(view({2, 16}, {INT32_MAX - 15, 1})).wide);
  CHECK(class_of(view({2, 17}, {INT32_MAX - 15, 1})).wide);
  CHECK(class_of(view({3, 16}, {-(1 << 30) - 8, 1})).wide);
  CHECK(class_of(view({4, 64}, {0, 1})) == ViewClass{.mappable = false});
  CHECK(class_of(view({4, 64}, {-64, 1})) == ViewClass{.mappable = false});
  CHECK(class_of(view({2, 64}, {std::int64_t{1} << 39, 1})) == ViewClass{.wide = true, .mappable = false});
  CHECK(class_of({nullptr, f16, {0, 3}, Device::open("interpreter")}) == ViewClass{.mappable = false});
}

TEST_CASE("the stride of an extent of 1 never spoils a class") {
  const std::int64_t stride = GENERATE(as<std::int64_t>(), 0, 1, 67, -3, INT64_MAX, INT64_MIN);
  CHECK(class_of(view({1, 61}, {stride, 1})) == ViewClass{});
  CHECK(class_of(view({4, 1}, {8, stride})) == ViewClass{});
  const Binding binding(rows(), Arguments{view({1, 64}, {stride, 1}), view({1, 64}, {64, 1})}, sms);
  CHECK(binding.call().arguments[0].strides[0] == 64);
  CHECK(binding.variant()[1].same_as == 0);
}

TEST_CASE("views are the same only if one of them is written") {
  const TensorView a = view({4, 64}, {64, 1}), b = view({4, 64}, {64, 1}, 512);
  Signature signature = rows();
  signature.parameters.insert(signature.parameters.begin(), signature.parameters[0]);
  const auto same_as = [&](const Arguments& arguments) {
    const Variant variant = variant_of(signature, arguments);
    return std::vector<int>{variant[0].same_as, variant[1].same_as, variant[2].same_as};
  };
  CHECK(same_as({a, a, b}) == std::vector{-1, -1, -1});
  CHECK(same_as({a, b, b}) == std::vector{-1, -1, 1});
  CHECK(same_as({a, a, a}) == std::vector{-1, 0, 0});
}

TEST_CASE("a written tensor shares memory only with the very same view") {
  const TensorView x = view({4, 64}, {128, 1});
  const char* const refusal =
      "rows: argument Y is written and overlaps X; pass the very same view, or separate memory.";
  CHECK_THROWS_WITH(variant_of(rows(), {x, view({4, 64}, {64, 1})}), refusal);
  CHECK_THROWS_WITH(variant_of(rows(), {x, view({4, 64}, {128, 1}, 126)}), refusal);
  CHECK_THROWS_WITH(variant_of(rows(), {x, view({4, 64}, {-64, 1}, 1024)}), refusal);
  CHECK(variant_of(rows(), {x, view({4, 64}, {128, 1}, 128)}) == default_variant(rows()));
}

TEST_CASE("an exclusive tensor isn't worked on in place") {
  Signature signature = rows();
  signature.parameters.at(GENERATE(0, 1)).exclusive = true;
  const TensorView x = view({4, 64}, {64, 1}), none = view({0, 64}, {64, 1});
  CHECK_THROWS_WITH(variant_of(signature, {x, x}), "rows: argument Y is written and overlaps X; pass separate memory.");
  CHECK(variant_of(signature, {none, none})[1].same_as == -1);
  signature.parameters[1].written = false;
  CHECK(variant_of(signature, {x, x}) == default_variant(signature));
}

TEST_CASE("a wrong argument is named") {
  const TensorView good = view({4, 64}, {64, 1});
  const Device host = good.device();
  const auto [bad, text] = GENERATE_COPY(table<Argument, std::string>({
      {1.5, "is a number, but must be a tensor"},
      {view({4, 64}, {64, 1}, 0, f32), "is f32, but must be f16"},
      {view({256}, {1}), "has shape [256], but must have rank 2"},
      {view({4, 32}, {64, 1}), "has shape [4, 32], but must have [4, 64]"},
      {view({5, 64}, {64, 1}), "has shape [5, 64], but must have [4, 64], since the arguments give M = 4"},
      {view({4, 64}, {0, 1}), "is written, but its strides [0, 1] make elements overlap"},
      {view({4, 64}, {56, 1}), "is written, but its strides [56, 1] make elements overlap"},
      {view({4, 64}, {126, 2}), "is written, but its strides [126, 2] make elements overlap"},
      {view({4, 64}, {64, 1}, 1), "has an address that is no multiple"},
      {TensorView(nullptr, f16, {4, 64}, host), "is a null pointer"},
      {TensorView(std::as_const(memory).data(), f16, {4, 64}, host), "is written, but was made from a const pointer"},
  }));
  CHECK_THROWS_WITH(variant_of(rows(), {good, bad}), contains("rows: argument Y " + text));
  CHECK_THROWS_WITH(variant_of(rows(), {good}), "rows takes 2 arguments (X, Y) but was given 1.");
}

TEST_CASE("a view must keep what its tensor declares") {
  Signature signature{"k", {}, {tensor("X", {constant(4), constant(60)})}};
  signature.parameters[0].alignment = 32;
  signature.parameters[0].contiguous = true;
  CHECK(variant_of(signature, {view({4, 60}, {64, 1})}) == default_variant(signature));
  CHECK_THROWS_WITH(variant_of(signature, {view({4, 60}, {72, 1})}), contains("aligned to 32 bytes"));
  CHECK_THROWS_WITH(variant_of(signature, {view({4, 60}, {64, 1}, 16)}), contains("aligned to 32 bytes"));
  CHECK_THROWS_WITH(variant_of(signature, {view({4, 60}, {128, 2})}), contains("its last stride is 2"));
}

TEST_CASE("a scalar is converted if its type can hold it") {
  const auto bits = [](DType dtype, Number number) {
    return Binding({"k", {}, {scalar("s", dtype)}}, Arguments{number}, sms).call().arguments[0].scalar;
  };
  CHECK(bits(f32, 0.5) == 0x3f000000);
  CHECK(bits(f16, 2) == 0x4000);
  CHECK(bits(i8, -128) == static_cast<Bits>(-128));
  CHECK(bits(i32, 7.0) == 7);
  CHECK(bits(u64, UINT64_MAX) == UINT64_MAX);
  CHECK(bits(boolean, 1) == 1);
  CHECK_THROWS_WITH(bits(i8, 128), "k: argument s is 128, which i8 can't hold.");
  CHECK_THROWS_WITH(bits(u64, -1), contains("is -1, which u64"));
  CHECK_THROWS_WITH(bits(i64, UINT64_MAX), contains("which i64"));
  CHECK_THROWS_WITH(bits(i64, 0x1p63), contains("which i64"));
  CHECK_THROWS_WITH(bits(i32, 0.5F), contains("is 0.5, which i32"));
  CHECK_THROWS_WITH(bits(boolean, 2), contains("which boolean"));

  constexpr double infinity = std::numeric_limits<double>::infinity();
  CHECK(bits(f16, 65519) == 0x7bff);
  CHECK(bits(f16, -infinity) == 0xfc00);
  CHECK(bits(e4m3, 464) == 0x7e);
  CHECK(bits(f32, 1e-60) == 0);
  CHECK(bits(f16, std::numeric_limits<double>::quiet_NaN()) == 0x7fff);
  CHECK_THROWS_WITH(bits(f16, 70000), "k: argument s is 70000, which f16 can't hold.");
  CHECK_THROWS_WITH(bits(f16, -65520.F), contains("which f16"));
  CHECK_THROWS_WITH(bits(bf16, std::numeric_limits<float>::max()), contains("which bf16"));
  CHECK_THROWS_WITH(bits(f32, 1e40), contains("which f32"));
  for (const double beyond : {465.0, -1e9, infinity}) CHECK_THROWS_WITH(bits(e4m3, beyond), contains("which e4m3"));
  CHECK_NOTHROW(bits(e5m2, -INFINITY));
  CHECK_THROWS_WITH(bits(e5m2, 61440), contains("which e5m2"));
}

TEST_CASE("extents may depend on later arguments and on scalars") {
  const Formula sum = formula(Formula::Code::add, launch_value(0), launch_value(3));
  const Signature signature{"k", {"N"}, {tensor("Y", {sum}, true), tensor("X", {launch_value(0)}), scalar("pad", i32)}};
  const Binding binding(signature, Arguments{view({12}, {1}), view({9}, {1}, 32), 3}, sms);
  CHECK(std::vector(binding.call().values.begin(), binding.call().values.end()) ==
        std::vector<std::int64_t>{9, 0, 0, 3, sms});
  CHECK(output_shapes(signature, Arguments{view({9}, {1}), 4}, sms) == std::vector{Dims(13)});
  CHECK_THROWS_WITH(output_shapes(signature, Arguments{view({9}, {1}), -10}, sms), contains("k: can't allocate Y"));
  CHECK_THROWS_WITH(output_shapes(signature, Arguments{4}, sms), contains("apply takes 2 arguments (X, pad)"));
  CHECK_THROWS_WITH(output_shapes({"k", {"N"}, {tensor("Y", {launch_value(0)}, true)}}, {}, sms), contains("extent N"));
}

TEST_CASE("workspaces are laid out and classified like tensors") {
  Signature signature = rows();
  signature.workspaces = {tensor("odd", {launch_value(0), constant(3)}),
                          tensor("even", {constant(8), launch_value(0)})};
  Binding binding(signature, Arguments{view({24, 64}, {64, 1}), view({24, 64}, {64, 1}, 4096)}, sms);
  CHECK(binding.workspace_bytes() == 256 + 512);
  binding.place_workspaces(&memory[3072]);
  CHECK(binding.call().arguments[2].data == &memory[3072]);
  CHECK(binding.call().arguments[3].data == &memory[3072 + 256]);
  CHECK(binding.variant()[2].alignment == 2);
  CHECK(std::ranges::equal(binding.variant(), default_variant(signature)));
}

TEST_CASE("a malformed view is refused when it is made") {
  CHECK_THROWS_WITH(view({4, 64}, {1}), contains("give one for each dimension"));
  CHECK_THROWS_WITH(view({-1}, {1}), contains("outside 0 to 2147483647"));
  CHECK_THROWS_WITH(view({std::int64_t{1} << 31}, {1}), contains("outside 0 to 2147483647"));
  CHECK_THROWS_WITH(view({INT32_MAX, INT32_MAX, INT32_MAX}, {0, 0, 0}), contains("more elements than any memory"));
  CHECK_THROWS_WITH(view({3}, {INT64_MAX}), contains("spans more than any memory"));
  CHECK_THROWS_WITH(Dims(std::vector(9, 1)), contains("at most 8 dimensions"));
}

}  // namespace
}  // namespace tilejit::test
