#include "target/target.hpp"

#include <charconv>

#include "base/error.hpp"

namespace tilejit {
namespace {

/// An SM's shared memory, less the 1 KiB that the driver keeps for each block.
int shared_bytes_of(int capability) {
  if (capability == 80 || capability == 87) return 163 * 1024;
  if (capability >= 90 && capability < 120) return 227 * 1024;
  return 99 * 1024;
}

/// Orin and Thor share no cubins with the other GPUs of their families.
bool is_tegra(int capability) { return capability == 87 || capability == 101; }

}  // namespace

Target parse_target(std::string_view name) {
  int capability = 0;
  if (name.starts_with("sm_")) std::from_chars(name.data() + 3, name.data() + name.size(), capability);
  const std::string plain = fmt::format("sm_{}", capability);
  const bool known = name == plain || (capability >= 90 && name == plain + 'a');
  if (!known || capability < 80 || capability > 999) {
    fail("'{}' is not a target; use sm_80 or a later one, such as sm_89, sm_90 or sm_90a.", name);
  }
  return {std::string(name), capability, name == "sm_90a", shared_bytes_of(capability)};
}

Target best_target(int capability) {
  return parse_target(fmt::format("sm_{}{}", capability, capability == 90 ? "a" : ""));
}

bool runs_on(const Target& target, int capability) {
  if (target.name.ends_with('a') || is_tegra(target.capability) || is_tegra(capability)) {
    return target.capability == capability;
  }
  return target.capability / 10 == capability / 10 && target.capability <= capability;
}

}  // namespace tilejit
