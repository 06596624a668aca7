// What kernels::Gemm computes.
#include <cmath>
#include <limits>

#include "gemm/product.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;
using enum DType;
constexpr auto relu = kernels::GemmActivation::relu, gelu = kernels::GemmActivation::gelu,
               silu = kernels::GemmActivation::silu;
using enum kernels::GemmScaling;
using kernels::GemmPosition;
using kernels::GemmTuning;

void check_each(const std::vector<Product>& products) {
  for (const std::string& name : devices()) {
    for (std::size_t number = 0; number < products.size(); ++number) {
      DYNAMIC_SECTION("product " << number << " on " << name) { check_product(Device::open(name), products[number]); }
    }
  }
}

Product tuned(Product product, const GemmTuning& tuning) {
  product.options.tuning = tuning;
  return product;
}

TEST_CASE("gemm's fallback takes any shape, and then gives way") {
  const kernels::GemmOptions plain{.background = true}, turned{.transpose_b = true, .background = true};
  const kernels::GemmOptions scaled{.transpose_b = true, .scaling = block, .background = true};
  const std::vector<Product> products{
      {70, 136, 72, f16, f16, plain},
      {.m = 3, .n = 9, .k = 201, .dtype = f16, .out = f16, .options = plain, .alignment = 2},
      {5, 8, 0, f16, f16, plain},
      {.m = 9, .n = 24, .k = 40, .options = turned, .batch = 2, .bias = f32, .residual = true},
      {.m = 20, .n = 136, .k = 32, .options = turned, .group_sizes = {{7, 0, 13}}, .up = true},
      {33, 130, 160, e4m3, bf16, scaled}};
  const Device device = Device::open(GENERATE(from_range(devices())));
  const std::uint64_t before = stats().fallbacks;
  for (const Product& product : products) check_product(device, product);
  // The interpreter needs only a trace, which may be there already.
  const std::uint64_t fallbacks = stats().fallbacks - before;
  CHECK((fallbacks == products.size() || device.name() == "interpreter"));
  wait_for_background();
  check_product(device, products[0]);
  CHECK(stats().fallbacks == before + fallbacks);
}

TEST_CASE("gemm takes all four transposes") {
  std::vector<Product> products;
  for (const DType dtype : {f16, i8}) {
    for (const int turns : {0, 1, 2, 3}) {
      products.push_back(
          {67, 41, 72, dtype, dtype == i8 ? i32 : f16, {.transpose_a = turns % 2 == 1, .transpose_b = turns / 2 == 1}});
    }
  }
  check_each(products);
}

TEST_CASE("gemm takes every dtype") {
  check_each({
      {20, 24, 100, bf16, bf16},
      {20, 24, 40, f32, f32, {.transpose_b = true, .tf32 = true}},
      {20, 24, 40, f32, f16, {.transpose_a = true, .tf32 = true}},
      {20, 24, 140, e4m3, e4m3},
      {20, 24, 140, e5m2, e5m2, {.fast_sums = true}, e4m3},
      {20, 24, 140, i8, f16},
  });
}

TEST_CASE("i8 sums that outgrow an i32 are right in f32, and refused in i32") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  constexpr int k = 131'200;
  const Array lowest = device.upload(std::vector<int>(k, -128), {1, k}, i8), out = device.empty({1, 1}, f32);
  for (const bool background : {false, true}) {
    kernels::Gemm()({lowest, lowest, out}, {.transpose_b = true, .background = background});
    CHECK(out.download<double>()[0] == 128.0 * 128 * k);
  }
  CHECK_THROWS_WITH(kernels::Gemm()({lowest, lowest, device.empty({1, 1}, i32)}, {.transpose_b = true}),
                    contains("K is 131200") && contains("at most 131071"));
}

TEST_CASE("stream-K gives every kind of product") {
  const auto streamed = [](int tile_m, int tile_n) {
    return GemmTuning{.tile_m = tile_m, .tile_n = tile_n, .schedule = kernels::GemmSchedule::stream_k};
  };
  const kernels::GemmOptions constant{.transpose_b = true, .constant_weights = true};
  check_each({
      tuned({.m = 70, .n = 40, .k = 1100, .out = bf16, .bias = f32, .residual = true, .in_place = true},
            streamed(64, 32)),
      tuned({.m = 5, .n = 72, .k = 1600, .options = constant, .up = true}, streamed(8, 64)),
      tuned({65, 130, 1536, e4m3, bf16, {.transpose_b = true, .scaling = block}}, streamed(64, 128)),
  });
}

