#include "target/target.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include "base/error.hpp"
#include "target/architectures.hpp"

namespace tilejit {
namespace {

/// A word that may follow an architecture's name. It gives those of its features that the architecture has.
struct TargetOption {
  std::string_view word;
  Features features;
};

constexpr TargetOption target_options[] = {
    {"tma", {Feature::tma, Feature::stmatrix}},
};

Features features_from(const TargetOption& option, int capability) {
  const Architecture& row = architecture_of(capability);
  return option.features & (row.standard | row.optional);
}

std::vector<std::string_view> split_at_plus(std::string_view name) {
  std::vector<std::string_view> words;
  for (std::size_t end = 0; (end = name.find('+')) != std::string_view::npos; name.remove_prefix(end + 1))
    words.push_back(name.substr(0, end));
  words.push_back(name);
  return words;
}

Target parse_architecture(std::string_view architecture, std::string_view name) {
  int capability = 0;
  if (architecture.starts_with("sm_"))
    std::from_chars(architecture.data() + 3, architecture.data() + architecture.size(), capability);
  const std::string plain = fmt::format("sm_{}", capability);
  const Architecture& row = architecture_of(capability);
  const bool is_specific = !row.specific.empty() && architecture == plain + 'a';
  if ((architecture != plain && !is_specific) || capability < 80 || capability > 999) {
    fail("'{}' is not a target; use sm_80 or a later one, such as sm_89, sm_90 or sm_90a.", name);
  }
  // What the suffix means is known only for the capabilities that have a row.
  const Features features = is_specific && row.capability == capability ? row.standard | row.specific : row.standard;
  return {std::string(architecture), capability, features, row.shared_kib * 1024, row.limits, row.rates};
}

}  // namespace

Target parse_target(std::string_view name) {
  std::vector<std::string_view> words = split_at_plus(name);
  Target target = parse_architecture(words.front(), name);
  words.erase(words.begin());

  for (const TargetOption& option : target_options) {
    const Features features = features_from(option, target.capability);
    if (features.empty()) continue;
    if (std::erase(words, option.word) == 0 || target.features.contains(features)) continue;
    target.features = target.features | features;
    target.name += fmt::format("+{}", option.word);
  }
  if (!words.empty()) fail("'{}' is not a target: {} has no option '{}'.", name, target.architecture(), words.front());
  return target;
}

Target best_target(int capability) {
  // The suffix ties code to one GPU, which only wgmma is worth.
  const Architecture& row = architecture_of(capability);
  const bool is_specific = row.capability == capability && row.specific.contains({Feature::wgmma});
  return parse_target(fmt::format("sm_{}{}", capability, is_specific ? "a" : ""));
}

bool runs_on(const Target& target, int capability) {
  if (target.is_specific() || architecture_of(target.capability).is_tegra || architecture_of(capability).is_tegra) {
    return target.capability == capability;
  }
  return target.capability / 10 == capability / 10 && target.capability <= capability;
}

}  // namespace tilejit
