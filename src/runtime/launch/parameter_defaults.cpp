// The part of `ParameterList` that completes a call by name.
#include <fmt/format.h>

#include <algorithm>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "runtime/launch/parameter_list.hpp"

namespace tilejit::detail {

struct ParameterList::Covering {
  std::vector<const ParameterValue*> given;  ///< Null where it is omitted.
  const GpuTraits& gpu;
  const Visit& visit;
  std::vector<ParameterValue> chosen;  ///< For the first parameters.
};

std::size_t ParameterList::index_of(const std::string& name) const {
  const auto found = std::ranges::find(names_, name);
  if (found == names_.end()) fail("{}{} has no parameter named {}.", kernel_, name_list(), name);
  return static_cast<std::size_t>(found - names_.begin());
}

void ParameterList::check_defaults(std::size_t index) const {
  const ParameterDeclaration& declared = declarations_[index];
  const auto require = [&](bool holds, std::string_view rule) {
    if (!holds) fail("{}: parameter {} {}.", kernel_, names_[index], rule);
  };
  const auto is_number = [&](std::size_t i) { return types_[i].kind == Parameter::Kind::number; };
  const bool is_whole = is_number(index) && is_integer(types_[index].type);
  for (const ParameterValue& value : declared.defaults_) bits_of(index, to_parameter(value));
  require(declared.like_.empty() || index_of(declared.like_) < index, "is like another, which must come before it");
  require(declared.value_names_.empty() || is_whole, "has names for its values, so it must be an enum or an integer");
  require(declared.limit_ == ContextLimit::none || is_whole, "is limited by the context, so it must be an integer");
  if (!declared.value_names_.empty()) bits_of(index, to_parameter(declared.value_names_.size() - 1));
  if (declared.flag_.empty()) return;
  const std::size_t flag = index_of(declared.flag_);
  require(is_whole && !declared.buckets_.empty() && std::ranges::is_sorted(declared.buckets_),
          "must be an integer with ascending buckets");
  require(is_number(flag) && types_[flag].type == DType::boolean && declarations_[flag].defaults_.size() <= 1 &&
              declarations_[flag].like_.empty(),
          "goes in buckets by a flag, which must be a bool with at most one plain default");
}

std::vector<ParameterValue> ParameterList::choices(const Covering& covering) const {
  const std::size_t index = covering.chosen.size();
  const ParameterDeclaration& declared = declarations_[index];
  const ParameterValue* const given = covering.given[index];
  const auto is_set = [&](std::size_t flag) {
    const std::vector<ParameterValue>& defaults = declarations_[flag].defaults_;
    if (covering.given[flag] == nullptr && defaults.empty()) return false;
    return bits_of(flag, to_parameter(covering.given[flag] != nullptr ? *covering.given[flag] : defaults[0])) != 0;
  };
  if (!declared.flag_.empty() && is_set(index_of(declared.flag_))) {
    const std::vector<int>& buckets = declared.buckets_;
    if (given == nullptr) return {buckets.rbegin(), buckets.rend()};
    const auto value = static_cast<std::int64_t>(bits_of(index, to_parameter(*given)));
    if (value < 0) fail("{}: parameter {} is {}, but must not be negative.", kernel_, names_[index], value);
    return {*std::lower_bound(buckets.begin(), buckets.end() - 1, value)};
  }
  if (given != nullptr) return {*given};
  if (!declared.like_.empty()) return {covering.chosen[index_of(declared.like_)]};
  if (declared.trait_ != nullptr) return {covering.gpu.*declared.trait_};
  if (declared.defaults_.empty()) fail("{}: parameter {} is missing.", kernel_, names_[index]);
  return declared.defaults_;
}

bool ParameterList::cover_rest(Covering& covering) const {
  if (covering.chosen.size() == names_.size()) return covering.visit(covering.chosen);
  for (ParameterValue& value : choices(covering)) {
    covering.chosen.push_back(std::move(value));
    if (!cover_rest(covering)) return false;
    covering.chosen.pop_back();
  }
  return true;
}

void ParameterList::cover(std::span<const NamedParameter> values, const GpuTraits& gpu, const Visit& visit) const {
  if (names_.size() != types_.size()) {
    fail("{}'s parameters have no names; give them to its Jit, or pass the values by position.", kernel_);
  }
  Covering covering{std::vector<const ParameterValue*>(names_.size()), gpu, visit, {}};
  for (const NamedParameter& value : values) {
    const ParameterValue*& slot = covering.given[index_of(value.name)];
    if (slot != nullptr) fail("{}: parameter {} is given twice.", kernel_, value.name);
    slot = &value.value;
  }
  cover_rest(covering);
}

std::vector<ParameterValue> ParameterList::arrange(std::span<const NamedParameter> values, const GpuTraits& gpu) const {
  std::vector<ParameterValue> first;
  cover(values, gpu, [&](const std::vector<ParameterValue>& complete) {
    first = complete;
    return false;
  });
  return first;
}

std::string ParameterList::describe_briefly(std::span<const ParameterValue> values) const {
  const std::vector<Parameter> typed = convert(to_parameters(values));
  const auto goes_without_saying = [&](std::size_t index) {
    const ParameterDeclaration& declared = declarations_[index];
    const std::uint64_t bits = typed[index].bits;
    if (!declared.like_.empty()) return bits == typed[index_of(declared.like_)].bits;
    return follows_gpu(index) ||
           (declared.defaults_.size() == 1 && bits == bits_of(index, to_parameter(declared.defaults_[0])));
  };
  std::vector<std::string> texts(typed.size());
  for (std::size_t i = 0; i < typed.size(); ++i) {
    if (names_.empty() || !goes_without_saying(i)) texts[i] = text_of(i, typed[i]);
  }
  return call_text(texts);
}

std::string ParameterList::default_text(std::size_t index) const {
  const ParameterDeclaration& declared = declarations_[index];
  std::vector<std::string> texts;
  for (const ParameterValue& value : declared.defaults_) {
    const std::uint64_t bits = bits_of(index, to_parameter(value));
    texts.push_back(bits < declared.value_names_.size() ? declared.value_names_[bits]
                                                        : value_text(to_parameter(value)));
  }
  std::string text =
      texts.empty() ? "required" : fmt::format("{}{}", texts.size() > 1 ? "each of " : "", fmt::join(texts, ", "));
  if (declared.trait_ != nullptr) text = "from the GPU";
  if (!declared.like_.empty()) text = fmt::format("like {}", declared.like_);
  if (declared.flag_.empty()) return text;
  return fmt::format("{}; with {}, each of {}", text, declared.flag_, fmt::join(declared.buckets_, ", "));
}

}  // namespace tilejit::detail
