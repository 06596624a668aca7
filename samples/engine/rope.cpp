#include "rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace engine {
namespace {

constexpr double turn = 2 * std::numbers::pi;

/// Every scaling slows the pairs that turn too seldom in the trained context, and keeps the fast ones.
void slow_down(double& frequency, double factor, double share) {
  frequency = std::lerp(frequency, frequency / factor, std::clamp(share, 0.0, 1.0));
}

void scale_as_llama3(Fields& given, double factor, Rope& rope) {
  const auto few = given.get<double>("low_freq_factor"), many = given.get<double>("high_freq_factor");
  if (few <= 0) given.refuse("low_freq_factor", "above 0");
  if (many <= few) given.refuse("high_freq_factor", "above low_freq_factor");
  const int trained = given.count("original_max_position_embeddings");
  for (double& frequency : rope.frequencies)
    slow_down(frequency, factor, (many - frequency * trained / turn) / (many - few));
}

void scale_as_yarn(Fields& given, double factor, double base, Rope& rope) {
  const int trained = given.count("original_max_position_embeddings"),
            pairs = static_cast<int>(rope.frequencies.size());
  const auto pair_with = [&](const std::string& name, double usual) {
    const double turns = given.get(name, usual);
    if (turns <= 0) given.refuse(name, "above 0");
    return pairs * std::log(trained / (turns * turn)) / std::log(base);
  };
  double first = pair_with("beta_fast", 32), last = pair_with("beta_slow", 1);
  if (given.get("truncate", !given.is_null("truncate"))) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2.0 * pairs - 1);
  for (int pair = 0; pair < pairs; ++pair)
    slow_down(rope.frequencies[pair], factor, (pair - first) / (last != first ? last - first : 0.001));
  rope.amplitude = given.get("attention_factor", 1 + std::log(factor) / 10);
}

}  // namespace

Rope Rope::read(Fields& config, int head_size, double usual_base) {
  Fields given = config.child(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const double base = given.get("rope_theta", config.get("rope_theta", usual_base));
  if (base <= 1) (given.has("rope_theta") ? given : config).refuse("rope_theta", "above 1");
  Rope rope;
  for (int pair = 0; pair < head_size / 2; ++pair) rope.frequencies.push_back(std::pow(base, -2.0 * pair / head_size));

  const std::string key = given.has("rope_type") ? "rope_type" : "type", kind = given.get<std::string>(key, "default");
  if (kind != "default") {
    if (kind != "linear" && kind != "llama3" && kind != "yarn") given.refuse(key, "default, linear, llama3 or yarn");
    const auto factor = given.get<double>("factor");
    if (factor < 1) given.refuse("factor", "1 or more");
    if (kind == "llama3") {
      scale_as_llama3(given, factor, rope);
    } else if (kind == "yarn") {
      scale_as_yarn(given, factor, base, rope);
    } else {
      for (double& frequency : rope.frequencies) frequency /= factor;
    }
  }
  config.require("partial_rotary_factor", 1);
  given.require("partial_rotary_factor", 1);
  given.ignore({"type"});
  given.refuse_rest();
  return rope;
}

std::vector<float> Rope::table(int positions) const {
  std::vector<float> values;
  for (int position = 0; position < positions; ++position) {
    for (const double frequency : frequencies)
      values.push_back(static_cast<float>(amplitude * std::cos(position * frequency)));
    for (const double frequency : frequencies)
      values.push_back(static_cast<float>(amplitude * std::sin(position * frequency)));
  }
  return values;
}

}  // namespace engine
