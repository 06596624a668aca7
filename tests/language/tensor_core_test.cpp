// Each operand form of the tensor-core instructions, so that a run on a GPU checks every model of the simulator.
#include "rig.hpp"

namespace tilejit::test {
namespace {

constexpr int side = 64;

int a_at(int i, int k) { return scattered(i, k) + 3; }
int b_at(int k, int j) { return (scattered(j + 1, k) + 3) / 2; }

int product_at(int i, int j) {
  int total = 0;
  for (int k = 0; k < side; ++k) total += a_at(i, k) * b_at(k, j);
  return total;
}

/// Multiplies two tiles, of which a transposed one is stored as such.
void check_product(Rig& rig, DType a_type, DType b_type, Space a_space, const T::GemmOptions& options, int swizzle) {
  rig.check_block(128, [&] {
    const auto a_stored = [&](int row, int column) {
      return options.transpose_a ? a_at(column, row) : a_at(row, column);
    };
    const auto b_stored = [&](int row, int column) {
      return options.transpose_b ? b_at(column, row) : b_at(row, column);
    };
    const Shape shape{side, side};
    const auto a = loaded(a_space, rig.input(shape, a_type, a_stored), shape);
    const auto b = loaded(Space::shared, rig.input(shape, b_type, b_stored), shape);
    if (a_space == Space::shared) T::annotate_swizzle(a, swizzle);
    T::annotate_swizzle(b, swizzle);
    const DType sum = a_type == T::i8 || a_type == T::u8 ? T::i32 : T::f32;
    const auto c = T::alloc_fragment({side, side}, sum);
    T::clear(c);
    T::gemm(a, b, c, options);
    T::copy(c, rig.output(shape, sum, product_at));
  });
}

}  // namespace

TEST_CASE("equal products each get their own sums") {
  Rig rig;
  const Space space = GENERATE(from_range(both_spaces));
  const bool clears = GENERATE(false, true);
  CAPTURE(space, clears);
  const auto column_sum = [](int, int j) {
    int sum = 0;
    for (int k = 0; k < 16; ++k) sum += scattered(k, j);
    return sum;
  };
  rig.check_block(128, [&] {
    const auto ones = allocate(space, {128, 16}, T::f16);
    const auto b = loaded(Space::shared, rig.input({16, 32}, T::f16, scattered), {16, 32});
    const std::array sums{T::alloc_fragment({128, 32}, T::f32), T::alloc_fragment({128, 32}, T::f32)};
    T::fill(ones, 1);
    for (const T::Tile& c : sums) T::clear(c);
    for (const T::Tile& c : sums) T::gemm(ones, b, c, {.clear_accum = clears});
    for (const T::Tile& c : sums) T::copy(c, rig.output({128, 32}, T::f32, column_sum));
  });
}

TEST_CASE("tensor cores read every swizzle along either dimension") {
  Rig rig;
  const int swizzle = GENERATE(0, 32, 64, 128);
  const bool transpose_a = GENERATE(false, true), transpose_b = GENERATE(false, true);
  CAPTURE(swizzle, transpose_a, transpose_b);
  check_product(rig, T::f16, T::f16, Space::shared, {.transpose_a = transpose_a, .transpose_b = transpose_b}, swizzle);
}

TEST_CASE("tensor cores multiply every pair of types from shared memory and from registers") {
  Rig rig;
  const auto [a, b] = GENERATE(table<DType, DType>({{T::f16, T::f16},
                                                    {T::bf16, T::bf16},
                                                    {T::f32, T::f32},
                                                    {T::e4m3, T::e4m3},
                                                    {T::e4m3, T::e5m2},
                                                    {T::e5m2, T::e4m3},
                                                    {T::e5m2, T::e5m2},
                                                    {T::i8, T::i8},
                                                    {T::i8, T::u8},
                                                    {T::u8, T::i8},
                                                    {T::u8, T::u8}}));
  const Space space = GENERATE(from_range(both_spaces));
  CAPTURE(name_of(a), name_of(b), space);
  check_product(rig, a, b, space, {.transpose_b = true, .tf32 = a == T::f32}, 64);
}

TEST_CASE("a product whose rows fill no band is made as its transpose") {
  Rig rig;
  const auto [rows, columns, threads] =
      GENERATE(table<int, int, int>({{8, 64, 128}, {40, 128, 256}, {88, 64, 128}, {24, 16, 32}}));
  const DType out = GENERATE(T::f16, T::f32);
  const bool through_shared = GENERATE(false, true);
  CAPTURE(rows, columns, name_of(out), through_shared);
  rig.check_block(threads, [&, rows = rows, columns = columns] {
    const auto a = loaded(Space::shared, rig.input({rows, side}, T::f16, a_at), {rows, side});
    const auto b = loaded(Space::shared, rig.input({side, columns}, T::f16, b_at), {side, columns});
    const auto c = T::alloc_fragment({rows, columns}, T::f32), kept = T::alloc_shared({rows, columns}, out);
    T::gemm(a, b, c, {.clear_accum = true});
    if (through_shared) T::copy(c, kept);
    T::copy(through_shared ? kept : c, rig.output({rows, columns}, out, product_at));
  });
}

}  // namespace tilejit::test
