// The distributions are tested in tests/pytorch, against transformers.
#include <cmath>
#include <numeric>
#include <random>
#include <set>
#include <tilejit/kernels/sampling.hpp>

#include "kernels/reference.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;
using Ints = std::vector<int>;

struct Request {
  Floats logits;
  float temperature = 1;
  int top_k = 0;
  float top_p = 1, min_p = 0;
  int seed = 0;
};

Ints sample(Device device, const std::vector<Request>& requests, DType dtype = bf16) {
  const int rows = static_cast<int>(requests.size());
  const auto column = [&]<class Value>(Value Request::*member, DType type) {
    std::vector<Value> values;
    for (const Request& request : requests) values.push_back(request.*member);
    return device.upload(values, {rows}, type);
  };
  Floats all;
  for (const Request& request : requests) all.insert(all.end(), request.logits.begin(), request.logits.end());
  const Array tokens = device.empty({rows}, i32);
  kernels::Sample()({device.upload(all, {rows, requests[0].logits.size()}, dtype), tokens,
                     column(&Request::temperature, f32), column(&Request::top_k, i32), column(&Request::top_p, f32),
                     column(&Request::min_p, f32), column(&Request::seed, i64), device.upload(Ints{5}, {1}, i32)});
  return tokens.download<int>();
}

std::set<int> drawn(Device device, const Request& request, DType dtype = bf16) {
  std::vector<Request> requests(24, request);
  for (int row = 0; row < std::ssize(requests); ++row) requests[row].seed = row;
  const Ints tokens = sample(device, requests, dtype);
  return {tokens.begin(), tokens.end()};
}

Floats with(int vocabulary, float usual, const std::vector<std::pair<int, float>>& others) {
  Floats logits(vocabulary, usual);
  for (const auto& [token, logit] : others) logits[token] = logit;
  return logits;
}

TEST_CASE("greedy sampling takes the first of the best") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const int vocabulary = GENERATE(3, 1001, 270'000);
  const Floats logits = with(vocabulary, -5, {{vocabulary - 1, -0.0F}, {vocabulary / 2, 0}});
  const Array tokens = device.empty({1}, i32);
  kernels::Sample()({device.upload(logits, {1, vocabulary}, f16), tokens});
  CHECK(tokens.download<int>() == Ints{vocabulary / 2});
  CHECK(sample(device, {{logits, 0}, {with(vocabulary, -5, {{2, -4}}), 1, 1}}) == Ints{vocabulary / 2, 2});
}

TEST_CASE("a filter keeps all the tokens that tie with its last") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const DType dtype = GENERATE(f16, bf16, f32);
  const Floats logits = with(700, -2, {{3, 0.25F}, {300, 0}, {699, -0.0F}});
  CHECK(drawn(device, {.logits = logits, .top_k = 2}, dtype) == std::set{3, 300, 699});
  CHECK(drawn(device, {.logits = logits, .top_k = 3, .top_p = 0.5F}, dtype) == std::set{3, 300, 699});
  CHECK(drawn(device, {.logits = logits, .top_p = 0}, dtype) == std::set{3});
  CHECK(drawn(device, {.logits = logits, .min_p = 1}, dtype) == std::set{3});
}

TEST_CASE("sampling ends on extreme rows") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto filtered = [](const Floats& logits) { return Request{logits, 0.7F, 50, 0.9F, 0.01F}; };
  CHECK(sample(device, {filtered(Floats(300, NAN)),
                        filtered(with(300, 1, {{299, NAN}})),
                        filtered(Floats(300, -INFINITY)),
                        filtered(with(300, -INFINITY, {{130, -3e38F}})),
                        filtered(with(300, -3e38F, {{7, 3e38F}})),
                        {with(300, 1, {{9, 1.0078125F}}), 1e-44F}}) == Ints{-1, -1, -1, 130, 7, 9});
  CHECK(drawn(device, filtered(with(300, 9, {{4, INFINITY}, {200, INFINITY}}))) == std::set{4, 200});
}

TEST_CASE("a bad setting gives no token") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const Floats logits(9, 1);
  for (const Request& request : {Request{logits, -1}, {logits, NAN}, {logits, 1, 0, 90}, {logits, 1, 0, 1, -1}}) {
    if (device.is_gpu()) {
      CHECK(sample(device, {request}) == Ints{-1});
    } else {
      CHECK_THROWS_WITH(sample(device, {request}), contains("temperature must be finite"));
    }
  }
}

TEST_CASE("a row's token doesn't depend on its batch") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  std::minstd_rand engine;
  std::vector<Request> requests;
  for (int row = 0; row < 6; ++row) {
    Floats logits(5001);
    for (float& logit : logits) logit = static_cast<float>(engine() % 1000) / 100;
    requests.push_back({logits, 1, row % 2 * 30, row % 3 == 0 ? 1 : 0.8F, 0, row});
  }
  const Ints together = sample(device, requests);
  for (int row = 0; row < 6; ++row) CHECK(sample(device, {requests[row]}) == Ints{together[row]});
}

TEST_CASE("sampling adjusts the logits and accepts drafts, and their log-probabilities follow") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto integers = [&](const Ints& values, const Dims& shape) { return device.upload(values, shape, i32); };
  const Array row = device.upload(with(40, -INFINITY, {{1, 3}, {2, 2}, {33, 4}, {39, 0}}), {1, 40}, bf16);
  const TensorView logits = row.view({2, 40}, {0, 1});
  const Array tokens = device.empty({2}, i32), accepted = device.empty({1}, i32);
  const Array guess = device.upload(Floats(80, 0.025F), {2, 40}, f32), starts = integers({0, 2}, {2});
  kernels::Sample()({.logits = logits,
                     .tokens = tokens,
                     .top_k = integers({1}, {1}),
                     .seeds = device.upload(Ints{1}, {1}, i64),
                     .positions = integers({0, 1}, {2}),
                     .allowed = integers({-1, ~2}, {1, 2}),
                     .history = integers({1, -1, 1, 2}, {2, 2}),
                     .repetition_penalty = device.upload(Floats{2}, {1}, f32),
                     .drafts = integers({2, 39}, {2}),
                     .draft_probs = guess,
                     .acceptance = {{starts, accepted}}});
  CHECK(tokens.download<int>() == Ints{2, 1});
  CHECK(accepted.download<int>() == Ints{1});

  const Array own = device.empty({2}, f32), best = device.empty({2, 5}, i32), theirs = device.empty({2, 5}, f32);
  kernels::LogProbs()({logits, tokens, own, {{best, theirs}}});
  CHECK(best.download<int>() == Ints{33, 1, 2, 39, -1, 33, 1, 2, 39, -1});
  CHECK(std::abs(own.download<float>()[0] - 2 + std::log(std::exp(3) + std::exp(2) + std::exp(4) + 1)) < 1e-6);
  CHECK(theirs.download<float>()[2] == own.download<float>()[0]);
}

}  // namespace
}  // namespace tilejit::test
