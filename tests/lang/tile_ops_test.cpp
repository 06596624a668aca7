// What tile operations record, and what they refuse.
#include <set>

#include "compiler/lang/trace.hpp"
#include "lang/tracing.hpp"

namespace tilejit::test {
namespace {

T::Tile tile(std::string_view name, const std::vector<int>& shape, DType dtype = T::f32) {
  return T::alloc_shared(shape, dtype, name);
}

}  // namespace

TEST_CASE("a copy's two sides get one shape") {
  CHECK(statements_of([] {
          const T::Tensor x("x", {2, 30, 8}, T::f16), v("v", {64}, T::f16);
          const T::Tile a = tile("a", {4, 8}), row = tile("row", {1, 8});
          T::copy(x(1, 12, 0), a, {.pad = -1, .tma = false});
          T::copy(a, x(0, T::slice(3, 4, {.valid = 2}), T::all));
          T::copy(x(0, 5, T::all), row);
          T::copy(row, v(16));
        }) == R"(
copy x[1, 12 +: 4, 0 +: 8] -> a[0 +: 4, 0 +: 8] pad -1:f32 no_tma
copy a[0 +: 4, 0 +: 8] -> x[0, 3 +: 4 valid 2, 0 +: 8]
copy x[0, 5, 0 +: 8] -> row[0, 0 +: 8]
copy row[0, 0 +: 8] -> v[16 +: 8]
)");
}

TEST_CASE("fills and tile atomics and tile prints become loops") {
  CHECK(statements_of([] {
          const T::Tensor x("x", {30}, T::f32);
          const T::Tile a = tile("a", {4}, T::f16);
          T::clear(x(T::slice(8, 4, {.valid = 3})));
          T::atomic_add(x(2), a);
          T::print("a", a);
        }) == R"(
parallel i in 4 "clear" {
  if (i < 3) {
    x[(8 + i)] = 0:f32
  }
}
parallel i#2 in 4 "atomic_add" {
  atomic_add x[(2 + i#2)], f32(a[i#2])
}
for k in 0 .. 4 {
  print "a", k, a[k]
}
)");
}

TEST_CASE("products and reductions keep their options") {
  CHECK(statements_of([] {
          const T::Tile a = tile("a", {1, 8, 4}), b = tile("b", {2, 8}), c = tile("c", {4, 2}), d = tile("d", {4});
          T::gemm(a, b, c, {.transpose_a = true, .transpose_b = true, .clear_accum = d(0) > 0, .tf32 = true});
          T::reduce_absmax(c, d, {.clear = false, .propagate_nan = true});
          T::reduce_sum(d, c(1, 1));
          T::cumsum(c, c, {.dim = -2, .reverse = true});
        }) == R"(
gemm a[0, 0 +: 8, 0 +: 4]^T @ b[0 +: 2, 0 +: 8]^T -> c[0 +: 4, 0 +: 2] clear (0:f32 < d[0]) tf32
reduce_max_nan c[0 +: 4, 0 +: 2] -> d[0 +: 4] dim 1 absolute merge
reduce_add d[0 +: 4] -> c[1, 1 +: 1] dim 0
scan c[0 +: 4, 0 +: 2] -> c[0 +: 4, 0 +: 2] dim 0 reverse
)");
}

TEST_CASE("copy refuses what has no one shape") {
  CHECK(kernel_error_of([] {
          T::copy(tile("a", {4, 8}), tile("b", {8, 8})(T::all, T::slice(0, 4)));
        }) == "copy: a is 4x8 but the region of b is 8x4; apart from extents of 1, the shapes must match.");
  CHECK(kernel_error_of([] { T::copy(tile("a", {4})(0), tile("b", {4})(0)); }) ==
        "copy: both sides are elements, so neither gives a shape. Use slice() or all on one of them.");
  CHECK(kernel_error_of([] {
          T::copy(tile("a", {4, 8}), tile("b", {32})(0));
        }) == "copy: a is 4x8, which has more dimensions than b (32 f32, HERE). Index the extra ones.");
  CHECK(kernel_error_of([] { T::copy(T::Tensor("x", {T::dynamic("M")}, T::f32), tile("a", {4})); }) ==
        "a region's extents must be positive and known while tracing, but dimension 0 of x (M f32, HERE) is M. Take a "
        "slice(start, size) of it.");
  CHECK(kernel_error_of([] { T::fill(tile("a", {4})(0), 1); }) ==
        "fill: an element of a (4 f32, HERE) stands where a region is needed. Give its extents with slice() or all.");
  CHECK(kernel_error_of([] {
          tile("a", {4, 8})(T::all);
        }) == "a (4x8 f32, HERE) takes one subscript for each of its 2 dimensions, but has 1 here.");
  CHECK(kernel_error_of([] { T::slice(0, T::Scalar("n", T::i32)); }) ==
        "a slice's size must be known while tracing, but it is n. Use a C++ integer.");
}

TEST_CASE("gemm refuses operands that don't go together") {
  const auto error = [](const std::vector<int>& b, const std::vector<int>& c, DType c_type = T::f32) {
    return kernel_error_of([&] {
      T::gemm(tile("q", {16, 8}), tile("k", b), tile("s", c, c_type), {.transpose_b = true});
    });
  };
  CHECK(error({32, 8}, {16, 32}) == "no error");
  CHECK(error({32, 4}, {16, 32}) ==
        "gemm: q is 16x8 but k is 32x4 (4x32 transposed); the inner extents (8 and 4) must match.");
  CHECK(error({32, 8}, {32, 16}) == "gemm: the product of q and k is 16x32 but s is 32x16; they must match.");
  CHECK(error({8}, {16, 1}) == "gemm: k is 8, but it must have two dimensions.");
  CHECK(error({32, 8}, {16, 32}, T::i32) ==
        "gemm: q is f32, k is f32 and s is i32; they must be all floats or all integers, but for one operand of up to "
        "8 bits. Convert with copy.");
  CHECK(kernel_error_of([] {
          const T::Tile a = tile("a", {8, 8});
          T::gemm(a, tile("b", {8, 8}), a);
        }) == "gemm: a (8x8 f32, HERE) is both an operand and the result. Give the result a tile of its own.");
  CHECK(kernel_error_of([] {
          T::gemm(T::Tensor("x", {8, 8}, T::f32), tile("b", {8, 8}), tile("c", {8, 8}));
        }) == "gemm: x (8x8 f32, HERE) is in global memory. Go through a shared tile or a fragment, with copy.");
}

TEST_CASE("reductions and running sums refuse the wrong target") {
  CHECK(kernel_error_of([] {
          T::reduce_sum(tile("a", {4, 8}), tile("b", {8}));
        }) == "reduce_sum: a is 4x8, so reducing dimension 1 gives 4 or 4x1, but b is 8.");
  CHECK(kernel_error_of([] {
          T::reduce_max(tile("a", {4, 8}), tile("b", {4}), {.dim = 2});
        }) == "reduce_max: dim is 2 but a is 4x8; it must be from -2 to 1.");
  CHECK(kernel_error_of([] { T::reduce_min(tile("a", {8})(T::slice(0, 8, {.valid = 3})), tile("b", {1})); }) ==
        "reduce_min: a slice of a (8 f32, HERE) can't have a valid count here. Copy it to a padded tile first.");
  CHECK(kernel_error_of([] {
          const T::Tile a = tile("a", {8});
          T::reduce_sum(a, a(0));
        }) == "reduce_sum: a (8 f32, HERE) is both the source and the target. Give the target a tile of its own.");
  CHECK(kernel_error_of([] {
          T::cumsum(tile("a", {4, 8}), tile("b", {8, 4}));
        }) == "cumsum: a is 4x8 but b is 8x4; the shapes must match.");
  CHECK(kernel_error_of([] {
          const T::Tile a = tile("a", {8});
          T::cumsum(a(T::slice(0, 4)), a(T::slice(1, 4)));
        }) == "cumsum: these are two different regions of a (8 f32, HERE). Work in place, or use a second tile.");
}

TEST_CASE("atomics refuse what the hardware lacks") {
  CHECK(kernel_error_of([] { T::atomic_add(T::alloc_fragment({4}, T::f32)(0), 1); }) ==
        "atomic_add: fragment0 (4 f32, HERE) is a fragment. Atomics work on tensors and shared tiles.");
  CHECK(kernel_error_of([] { T::atomic_max(tile("a", {4}, T::i16), tile("b", {4})); }) ==
        "atomic_max: a (4 i16, HERE) has no atomics. Use f16, bf16 or a type of 32 or 64 bits.");
  CHECK(kernel_error_of([] {
          const T::Tile a = tile("a", {8});
          T::atomic_add(a, a);
        }) ==
        "atomic_add: a (8 f32, HERE) holds both the target and the values. Copy the values to another tile first.");
}

TEST_CASE("annotations must suit their tile") {
  const T::FragmentLayout rows{.threads = {{128, 0, 1}}, .registers = {{4, 1, 1}}};
  CHECK(kernel_error_of([&] { T::annotate_layout(T::alloc_fragment({128, 4}, T::f32), rows); }) == "no error");
  CHECK(
      kernel_error_of([&] {
        T::annotate_layout(T::alloc_fragment({128, 8}, T::f32), rows);
      }) ==
      "annotate_layout: these digits are no layout of fragment0 (128x8 f32, HERE) for 128 threads: it covers 4 of the "
      "8 in dimension 1.");
  CHECK(kernel_error_of([&] {
          T::annotate_layout(tile("a", {128, 4}), rows);
        }) ==
        "annotate_layout: a (128x4 f32, HERE) is the wrong kind of tile. A fragment takes digits or a "
        "ThreadLayout, and a shared tile a MemoryLayout or annotate_swizzle.");
  CHECK(kernel_error_of([] {
          T::annotate_swizzle(tile("a", {8, 32}), 16);
        }) == "annotate_swizzle: there is no swizzle of 16 bytes. Use 0, 32, 64 or 128.");
  CHECK(kernel_error_of([] {
          T::annotate_swizzle(tile("a", {8, 24}), 64);
        }) ==
        "annotate_swizzle: a row of a (8x24 f32, HERE) has 96 bytes, which 64 doesn't divide. Use a narrower swizzle.");
  CHECK(kernel_error_of([] {
          const T::Tile a = tile("a", {8, 32});
          for (const int bytes : {0, 32}) T::annotate_swizzle(a, bytes);
        }) == "annotate_swizzle: a (8x32 f32, HERE) was already annotated at HERE. Remove one of the two.");
}

TEST_CASE("an operation has its own line, wherever its operands were named") {
  int first = 0, end = 0;
  const auto body = [&] {
    const T::Tensor x("x", {8}, T::i32);
    const T::Region a = tile("a", {8}), b = tile("b", {8}), one = tile("one", {1});
    const T::Element flag = x(0);
    first = __LINE__ + 1;
    T::clear(a);
    T::fill(b, 1);
    T::copy(a, b);
    T::cumsum(a, b);
    T::reduce_sum(a, one);
    T::reduce_max(a, one);
    T::reduce_min(a, one);
    T::reduce_absmax(a, one);
    T::atomic_add(a, b);
    T::atomic_max(a, b);
    T::atomic_min(a, b);
    T::atomic_add(flag, 1);
    T::wait_at_least(flag, 1);
    end = __LINE__;
  };
  const ir::Program program = T::trace("test", in_kernel(body));
  std::set<int> lines;
  for (const ir::Stmt& stmt : program.kernels.front().body) lines.insert(static_cast<int>(stmt.where().line()));
  for (int line = first; line < end; ++line) {
    CAPTURE(line);
    CHECK(lines.contains(line));
  }
}

TEST_CASE("a device function is called as it is declared") {
  const auto twice = [](const std::string& body) {
    return T::DeviceFunction("twice", "__device__ float twice(float x) { return " + body + "; }", T::f32, {T::f32});
  };
  CHECK(kernel_error_of([&] { twice("2 * x")(twice("2 * x")(1)); }) == "no error");
  CHECK(kernel_error_of([&] { twice("2 * x")(twice("x + x")(1)); }) ==
        "two device functions are called twice but have different sources. Rename one.");
  CHECK(kernel_error_of([&] { twice("2 * x")(1, 2); }) ==
        "device function twice has 1 parameters, but is given 2 here.");
  CHECK(kernel_error_of([] { T::DeviceFunction("a b", "a b", T::f32, {}); }) ==
        "\"a b\" can't name this device function. Give the identifier that its source defines.");
  CHECK(kernel_error_of([] { T::DeviceFunction("f", "f", T::f32, {T::f16}); }) ==
        "device function f can't take or return f16. Use a type of 32 or 64 bits.");
}

TEST_CASE("a gemm's batch must divide its operands") {
  const int batch = GENERATE(0, 3);
  CHECK_THAT(kernel_error_of([&] {
               const auto a = T::alloc_shared({64, 16}, T::f16), b = T::alloc_shared({48, 8}, T::f16);
               T::gemm(a, b, T::alloc_fragment({64, 8}, T::f32), {.batch = batch});
             }),
             contains("must divide the 64 rows of a"));
}

TEST_CASE("a constant tensor can't be written") {
  CHECK_THAT(kernel_error_of([] { T::Tensor("w", {4}, T::f32, {.constant = true})(0) = 1; }),
             contains("w is declared constant"));
}

}  // namespace tilejit::test