TEST_CASE("block scales come through shared memory where K allows") {
  const kernels::GemmOptions scaled{.transpose_b = true, .scaling = block};
  check_each({
      tuned({70, 300, 1024, e4m3, bf16, scaled}, {.tile_m = 64, .tile_n = 256, .splits = 1}),
      tuned({70, 130, 1000, e4m3, bf16, scaled}, {.tile_m = 64, .tile_n = 64, .splits = 2, .cluster_m = 2}),
      tuned({.m = 70, .n = 40, .k = 512, .dtype = e4m3, .options = scaled, .group_sizes = {{3, 0, 66}}, .up = true},
            {.tile_m = 64}),
  });
}

TEST_CASE("gemm takes rows of out that start anywhere") {
  check_each({
      tuned({.m = 130, .n = 259, .k = 64, .out = bf16, .alignment = 2}, {.tile_m = 128, .tile_n = 128}),
      tuned({.m = 70, .n = 129, .k = 64, .residual = true, .alignment = 4}, {.tile_m = 64, .tile_n = 64}),
  });
}

TEST_CASE("gemm applies scales") {
  check_each({
      {20, 24, 140, e4m3, f32, {.transpose_b = true, .scaling = tensor, .fast_sums = true}},
      {70, 40, 140, e4m3, bf16, {.transpose_b = true, .scaling = row}},
      {.m = 20, .n = 24, .k = 140, .dtype = i8, .options = {.transpose_b = true, .scaling = row}, .bias = f16},
      {20, 140, 140, i8, f32, {.transpose_b = true, .scaling = block}},
      tuned({20, 270, 140, e4m3, f32, {.transpose_b = true, .scaling = block}}, {.tile_m = 64, .tile_n = 256}),
      tuned({20, 24, 270, e4m3, f32, {.transpose_b = true, .scaling = block}}, {.splits = 2}),
  });
}

TEST_CASE("gemm has ready epilogues") {
  check_each({
      {.m = 20, .n = 41, .k = 24, .out = bf16, .options = {.activation = gelu}, .bias = bf16},
      {.m = 20, .n = 41, .k = 24, .options = {.activation = gelu}, .bias = f32, .residual = true},
      {.m = 70, .n = 40, .k = 24, .out = f16, .residual = true, .in_place = true},
      {.m = 20,
       .n = 24,
       .k = 40,
       .dtype = i8,
       .out = i32,
       .options = {.activation = relu},
       .bias = i32,
       .residual = true},
  });
}

TEST_CASE("gemm gates one product with another") {
  const Product swiglu{
      .m = 20, .n = 72, .k = 72, .out = bf16, .options = {.transpose_b = true, .activation = silu}, .up = true};
  check_each({
      swiglu,
      tuned(swiglu, {.splits = 2}),
      {.m = 20, .n = 72, .k = 24, .options = {.activation = silu}, .bias = f16, .up = true},
      {.m = 20, .n = 24, .k = 140, .dtype = e4m3, .options = {.transpose_b = true, .scaling = row}, .up = true},
      {.m = 20, .n = 24, .k = 140, .dtype = e4m3, .options = {.transpose_b = true, .scaling = block}, .up = true},
  });
}

TEST_CASE("gemm takes batches") {
  const Product batched{
      .m = 20, .n = 24, .k = 72, .options = {.scaling = row}, .batch = 3, .bias = bf16, .residual = true};
  check_each({batched, tuned(batched, {.splits = 2})});
}

