// What views, packed types, exits and collectives refuse. Each message has the line and a remedy.
#include "lang/tracing.hpp"

namespace tilejit::test {

TEST_CASE("a view that doesn't divide is refused") {
  const auto error_with = [](const std::function<void(const T::Tile&)>& use) {
    return kernel_error_of([&] { use(T::alloc_shared({6, 10}, T::f16, "x")); });
  };
  CHECK_THAT(error_with([](const T::Tile& x) {
               T::reshape(x, {7, 8});
             }),
             contains("Write both shapes as products of the same factors"));
  CHECK_THAT(error_with([](const T::Tile& x) { T::reinterpret(T::i64, x); }),
             contains("Make its last extent a multiple of 4"));
  CHECK_THAT(error_with([](const T::Tile& x) { T::permute(x, {0, 0}); }), contains("must name each dimension"));
  CHECK_THAT(error_with([](const T::Tile& x) { T::atomic_add(T::reinterpret(T::i32, x)(0, 0), 1); }),
             contains("Use what it views"));
  CHECK_THAT(error_with([](const T::Tile& x) { T::transpose(x)(0, 6) = 1; }), contains("index 6 is outside"));
}

TEST_CASE("packed rows and stores must make whole bytes") {
  CHECK_THAT(error_of([] { T::Tensor("W", {4, 7}, T::u4); }), contains("multiple of 2"));
  CHECK_THAT(kernel_error_of([] { T::alloc_shared({4, 6}, T::i2); }), contains("multiple of 4"));
  CHECK_THAT(kernel_error_of([] { T::Tensor("W", {4, 8}, T::u4)(0, 1) = 3; }), contains("Store whole rows"));
  CHECK_THAT(kernel_error_of([] {
               const T::Tensor W("W", {4, 8}, T::u4);
               for (auto i : T::Parallel(4)) W(i, 1) = 3;
             }),
             contains("Store such runs"));
  CHECK_THAT(error_of([] { T::Scalar("s", T::e2m1); }), contains("Use f32"));
}

TEST_CASE("im2col can only be read") {
  CHECK_THAT(kernel_error_of([] {
               T::clear(T::im2col(T::Tensor("X", {1, 4, 4, 8}, T::f16), {3, 3}));
             }),
             contains("can only be read"));
}

TEST_CASE("a scatter can't overwrite its own indices") {
  CHECK_THAT(kernel_error_of([] {
               const auto order = T::alloc_shared({8}, T::i32);
               T::copy(T::Tensor("X", {8}, T::i32), order(T::gather(order)));
             }),
             contains("Copy them to another tile first"));
}

TEST_CASE("exits and the grid's barrier say where they may stand") {
  CHECK_THAT(kernel_error_of([] { T::Break(); }), contains("Use If or Return"));
  CHECK_THAT(kernel_error_of([] {
               for ([[maybe_unused]] auto i : T::Parallel(4)) T::Return();
             }),
             contains("Parallel"));
  CHECK_THAT(kernel_error_of([] { T::Role("one", {}, [] { T::grid_barrier(); }); }), contains("Use two kernels"));
  CHECK_THAT(kernel_error_of([] { T::atomic_exchange(T::Tensor("X", {1}, T::f16)(0), 1); }), contains("32 or 64 bits"));
}

}  // namespace tilejit::test
