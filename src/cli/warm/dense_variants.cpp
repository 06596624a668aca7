#include "cli/warm/dense_variants.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <random>

#include "base/error.hpp"
#include "runtime/artifact/binding.hpp"
#include "runtime/artifact/classify.hpp"
#include "runtime/artifact/geometry.hpp"

namespace tilejit::cli {
namespace {

constexpr std::size_t max_variants = 64;

/// Every remainder that matters to alignment, and sizes on both sides of the usual tiles.
constexpr std::array<std::int64_t, 16> trial_extents{1, 2, 3, 4, 5, 6, 8, 16, 17, 18, 20, 24, 32, 64, 384, 2048};
/// Up to this many dynamic extents get every combination of those, and the others random ones.
constexpr std::size_t exhausted_extents = 3;

/// Nothing if no launch could have these values, or only one on empty or huge tensors.
std::optional<Variant> variant_at(const Signature& signature, const LaunchValues& values, const Variant& usual) try {
  Variant variant;
  for (const auto* specs : {&signature.parameters, &signature.workspaces}) {
    for (const ParameterSpec& spec : *specs) {
      Dims shape;
      for (const Formula& extent : spec.shape) shape.push_back(evaluate(extent, values));
      const bool empty = element_count(shape) == 0;
      BoundArgument bound;
      const ViewClass found =
          spec.is_scalar ? ViewClass{} : bind_view(nullptr, spec.dtype, shape, dense_strides(shape), bound);
      const ViewClass& expected = usual[variant.size()];
      const bool unusual =
          (found.wide && !expected.wide) || (empty && expected.mappable && specs == &signature.parameters);
      if (unusual || found.alignment < std::min(spec.alignment, 16)) return std::nullopt;
      variant.push_back(found);
    }
  }
  return variant;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace

std::vector<Variant> dense_variants(const Signature& signature) {
  std::vector<Variant> variants{default_variant(signature)};
  std::vector<std::size_t> slots(signature.dynamics.size());
  std::iota(slots.begin(), slots.end(), 0);
  slots.push_back(slots.size() + signature.parameters.size());  // the number of SMs
  std::size_t trials = 1;
  for (std::size_t i = 0; i < std::min(slots.size(), exhausted_extents); ++i) trials *= trial_extents.size();

  std::mt19937 random(0);
  LaunchValues values;
  values.fill(1);
  for (std::size_t trial = 0; trial < trials; ++trial) {
    for (std::size_t i = 0, digits = trial; i < slots.size(); ++i, digits /= trial_extents.size()) {
      values[slots[i]] = trial_extents[(i < exhausted_extents ? digits : random()) % trial_extents.size()];
    }
    std::optional<Variant> variant = variant_at(signature, values, variants.front());
    if (!variant || std::ranges::count(variants, *variant) > 0) continue;
    if (variants.size() == max_variants) {
      fail("its dynamic extents allow more than {} variants; name those that you need with the key 'variant'.",
           max_variants);
    }
    variants.push_back(std::move(*variant));
  }
  return variants;
}

}  // namespace tilejit::cli