TEST_CASE("gemm takes groups of any sizes") {
  const int huge = std::numeric_limits<int>::max();
  const Product grouped{.m = 150, .n = 24, .k = 24, .out = bf16, .group_sizes = {{3, 0, 70, 64, 1}}, .bias = bf16};
  check_each({
      tuned(grouped, {.tile_m = 64}),
      {.m = 20, .n = 24, .k = 8, .group_sizes = std::vector{17}},
      tuned({.m = 40, .n = 24, .k = 8, .group_sizes = std::vector<int>(11, 3)}, {.tile_n = 16}),
      {.m = 20,
       .n = 24,
       .k = 24,
       .options = {.transpose_a = true, .dynamic_m = true},
       .group_sizes = {{5, -7, huge, huge}}},
      {.m = 20,
       .n = 24,
       .k = 140,
       .dtype = e4m3,
       .options = {.transpose_b = true, .activation = silu, .scaling = block},
       .group_sizes = {{9, 11}},
       .up = true},
      tuned({.m = 70, .n = 40, .k = 24, .group_sizes = {{66, 2}}, .residual = true},
            {.tile_m = 64, .tile_n = 16, .cluster_n = 2, .teams = 2}),
  });
}

TEST_CASE("a gemm's tuning changes no result") {
  const Product product{.m = 140, .n = 70, .k = 72, .out = bf16, .bias = bf16};
  check_each({
      tuned(product, {128, 80, 32, 2, 1, 1, 1, 1}),
      tuned(product, {192, 16, 64, 1, 1, 1, 2, 1}),
      tuned(product, {256, 80, 16, 3, 1, 1, 1, 1}),
      tuned(product, {64, 16, 32, 4, 1, 2, 1, 2}),
      tuned(product, {64, 48, 16, 2, 4, 1, 2, 2}),
  });
}

TEST_CASE("a gemm's tile may have any multiple of 8 rows") {
  const Product plain{.m = 90, .n = 200, .k = 72, .out = bf16, .bias = bf16};
  const kernels::GemmOptions by_rows{.transpose_b = true, .scaling = row},
      by_blocks{.transpose_b = true, .scaling = block};
  check_each({
      tuned(plain, {8, 64, 64, 2, 1, 1, 1, 1}),
      tuned(plain, {88, 128, 64, 2, 1, 2, 1, 1}),
      tuned(plain, {48, 256, 32, 3, 1, 1, 2, 1}),
      tuned(plain, {24, 192, 64, 2, 1, 1, 1, 1}),
      tuned(plain, {72, 128, 32, 2, 2, 1, 1, 2}),
      tuned({.m = 90, .n = 70, .k = 40, .out = f16, .options = {.transpose_a = true}, .residual = true}, {40, 64}),
      tuned({.m = 50, .n = 136, .k = 72, .options = {.activation = silu, .dynamic_m = true}, .up = true}, {40, 128}),
      tuned({.m = 50, .n = 272, .k = 140, .dtype = e4m3, .out = e4m3, .options = by_rows}, {40, 256}),
      tuned({.m = 20, .n = 272, .k = 140, .dtype = i8, .options = by_blocks}, {24, 256}),
      tuned({.m = 50, .n = 72, .k = 24, .out = bf16, .group_sizes = {{3, 0, 40, 5}}}, {16, 64}),
  });
}

TEST_CASE("the rows that stand in for a tile's overhang change no result") {
  std::vector<Product> products;
  for (const int turns : {0, 1, 2, 3}) {
    const kernels::GemmOptions options{
        .transpose_a = turns % 2 == 1, .transpose_b = turns < 2, .dynamic_m = turns == 3};
    products.push_back(tuned({.m = 136, .n = 152, .k = 40, .options = options, .residual = true, .in_place = true},
                             {.tile_m = 128, .tile_n = 128, .cluster_m = 1 + turns % 2, .cluster_n = 2 - turns % 2}));
  }
  check_each(products);
}

TEST_CASE("gemm takes rows of any alignment") {
  check_each({{.m = 20, .n = 22, .k = 36, .out = f16, .bias = f16, .alignment = 1},
              {.m = 20, .n = 23, .k = 35, .out = f16, .options = {}, .alignment = 4}});
}

