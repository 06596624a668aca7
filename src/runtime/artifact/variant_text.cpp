#include "runtime/artifact/variant_text.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <utility>

#include "base/error.hpp"
#include "runtime/artifact/classify.hpp"

namespace tilejit {
namespace {

/// Removes the text up to the first `separator`, and returns it without the spaces around it.
std::string_view take_until(std::string_view& text, char separator) {
  std::string_view item = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(item.size() + 1, text.size()));
  while (item.starts_with(' ')) item.remove_prefix(1);
  while (item.ends_with(' ')) item.remove_suffix(1);
  return item;
}

/// Beyond every valid number, if it isn't one.
unsigned number_in(std::string_view text) {
  unsigned number = ~0U;
  return std::from_chars(text.begin(), text.end(), number).ptr == text.end() ? number : ~0U;
}

ViewClass parse_class(std::string_view item, const Signature& signature, std::size_t index) {
  const auto& parameters = signature.parameters;
  const bool is_parameter = index < parameters.size();
  const ParameterSpec& spec = is_parameter ? parameters[index] : signature.workspaces[index - parameters.size()];
  const auto reject = [&, item](std::string_view rule) {
    fail("{}: the variant has '{}' for argument {}, but {}.", signature.name, item, spec.name, rule);
  };
  const unsigned alignment = number_in(take_until(item, '+')), least = size_of(storage_type(spec.dtype));
  if (alignment != 0 && (alignment < least || alignment > 16 || !std::has_single_bit(alignment))) {
    reject(fmt::format("it must begin with a power of two from {} to 16, or 0 for a last stride other than 1", least));
  }
  ViewClass result{.alignment = static_cast<std::uint8_t>(alignment)};
  while (!item.empty()) {
    const std::string_view flag = take_until(item, '+');
    if (flag == "wide") {
      result.wide = true;
    } else if (flag == "unmappable") {
      result.mappable = false;
    } else if (flag.starts_with("same")) {
      const unsigned first = number_in(flag.substr(4));
      if (!is_parameter || first >= index || parameters[first].is_scalar || parameters[first].dtype != spec.dtype ||
          parameters[first].shape.size() != spec.shape.size()) {
        reject("+same must name an earlier tensor of its dtype and rank, counting from 0");
      }
      result.same_as = static_cast<std::int8_t>(first);
    } else {
      reject("only +wide, +unmappable and +sameN may follow the alignment");
    }
  }
  if (spec.is_scalar && result != ViewClass{}) reject("a scalar's item is 16 or *");
  return result;
}

}  // namespace

std::string to_string(std::span<const ViewClass> variant) {
  std::string text;
  for (const auto [alignment, wide, mappable, same_as] : variant) {
    text +=
        fmt::format("{}{}{}{}", text.empty() ? "" : ",", alignment, wide ? "+wide" : "", mappable ? "" : "+unmappable");
    if (same_as >= 0) text += fmt::format("+same{}", same_as);
  }
  return text;
}

Variant parse_variant(std::string_view text, const Signature& signature) {
  Variant variant = default_variant(signature);
  for (std::size_t index = 0; !text.empty(); ++index) {
    const std::string_view item = take_until(text, ',');
    // A recording may list workspaces that another release of the kernel does without.
    if (index >= variant.size() && item != "16") {
      fail("{}: the variant has too many items; it takes one for each of {} arguments.", signature.name,
           variant.size());
    }
    if (index < variant.size() && item != "*") {
      variant[index] = parse_class(item, signature, index);
    }
  }
  return variant;
}

}  // namespace tilejit
