#include "runtime/launch/bundle_lookup.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/artifact/requirements.hpp"
#include "runtime/artifact/variant_text.hpp"

namespace tilejit::detail {
namespace {

using cache::BundledCode;
using cache::BundledFunction;
using cache::StoredParameter;

constexpr std::string_view remedy =
    "Add it to the manifest, or record this workload, and make the bundle again with tilejit warm.";

/// Code with a feature that the target leaves out is no stand-in, even if the GPU could run it.
bool runs_where(const std::string& compiled_for, const Target& target) {
  if (compiled_for == target.name) return true;
  const Target other = parse_target(compiled_for);
  return runs_on(other, target.capability) && target.features.contains(other.features);
}

/// Whether code that was compiled for the class `assumed` is right for a view of the class `given`.
bool covers(const ViewClass& assumed, const ViewClass& given) {
  return assumed.alignment <= given.alignment && (assumed.wide || !given.wide) &&
         (!assumed.mappable || given.mappable) && assumed.same_as == given.same_as;
}

bool is_made_for(const BundledCode& code, std::span<const ViewClass> variant, const Target& target) {
  return runs_where(code.artifact.target, target) && std::ranges::equal(code.variant, variant, covers);
}

/// Higher for code that is likely to be faster.
auto speed_of(const BundledCode& code) {
  int assumed = 0;
  for (const ViewClass& view : code.variant) assumed += view.alignment + int{view.mappable} + int{!view.wide};
  const Target target = parse_target(code.artifact.target);
  return std::tuple(target.capability, target.is_specific(), target.name.size(), assumed);
}

bool differ(const StoredParameter& a, const StoredParameter& b) { return a.bits != b.bits || a.text != b.text; }

/// 0 for equal values and 2 for unlike ones. Two numbers are from 1 to 2 apart, by their ratio.
double distance(const StoredParameter& a, const StoredParameter& b) {
  if (!differ(a, b)) return 0;
  if (a.kind != Parameter::Kind::number || b.kind != Parameter::Kind::number) return 2;
  const double x = to_double(a.bits, a.type), y = to_double(b.bits, b.type);
  return 1 + std::fmin(std::abs(x - y) / (std::abs(x) + std::abs(y)), 1);
}

/// The fewest differences first, and then the smallest.
std::pair<int, double> distance(const BundledFunction& function, const Call& call) {
  std::pair<int, double> total;
  for (std::size_t i = 0; i < call.values.size(); ++i) {
    total.first += int{differ(function.parameters[i], call.values[i])};
    total.second += distance(function.parameters[i], call.values[i]);
  }
  return total;
}

std::string nearest_parameters(const cache::BundledKernel& kernel, const Call& call) {
  const BundledFunction& nearest =
      *std::ranges::min_element(kernel.functions, {}, [&](const auto& function) { return distance(function, call); });
  const std::vector<std::string>& names = call.kernel->names();
  const std::vector<Parameter> here = cache::borrow(call.values), there = cache::borrow(nearest.parameters);
  std::vector<std::string> differences;
  for (std::size_t i = 0; i < call.values.size(); ++i) {
    if (!differ(nearest.parameters[i], call.values[i])) continue;
    differences.push_back(fmt::format("parameter {} is {} here and {} in the nearest entry",
                                      names.empty() ? std::to_string(i + 1) : names[i],
                                      call.kernel->text_of(i, here[i]), call.kernel->text_of(i, there[i])));
  }
  return fmt::format("{}", fmt::join(differences, "; "));
}

/// The arguments that `code` isn't right for.
std::vector<std::string> unlike_views(const BundledCode& code, std::span<const ViewClass> variant) {
  const Signature& signature = code.artifact.signature;
  std::vector<std::string> differences;
  for (std::size_t i = 0; i < std::min(variant.size(), code.variant.size()); ++i) {
    if (code.variant[i] == variant[i]) continue;
    const std::size_t count = signature.parameters.size();
    differences.push_back(fmt::format("argument {} has the variant {} here and {} in the nearest entry",
                                      (i < count ? signature.parameters[i] : signature.workspaces[i - count]).name,
                                      tilejit::to_string(variant.subspan(i, 1)),
                                      tilejit::to_string(std::span(code.variant).subspan(i, 1))));
  }
  return differences;
}

std::string nearest_code(std::span<const BundledCode* const> codes, std::span<const ViewClass> variant,
                         const Target& target) {
  std::set<std::string> targets;
  std::vector<std::string> fewest;
  for (const BundledCode* code : codes) {
    targets.insert(code->artifact.target);
    if (!runs_where(code->artifact.target, target)) continue;
    const std::string lack = lack_of_room(code->artifact, target.capability);
    if (!lack.empty() && is_made_for(*code, variant, target)) return lack;
    std::vector<std::string> differences = unlike_views(*code, variant);
    if (fewest.empty() || (!differences.empty() && differences.size() < fewest.size())) fewest = std::move(differences);
  }
  if (fewest.empty()) return fmt::format("the target is {} here and {} there", target.name, fmt::join(targets, ", "));
  return fmt::format("{}; this call's whole variant is \"{}\"", fmt::join(fewest, "; "), tilejit::to_string(variant));
}

std::string missing(const cache::Bundle& bundle, const Call& call, std::string_view reason) {
  return fmt::format("{} is not in the bundle '{}': {}. {}", to_string(call), bundle.path(), reason, remedy);
}

}  // namespace

const Artifact* find_code(const cache::Bundle& bundle, const cache::Digest& trace, std::span<const ViewClass> variant,
                          const Target& target, bool or_slower) {
  const BundledCode* best = nullptr;
  for (const BundledCode* code : bundle.codes(trace)) {
    if (code->artifact.target == target.name && std::ranges::equal(code->variant, variant)) return &code->artifact;
    const bool is_right =
        or_slower && is_made_for(*code, variant, target) && shared_bytes_needed(code->artifact) <= target.shared_bytes;
    if (is_right && (best == nullptr || speed_of(*code) > speed_of(*best))) best = code;
  }
  return best != nullptr ? &best->artifact : nullptr;
}

bool is_edited(const cache::Bundle& bundle, const Specialization& code) {
  return bundle.codes(code.trace()).empty() &&
         bundle.function(code.call().kernel->kernel(), code.call().values) != nullptr;
}

std::string explain_miss(const cache::Bundle& bundle, const Specialization& code, std::span<const ViewClass> variant,
                         const Target& target) {
  if (const auto codes = bundle.codes(code.trace()); !codes.empty()) {
    return missing(bundle, code.call(), nearest_code(codes, variant, target));
  }
  if (!is_edited(bundle, code)) return explain_absence(bundle, code.call());
  const std::string& release = bundle.contents().release;
  const std::string or_upgraded =
      release == cache::release()
          ? ""
          : fmt::format(", or tilejit {} traces it differently from {}", cache::release(), release);
  return fmt::format(
      "{} has been edited since the bundle '{}' was made{}. Make the bundle again, or launch the code that it has "
      "through Bundle::kernel.",
      code.label(), bundle.path(), or_upgraded);
}

std::string explain_absence(const cache::Bundle& bundle, const Call& call) {
  const cache::BundledKernel* kernel = bundle.kernel(call.kernel->kernel());
  if (kernel == nullptr) return missing(bundle, call, "its kernels are: " + kernel_names(bundle));
  if (const std::size_t count = kernel->functions.front().parameters.size(); count != call.values.size()) {
    return missing(bundle, call, fmt::format("the kernel of that name has {} parameters there", count));
  }
  return missing(bundle, call, nearest_parameters(*kernel, call));
}

std::string explain_too_new(const cache::Bundle& bundle, const Artifact& code) {
  return fmt::format("{} is compiled again: this driver can't load the code of NVRTC {} in the bundle '{}'.",
                     code.label, version_text(code.nvrtc_version), bundle.path());
}

std::string kernel_names(const cache::Bundle& bundle) {
  std::string names;
  for (const cache::BundledKernel& kernel : bundle.contents().kernels)
    names += (names.empty() ? "" : ", ") + kernel.name;
  return names.empty() ? "none" : names;
}

}  // namespace tilejit::detail