TEST_CASE("empty and one-element gemms work") {
  check_each({
      {1, 1, 1},
      {0, 5, 5},
      {5, 0, 5},
      {5, 5, 0},
      {.m = 5, .n = 5, .k = 0, .options = {.activation = relu}, .bias = f32, .up = true},
      {.m = 0, .n = 5, .k = 5, .options = {.dynamic_m = true}},
      {.m = 5, .n = 5, .k = 5, .batch = 0},
      {.m = 5, .n = 5, .k = 5, .group_sizes = std::vector<int>{}},
      {.m = 0, .n = 5, .k = 5, .group_sizes = {{0, 0}}},
  });
}

TEST_CASE("a dynamic M is traced once for each bucket") {
  static int traces = 0;
  static const kernels::Gemm counted("counted_gemm", [](const kernels::GemmExtents& /*extents*/) {
    ++traces;
    return kernels::GemmEpilogue{};
  });
  const int splits = GENERATE(1, 2);
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto run = [&](int m) {
    check_product(device, tuned({m, 24, 72, f16, f16, {.dynamic_m = true}}, {.splits = splits}), {counted});
    if (!device.is_gpu()) --traces;  // It traces again at each launch.
    return traces;
  };
  const int after_first = run(2);
  CHECK(run(64) == after_first);
  const int after_second = run(65);
  CHECK(run(100) == after_second);
}

TEST_CASE("an epilogue gets the value, its position and its own arguments") {
  static const kernels::Gemm own("own_gemm", [](const kernels::GemmExtents& extents) {
    const T::Tensor weights("weights", {extents.m}, f32);
    const T::Tensor visits("visits", {extents.m, extents.n}, i32);
    const T::Tensor count("count", {2}, i32), heights("heights", {extents.n}, i32);
    const T::Scalar shift("shift", f32);
    return [=](const T::Expr& value, const GemmPosition& at) {
      T::atomic_add(visits(at.row, at.column), 1);
      T::If(at.inside, [&] { T::atomic_add(count(0), 1); });
      T::atomic_add(count(1), 1);
      T::atomic_add(heights(at.column), 1);
      return value * weights(at.row) + shift * at.column + at.batch;
    };
  });
  const Product plain{.m = 20, .n = 24, .k = 72, .options = {.activation = relu}};
  const std::vector products{plain, tuned(plain, {.splits = 2}),
                             Product{.m = 20, .n = 24, .k = 24, .group_sizes = {{7, 13}}}};
  const Product& product = products.at(GENERATE(0, 1, 2));
  const Device device = Device::open(GENERATE(from_range(devices())));
  std::vector<float> weights(20);
  for (int i = 0; i < 20; ++i) weights[i] = static_cast<float>(i - 7);
  const Array on_device = device.upload(weights, {20}, f32),
              visits = device.upload(std::vector<int>(480), {20, 24}, i32),
              count = device.upload(std::vector{0, 0}, {2}, i32),
              heights = device.upload(std::vector<int>(24), {24}, i32);
  check_product(device, product,
                {own, {on_device, visits, count, heights, 0.5F}, [&](double value, int batch, int i, int j) {
                   return value * weights[i] + 0.5 * j + batch;
                 }});
  CHECK(visits.download<int>() == std::vector<int>(480, 1));
  CHECK(count.download<int>() == std::vector{480, 480});
  CHECK(heights.download<int>() == std::vector<int>(24, 20));
}

TEST_CASE("gemm also writes the RMSNorm of its rows") {
  const Product layer{.m = 3, .n = 328, .k = 256, .out = bf16, .residual = true, .in_place = true, .norm = bf16};
  const Product swiglu{
      .m = 9, .n = 200, .k = 192, .options = {.activation = silu, .eps = 3}, .bias = f32, .up = true, .norm = f32};
  check_each({
      tuned(layer, {.splits = 1}),
      tuned(layer, {.splits = 4}),
      tuned(swiglu, {.tile_n = 64, .splits = 3}),
      tuned({.m = 2, .n = 128, .k = 1024, .norm = f32}, {.schedule = kernels::GemmSchedule::stream_k}),
      tuned({.m = 5, .n = 77, .k = 128, .dtype = f16, .out = f16, .norm = f32, .alignment = 2}, {.splits = 2}),
      tuned({.m = 1, .n = 8200, .k = 128, .out = bf16, .norm = bf16}, {.splits = 2}),
      {.m = 150, .n = 64, .k = 64, .out = bf16, .options = {.dynamic_m = true}, .norm = bf16},
      {.m = 2, .n = 0, .k = 64, .norm = f32},
  });
}

