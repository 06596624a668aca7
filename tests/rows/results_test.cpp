// What the row operations compute.
#include <cmath>

#include "rows/problem.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;
using kernels::RowStorage;

Device each_device() { return Device::open(GENERATE(from_range(devices()))); }

void check_forward(const Device& device, const RowCase& problem) {
  check_rms_norm(device, problem);
  check_layer_norm(device, problem);
  check_softmax(device, problem);
}

void check_backward(const Device& device, const RowCase& problem) {
  check_rms_norm_backward(device, problem);
  check_layer_norm_backward(device, problem);
}

void check_all(const Device& device, const RowCase& problem) {
  check_forward(device, problem);
  check_backward(device, problem);
}

/// Small shapes that are spread as long rows would be: in two passes, in shared memory, and over a cluster.
std::vector<RowCase> spread_like_long_rows(const Device& device, RowCase problem) {
  problem.length = 600;
  problem.tuning = {.threads = 8, .rows = 4};
  std::vector<RowCase> cases{problem, problem};
  cases[1].tuning = {.threads = 32, .rows = 2, .cluster = device.traits().capability >= 90 ? 3 : 1};
  cases[1].storage = RowStorage::shared;
  return cases;
}

/// Checks that take long on the CPU need a device that is asked for.
bool is_one_device_chosen() { return devices().size() == 1; }

// On a GPU each check is a compile, so a case holds a dozen at most.
TEST_CASE("rows of a few elements") {
  const Device device = each_device();
  check_all(device, {1, 1, bf16});
  check_all(device, {131, 3, f16});
}

TEST_CASE("aligned rows") {
  const Device device = each_device();
  check_all(device, {35, 96, bf16});
  check_all(device, {2, 5120, bf16});
}

TEST_CASE("unaligned rows") {
  const Device device = each_device();
  check_all(device, {5, 1002, f16});
  check_all(device, {3, 769, f32});
}

TEST_CASE("unaligned rows whose pieces start early") {
  const Device device = each_device();
  const int cluster = device.traits().capability >= 90 ? 2 : 1;
  // Rows start at every distance from a boundary. Most need an extra step for it.
  const kernels::NormBackwardTuning lone{.threads = 32, .rows = 1},
      joined{.threads = 32, .rows = 1, .cluster = cluster};
  check_forward(device, {.rows = 33, .length = 63, .dtype = bf16, .in_place = true, .tuning = lone});
  check_forward(device, {.length = 127, .dtype = f16, .tuning = joined, .storage = RowStorage::shared});
  check_forward(device, {.length = 126, .dtype = f16, .tuning = joined, .storage = RowStorage::shared});
  check_forward(device, {.length = 127, .view = View::shifted, .tuning = lone, .storage = RowStorage::shared});
}

TEST_CASE("long odd rows, in whole vectors where the views allow") {
  const Device device = each_device();
  check_forward(device, {.rows = 9, .length = 16391, .dtype = bf16, .in_place = true});
  check_forward(device, {.rows = 3, .length = 8195, .dtype = f32});
  check_layer_norm(device, {.rows = 9, .length = 2051, .dtype = f16});
  for (const View view : {View::padded, View::shifted})
    check_forward(device, {.rows = 2, .length = 16390, .dtype = f16, .view = view});
}

TEST_CASE("the fallback takes rows of any length") {
  const Device device = each_device();
  const std::uint64_t before = stats().fallbacks;
  for (const int length : {7, 1027, 2112}) {
    check_all(device, {.rows = 2, .length = length, .dtype = bf16, .in_place = length == 7, .background = true});
  }
  // The interpreter needs only a trace, which may be there already.
  CHECK((stats().fallbacks - before == 15 || device.name() == "interpreter"));
  wait_for_background();
}

TEST_CASE("rows that one block can't hold") {
  const Device device = each_device();
  check_forward(device, {1, 20008, f16});
  check_layer_norm_backward(device, {2, 8200, bf16});
  check_softmax(device, {1, 50257, bf16});
  if (is_one_device_chosen()) check_all(device, {2, 65536, bf16});
}

TEST_CASE("the longest rows") {
  const Device device = Device::open(devices().back());
  check_layer_norm(device, {1, 262144, bf16});
  if (is_one_device_chosen()) check_all(device, {1, 262144, f32});
}

TEST_CASE("long unaligned rows") {
  const Device device = Device::open(devices().back());
  check_layer_norm(device, {2, 16385, bf16});
  if (!is_one_device_chosen()) return;
  check_forward(device, {2, 150001, f16});
  check_rms_norm(device, {1, 530001, bf16});
}

TEST_CASE("rows in views with gaps") {
  const Device device = each_device();
  for (const View view : {View::padded, View::shifted}) check_all(device, {.length = 77, .dtype = f16, .view = view});
}

TEST_CASE("rows in a transposed view") {
  check_all(each_device(), {.length = 77, .dtype = f16, .view = View::transposed});
}

TEST_CASE("rows in place") { check_all(each_device(), {.dtype = bf16, .in_place = true}); }

TEST_CASE("long rows in place") {
  const Device device = each_device();
  for (const RowCase& problem : spread_like_long_rows(device, {.dtype = bf16, .in_place = true}))
    check_all(device, problem);
}

TEST_CASE("rows in views that are less aligned than the tuning assumes") {
  const RowCase problem{
      .dtype = bf16, .view = View::shifted, .tuning = {.vector = 8, .stages = 2}, .storage = RowStorage::shared};
  check_all(each_device(), problem);
}

