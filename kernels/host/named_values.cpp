#include "host/named_values.hpp"

#include <fmt/format.h>

#include <bit>
#include <limits>

namespace tilejit::kernels {
namespace {

bool is_real(const Number& number) { return number.dtype() == DType::f32 || number.dtype() == DType::f64; }

/// Exact for all that an option can hold.
double value_of(const Number& number) {
  if (number.dtype() == DType::f32) return std::bit_cast<float>(static_cast<std::uint32_t>(number.bits()));
  if (number.dtype() == DType::f64) return std::bit_cast<double>(number.bits());
  if (number.dtype() == DType::u64) return static_cast<double>(number.bits());
  return static_cast<double>(static_cast<std::int64_t>(number.bits()));
}

std::optional<double> whole_number(const NamedValue& given, double least, double most) {
  const auto* number = std::get_if<Number>(&given.value);
  if (number == nullptr || is_real(*number) || value_of(*number) < least || value_of(*number) > most)
    return std::nullopt;
  return value_of(*number);
}

}  // namespace

const NamedValue* NamedValues::find(std::string_view name) const {
  const auto found = std::ranges::find(values_, name, &NamedValue::name);
  return found != values_.end() ? &*found : nullptr;
}

const NamedValue* NamedValues::take(std::string_view name) {
  if (taken_ == values_.size()) return nullptr;
  const NamedValue* const found = find(name);
  if (found != nullptr) ++taken_;
  return found;
}

TensorView NamedValues::argument(std::string_view name, std::type_identity<TensorView> /*type*/) {
  const std::optional<TensorView> view = argument(name, std::type_identity<std::optional<TensorView>>());
  if (!view) throw Error(fmt::format("{}: argument {} is missing.", operation_, name));
  return *view;
}

std::optional<TensorView> NamedValues::argument(std::string_view name,
                                                std::type_identity<std::optional<TensorView>> /*type*/) {
  const NamedValue* const given = take(name);
  if (given == nullptr) return std::nullopt;
  if (const auto* view = std::get_if<TensorView>(&given->value)) return *view;
  refuse("argument", *given, "a tensor");
}

std::vector<Argument> NamedValues::argument(std::string_view name, std::type_identity<std::vector<Argument>> /*type*/) {
  std::vector<Argument> all;
  for (const NamedValue& given : values_) {
    if (given.name != name) continue;
    if (std::holds_alternative<std::string_view>(given.value)) refuse("argument", given, "a tensor or a number");
    const auto* view = std::get_if<TensorView>(&given.value);
    all.push_back(view != nullptr ? Argument(*view) : Argument(std::get<Number>(given.value)));
  }
  taken_ += all.size();
  return all;
}

void NamedValues::convert(const NamedValue& given, bool& option) const {
  const std::optional<double> value = whole_number(given, 0, 1);
  if (!value) refuse("option", given, "true or false");
  option = *value != 0;
}

void NamedValues::convert(const NamedValue& given, int& option) const {
  const std::optional<double> value =
      whole_number(given, std::numeric_limits<int>::min(), std::numeric_limits<int>::max());
  if (!value) refuse("option", given, "an integer that fits in i32");
  option = static_cast<int>(*value);
}

// One that rounded to 0 would pass for the default. Infinities are left to the operation's own check.
void NamedValues::convert(const NamedValue& given, float& option) const {
  const auto* number = std::get_if<Number>(&given.value);
  const double value = number != nullptr ? value_of(*number) : 0;
  if (number == nullptr || (value != 0 && static_cast<float>(value) == 0))
    refuse("option", given, "a number that fits in f32");
  option = static_cast<float>(value);
}

void NamedValues::convert(const NamedValue& given, DType& option) const {
  const auto* text = std::get_if<std::string_view>(&given.value);
  const std::optional<DType> dtype = text != nullptr ? parse_dtype(*text) : std::nullopt;
  if (!dtype) refuse("option", given, "a dtype's name, such as bf16");
  option = *dtype;
}

std::size_t NamedValues::enumerator(const NamedValue& given, std::span<const std::string_view> names) const {
  const auto* text = std::get_if<std::string_view>(&given.value);
  const auto found = text != nullptr ? std::ranges::find(names, *text) : names.end();
  if (found == names.end()) refuse("option", given, fmt::format("one of {}", fmt::join(names, ", ")));
  return static_cast<std::size_t>(found - names.begin());
}

void NamedValues::refuse(std::string_view kind, const NamedValue& given, std::string_view rule) const {
  std::string shown = "a tensor";
  if (const auto* text = std::get_if<std::string_view>(&given.value)) shown = fmt::format("\"{}\"", *text);
  if (const auto* number = std::get_if<Number>(&given.value)) shown = fmt::format("{}", value_of(*number));
  throw Error(fmt::format("{}: {} {} is {}, but must be {}.", operation_, kind, given.name, shown, rule));
}

void NamedValues::refuse_rest(std::span<const std::string_view> known) const {
  const auto is_unknown = [&](const NamedValue& given) { return std::ranges::count(known, given.name) == 0; };
  if (const auto unknown = std::ranges::find_if(values_, is_unknown); unknown != values_.end()) {
    throw Error(fmt::format("{} has no argument or option named {}. It has: {}.", operation_, unknown->name,
                            fmt::join(known, ", ")));
  }
  const auto is_repeated = [&](const NamedValue& given) { return given.name != "extra" && find(given.name) != &given; };
  throw Error(fmt::format("{}: {} is given twice.", operation_, std::ranges::find_if(values_, is_repeated)->name));
}

}  // namespace tilejit::kernels