TEST_CASE("the kernel that adds up a gemm's splits normalizes too, even if the squares overflow") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto filled = [&](const Dims& shape, float value) {
    const Array array = device.empty(shape, bf16);
    array.assign(std::vector<float>(array.size(), value));
    return array;
  };
  const Array a = filled({2, 128}, 0x1p50F), b = filled({128, 512}, 0x1p50F), weight = filled({512}, 3);
  const Array out = filled({2, 512}, 0), normed = filled({2, 512}, 0);
  const kernels::GemmArguments arguments{.a = a, .b = b, .out = out, .normed = normed, .norm_weight = weight};
  const kernels::GemmOptions options{.tuning = {.splits = 2}};
  kernels::Gemm()(arguments, options);
  CHECK(out.download<float>() == std::vector<float>(1024, 0x1p107F));
  CHECK(normed.download<float>() == std::vector<float>(1024, 3));
  CHECK_THAT(kernels::Gemm().function(arguments, options).source("sm_90a"),
             contains("kernel1") && !contains("kernel2"));
}

TEST_CASE("gemm refuses a norm that it can't do") {
  const Device device = Device::open("interpreter");
  const Array a = device.empty({8, 8}, bf16), out = device.empty({8, 8}, bf16), normed = device.empty({8, 8}, bf16);
  const Array weight = device.empty({8}, bf16), halves = device.empty({8}, f16), rows = device.empty({8}, i32);
  const kernels::Gemm gemm;
  CHECK_THROWS_WITH(gemm({.a = a, .b = a, .out = out, .normed = normed}), contains("norm_weight is missing"));
  CHECK_THROWS_WITH(gemm({.a = a, .b = a, .out = out, .normed = normed, .norm_weight = halves}),
                    contains("the dtype of norm_weight is f16"));
  CHECK_THROWS_WITH(gemm({.a = a, .b = a, .out = out, .out_rows = rows, .normed = normed, .norm_weight = weight}),
                    contains("can't go together"));
  const kernels::GemmArguments good{.a = a, .b = a, .out = out, .normed = normed, .norm_weight = weight};
  CHECK_THROWS_WITH(gemm(good, {.background = true}), contains("can't go together"));
  CHECK_THROWS_WITH(gemm(good, {.eps = -1}), contains("eps is -1"));
  CHECK_THROWS_WITH(gemm({.a = a, .b = a, .out = out, .normed = out, .norm_weight = weight}), contains("normed"));
}

TEST_CASE("relu keeps a NaN") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Array nan = device.upload(std::vector{NAN}, {1, 1}, f16), out = device.empty({1, 1}, f32);
  kernels::Gemm()({nan, nan, out}, {.activation = relu});
  CHECK(std::isnan(out.download<float>().front()));
}

TEST_CASE("gemm is right over many waves of large tiles") {
  const Device device = Device::open(devices().front());
  if (!device.is_gpu()) SKIP_TEST("too large for a CPU");
  const Product large{.m = 2900, .n = 3000, .k = 520, .out = bf16, .bias = bf16};
  check_each({
      large,
      tuned(large, {.tile_m = 128, .tile_n = 256, .cluster_m = 2, .teams = 1}),
      tuned(large, {.tile_m = 128, .tile_n = 160, .cluster_n = 2, .teams = 2}),
      tuned(large, {.tile_m = 168, .tile_n = 256}),
      tuned(large, {.tile_m = 120, .tile_n = 128, .teams = 2}),
      tuned(large, {16, 64, 64, 4, 3, 1, 1, 1}),
      {.m = 2900, .n = 1500, .k = 520, .out = bf16, .options = {.activation = silu}, .up = true},
      {.m = 2900, .n = 1500, .k = 520, .dtype = e4m3, .options = {.transpose_b = true, .scaling = block}},
      {.m = 2900, .n = 1500, .k = 520, .out = bf16, .group_sizes = {{700, 0, 1, 1300, 850}}},
      {100, 200, 20000},
  });
}

}  // namespace
}  // namespace tilejit::test
