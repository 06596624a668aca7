// The online softmax and the merge of splits, on scores that the test chooses.
#include <algorithm>
#include <tilejit/blocks.hpp>

#include "catalogue/checks.hpp"

namespace tilejit::test {
namespace {
namespace attention {

namespace T = lang;
using namespace checks;

constexpr int rows = 8, tile = 16, size = 40;
constexpr double masked = -std::numeric_limits<double>::infinity();

/// The splits take the tiles of keys in turn.
void attend(float scale) {
  const auto keys = T::dynamic("keys");
  const T::Tensor Scores("Scores", {rows, keys}, T::f32), V("V", {keys, size}, T::f32);
  const T::Scalar splits("splits", T::i32);
  const T::Tensor Out("Out", {1, rows, size}, T::f32), LogSumExp("LogSumExp", {1, rows}, T::f32);
  blocks::SplitAttention results({.batch = 1, .rows = rows, .head_size = size, .splits = splits}, Out, LogSumExp);
  for (auto split : T::Kernel(splits)) {
    const auto scores = T::alloc_fragment({rows, tile}, T::f32), out = T::alloc_fragment({rows, size}, T::f32);
    const auto v = T::alloc_shared({tile, size}, T::f32);
    const blocks::OnlineSoftmax softmax(rows, scale);
    T::clear(out);
    for (auto step : T::Serial(T::ceildiv(T::ceildiv(keys, tile) - split, splits))) {
      const auto first = (step * splits + split) * tile;
      T::copy(Scores(0, first), scores, {.pad = -T::infinity(T::f32)});
      T::copy(V(first, 0), v);
      softmax.update(scores);
      softmax.rescale(out);
      T::gemm(scores, v, out);
    }
    softmax.normalize(out);
    results.store(softmax, out, 0, T::all, split);
  }
  results.merge();
}

Numbers awkward_scores(int keys) {
  const double largest = std::numeric_limits<float>::max();
  Numbers scores = reals(rows * keys, 1, 4);
  for (int j = 0; j < keys; ++j) {
    scores[1 * keys + j] = masked;
    if (j != keys - 1) scores[2 * keys + j] = masked;
    if (j >= tile) scores[3 * keys + j] = masked;
    scores[4 * keys + j] += 100000;
    scores[5 * keys + j] = j % 7 == 3 ? largest / 8 : -largest;
    scores[6 * keys + j] = -0x1p100;
    scores[7 * keys + j] = j;
  }
  return scores;
}

void check(const Device& device, float scale, int keys, std::initializer_list<int> counts_of_splits) {
  const Numbers scores = awkward_scores(keys), v = reals(keys * size, 2);
  Numbers want(rows * size), want_logs(rows, masked);
  for (int i = 0; i < rows; ++i) {
    const double top = *std::max_element(&scores[i * keys], &scores[i * keys] + keys);
    if (top == masked) continue;
    const auto weight = [&](int j) { return std::exp((scores[i * keys + j] - top) * scale); };
    double total = 0;
    for (int j = 0; j < keys; ++j) total += weight(j);
    for (int n = 0; n < keys * size; ++n) want[i * size + n % size] += weight(n / size) / total * v[n];
    want_logs[i] = std::log(total) + top * scale;
  }
  const Function function = Jit("attend", attend)(scale);
  for (const int splits : counts_of_splits) {
    CAPTURE(scale, keys, splits);
    const Array out = unwritten(device, {1, rows, size}, T::f32), logs = unwritten(device, {1, rows}, T::f32);
    function(device.upload(scores, {rows, keys}, T::f32), device.upload(v, {keys, size}, T::f32), splits, out, logs);
    CHECK(mismatches(out, want, 1e-4) == "none");
    CHECK(mismatches(logs, want_logs, 1e-4) == "none");
  }
}

void trace_block(const std::function<void()>& body) {
  Jit("misuse", [&] {
    for ([[maybe_unused]] auto block : T::Kernel(1)) body();
  })();
}

TEST_CASE("the online softmax takes masked rows and huge scores") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  for (const float scale : {0.125F, 4.0F}) check(device, scale, 70, {1});
}

TEST_CASE("splits merge to the whole, with empty ones and more than a block takes at once") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  check(device, 0.125F, 70, {2, 7});
  check(device, 4, 300, {18});
}

TEST_CASE("one split takes no workspace") {
  const Device device = Device::open("interpreter");
  const auto bytes = [&](int splits) {
    return Jit("attend", attend)(1.0F).workspace_bytes(
        std::vector<Argument>{device.empty({rows, tile}, T::f32), device.empty({tile, size}, T::f32), splits,
                              device.empty({1, rows, size}, T::f32), device.empty({1, rows}, T::f32)});
  };
  CHECK(bytes(1) == 0);
  CHECK(bytes(2) >= sizeof(float) * 2 * rows * size);
}

TEST_CASE("a misused softmax names the caller's line") {
  const auto at_line = contains("attention_test.cpp:");
  for (const float scale : {0.0F, -1.0F, INFINITY, NAN}) {
    CHECK_THROWS_WITH(trace_block([&] { blocks::OnlineSoftmax(rows, scale); }),
                      at_line && contains("positive and finite"));
  }
  CHECK_THROWS_WITH(trace_block([] {
                      blocks::OnlineSoftmax(8).update(T::alloc_fragment({8, 8}, T::f16));
                    }),
                    at_line && contains("must be f32"));
  CHECK_THROWS_WITH(trace_block([] {
                      blocks::OnlineSoftmax(8).rescale(T::alloc_fragment({16, 8}, T::f32));
                    }),
                    at_line && contains("the tile is 16x8"));
}

TEST_CASE("misused splits name the caller's line") {
  const auto trace = [](const std::vector<int>& shape, const std::vector<float>& scales) {
    Jit("misuse", [&] {
      blocks::SplitAttention results({1, rows, size, 2}, T::Tensor("Out", shape, T::f32));
      for (const float scale : scales) {
        for (auto split : T::Kernel(2)) {
          results.store(blocks::OnlineSoftmax(rows, scale), T::alloc_fragment({rows, size}, T::f32), 0, T::all, split);
        }
      }
      results.merge();
    })();
  };
  const auto at_line = contains("attention_test.cpp:");
  CHECK_THROWS_WITH(trace({rows, size}, {1}), at_line && contains("[batch, rows, head size]"));
  CHECK_THROWS_WITH(trace({1, rows, size}, {}), at_line && contains("nothing is stored"));
  CHECK_THROWS_WITH(trace({1, rows, size}, {1, 2}), at_line && contains("another scale"));
}

}  // namespace attention
}  // namespace
}  // namespace tilejit::test