TEST_CASE("no rows leave everything alone, but for gradients of 0") { check_all(each_device(), {.rows = 0}); }

TEST_CASE("each optional argument of the norms may come alone") {
  const Device device = each_device();
  for (const unsigned optionals : {0U, 1U, 2U, 4U, 8U}) {
    check_rms_norm(device, {.optionals = optionals});
    check_layer_norm(device, {.optionals = optionals});
  }
  for (const RowCase& problem : spread_like_long_rows(device, {.optionals = 0})) check_rms_norm(device, problem);
}

TEST_CASE("each optional argument of the norms' gradients may come alone") {
  const Device device = each_device();
  for (const unsigned optionals : {0U, 1U, 2U, 4U})
    check_backward(device, {.optionals = optionals, .tuning = {.rows = 8}});
}

TEST_CASE("LayerNorm is accurate where the mean is 1,000 times the deviation") {
  const Device device = each_device();
  // The second row has an outlier first.
  const RowCase problem{.rows = 2, .length = 1000, .x = [](int row, int column, double noise) {
                          return row == 1 && column == 0 ? -3000 : 1000 + noise;
                        }};
  check_layer_norm(device, problem);
  check_layer_norm_backward(device, problem);
  for (const RowCase& spread : spread_like_long_rows(device, problem)) check_layer_norm(device, spread);
}

TEST_CASE("LayerNorm makes zeros of a constant row") {
  const Device device = each_device();
  for (const float value : {1000.1F, 1e30F, -3e38F}) {
    const Array x = device.upload(std::vector(1000, value), {1, 1000}, f32);
    kernels::LayerNorm()({x, x});
    CHECK(x.download<float>() == std::vector(1000, 0.0F));
  }
}

TEST_CASE("the norms take rows whose squares or sums overflow f32") {
  const Device device = each_device();
  const auto huge = [](int row, int /*column*/, double noise) {
    const std::array<double, 5> values{1e19 * noise, noise, 1e30 * noise, 1e37 * (10 + noise), 3e37 * noise};
    return values.at(row);
  };
  std::vector<RowCase> cases = spread_like_long_rows(device, {.rows = 5, .in_place = true, .x = huge});
  cases.push_back({.rows = 5, .length = 64, .dtype = bf16, .x = huge});
  cases.push_back({.rows = 5, .length = 2051, .dtype = bf16, .x = huge});
  for (const RowCase& problem : cases) {
    check_rms_norm(device, problem);
    check_layer_norm(device, problem);
  }
}

TEST_CASE("a sum that is also RMSNorm's out ends as out") {
  const Device device = each_device();
  const Array x = device.upload(std::vector(2400, 1.0F), {4, 600}, f32), out = device.empty({4, 600}, f32);
  for (const kernels::RowTuning tuning : {kernels::RowTuning{}, {.threads = 8}}) {
    kernels::RmsNorm()({.x = x, .out = out, .residual = {{x, out}}}, {.eps = 0, .tuning = tuning});
    for (const float value : out.download<float>()) REQUIRE(value == Approx(1));
  }
}

TEST_CASE("softmax takes -inf, huge values and NaN") {
  const Device device = each_device();
  const RowCase problem{.rows = 6, .length = 100, .x = [](int row, int column, double noise) {
                          const std::array<double, 6> values{-INFINITY,
                                                             column < 90 ? -INFINITY : noise,
                                                             column == 95 ? 3e38 : -3e38,
                                                             std::numeric_limits<float>::lowest(),
                                                             column == 7 ? NAN : noise,
                                                             column / 64.0 - 1000};
                          return values.at(row);
                        }};
  check_softmax(device, problem);
  for (const RowCase& spread : spread_like_long_rows(device, problem)) check_softmax(device, spread);
}

TEST_CASE("backward blocks work through many rows") {
  const Device device = each_device();
  const int cluster = device.traits().capability >= 90 ? 2 : 1;
  check_backward(device, {.rows = 23, .length = 264, .dtype = bf16, .tuning = {.rows = 2, .stages = 3, .blocks = 2}});
  check_backward(device,
                 {.rows = 7, .length = 520, .tuning = {.threads = 32, .rows = 1, .cluster = cluster, .blocks = 4}});
  check_backward(device,
                 {.rows = 19, .length = 600, .tuning = {.threads = 8, .rows = 4, .cluster = cluster, .blocks = 1}});
  check_rms_norm_backward(device, {.rows = 300, .length = 4, .tuning = {.threads = 32, .rows = 1, .blocks = 290}});
}

TEST_CASE("weight gradients have the same bits in every run") {
  const Device device = each_device();
  const int rows = device.is_gpu() ? 20000 : 200, length = 64;
  std::vector<float> values(std::size_t{length} * rows);
  for (std::size_t n = 0; n < values.size(); ++n) values[n] = std::sin(static_cast<float>(n));
  const Array x = device.upload(values, {rows, length}, f32),
              rstd = device.upload(std::vector(rows, 1.5F), {rows}, f32);
  const auto run = [&] {
    const Array dw = device.empty({length}, f32);
    kernels::RmsNormBackward()({x, rstd, x, device.empty({rows, length}, f32), {}, dw}, {{.rows = 16}});
    return dw.download<float>();
  };
  const std::vector<float> first = run();
  CHECK(first[0] == Approx(0.75 * rows).epsilon(0.02));
  CHECK(run() == first);
}

}  // namespace
}  // namespace tilejit::test
