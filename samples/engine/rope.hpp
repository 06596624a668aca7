#pragma once
#include <vector>

#include "fields.hpp"

namespace engine {

/// The rotary embedding, with its scaling for long contexts.
struct Rope {
  /// Reads `rope_parameters`, or the older `rope_theta` and `rope_scaling`.
  static Rope read(Fields& config, int head_size, double usual_base);

  /// [positions, head size]: the cosines, and then the sines.
  std::vector<float> table(int positions) const;

  std::vector<double> frequencies;  ///< In radians for each position.
  double amplitude = 1;
};

}  // namespace engine
