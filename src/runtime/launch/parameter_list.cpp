#include "runtime/launch/parameter_list.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"
#include "runtime/artifact/numbers.hpp"

namespace tilejit::detail {
namespace {

using Kind = Parameter::Kind;

bool is_dtype(const Parameter& value) { return value.kind == Kind::dtype && value.bits < dtype_count; }

std::string type_text(const Parameter& type) {
  if (type.kind == Kind::text) return "a string";
  if (type.kind == Kind::dtype) return "a dtype, such as bf16";
  if (type.type == DType::boolean) return "true or false";
  return fmt::format("{} that fits in {}", is_float(type.type) ? "a number" : "an integer", type.type);
}

}  // namespace

std::vector<Parameter> to_parameters(std::span<const ParameterValue> values) {
  std::vector<Parameter> parameters(values.size());
  std::ranges::transform(values, parameters.begin(), to_parameter<ParameterValue>);
  return parameters;
}

std::string value_text(const Parameter& value) {
  if (value.kind == Kind::text) return fmt::format("\"{}\"", value.text);
  if (is_dtype(value)) return std::string(name_of(static_cast<DType>(value.bits)));
  return number_text(value.bits, value.kind == Kind::number ? value.type : DType::u8);
}

ParameterList::ParameterList(std::string kernel, std::vector<Parameter> types,
                             std::vector<ParameterDeclaration> declarations, KernelInterface interface)
    : kernel_(std::move(kernel)),
      interface_(interface.name),
      revision_(interface.revision),
      types_(std::move(types)),
      declarations_(std::move(declarations)) {
  for (const ParameterDeclaration& declaration : declarations_) names_.push_back(declaration.name_);
  if (types_.size() > max_shape_parameters) {
    fail("{} has {} parameters, and the limit is {}.", kernel_, types_.size(), max_shape_parameters);
  }
  if (!names_.empty() && names_.size() != types_.size()) {
    fail("{} has {} parameters but {} names; name all of them or none.", kernel_, types_.size(), names_.size());
  }
  for (const std::string& name : names_) {
    if (std::ranges::count(names_, name) > 1) fail("{} has two parameters named {}; rename one.", kernel_, name);
  }
  for (std::size_t i = 0; i < names_.size(); ++i) check_defaults(i);
}

std::string ParameterList::name_list() const {
  return names_.empty() ? "" : fmt::format(" ({})", fmt::join(names_, ", "));
}

std::uint64_t ParameterList::bits_of(std::size_t index, const Parameter& value) const {
  const Parameter& type = types_[index];
  if (type.kind == Kind::text && value.kind == Kind::text) return 0;
  if (type.kind == Kind::dtype && is_dtype(value)) return value.bits;
  if (type.kind == Kind::dtype && value.kind == Kind::text) {
    if (const auto dtype = parse_dtype(value.text)) return static_cast<Bits>(*dtype);
  }
  if (type.kind == Kind::number && value.kind == Kind::number) {
    if (const auto bits = fit_number(value.bits, value.type, type.type)) return *bits;
  }
  if (type.kind == Kind::number && value.kind == Kind::text && !names_.empty() && !value_names(index).empty()) {
    const std::vector<std::string>& valid = value_names(index);
    if (const auto found = std::ranges::find(valid, value.text); found != valid.end()) return found - valid.begin();
    fail("{}: parameter {} is {}, but must be one of {}.", kernel_, names_[index], value_text(value),
         fmt::join(valid, ", "));
  }
  fail("{}: parameter {} is {}, but must be {}.", kernel_, names_.empty() ? std::to_string(index + 1) : names_[index],
       value_text(value), type_text(type));
}

Parameter ParameterList::only_default(std::size_t index, std::span<const Parameter> earlier) const {
  const ParameterDeclaration& declared = declarations_[index];
  return declared.like_.empty() ? to_parameter(declared.defaults_[0]) : earlier[index_of(declared.like_)];
}

bool ParameterList::takes_list_of(std::size_t count) const {
  for (std::size_t i = count; i < types_.size(); ++i) {
    if (names_.empty() || !(follows_gpu(i) || has_one_default(i))) return false;
  }
  return count <= types_.size();
}

std::vector<Parameter> ParameterList::convert(std::span<const Parameter> values) const {
  if (!takes_list_of(values.size())) {
    fail("{} takes {} parameter{}{} but was given {}.", kernel_, types_.size(), types_.size() == 1 ? "" : "s",
         name_list(), values.size());
  }
  std::vector<Parameter> converted = types_;
  for (std::size_t i = 0; i < values.size(); ++i) {
    converted[i].bits = bits_of(i, values[i]);
    if (types_[i].kind == Kind::text) converted[i].text = values[i].text;
  }
  for (std::size_t i = values.size(); i < types_.size(); ++i) {
    const ParameterDeclaration& declared = declarations_[i];
    const Parameter value = follows_gpu(i) ? to_parameter(GpuTraits{}.*declared.trait_) : only_default(i, converted);
    converted[i].bits = bits_of(i, value);
    converted[i].text = value.text;
  }
  return converted;
}

std::string ParameterList::text_of(std::size_t index, const Parameter& value) const {
  const bool is_named = index < names_.size() && value.kind == Kind::number && is_integer(value.type) &&
                        value.bits < value_names(index).size();
  return is_named ? value_names(index)[value.bits] : value_text(value);
}

std::string ParameterList::call_text(std::span<const std::string> values) const {
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!values[i].empty()) parts.push_back((i < names_.size() ? names_[i] + '=' : "") + values[i]);
  }
  return fmt::format("{}({})", kernel_, fmt::join(parts, ", "));
}

std::string ParameterList::describe(std::span<const Parameter> values) const {
  std::vector<std::string> texts;
  for (const Parameter& value : values) texts.push_back(text_of(texts.size(), value));
  return call_text(texts);
}

std::vector<std::string> ParameterList::stored_names(std::span<const Parameter> values) const {
  std::vector<std::string> texts(values.size());
  std::ranges::transform(values, texts.begin(), value_text);
  std::vector<std::string> names{call_text(texts)};
  for (std::size_t count = values.size(); count-- > 0 && !names_.empty() && has_one_default(count);) {
    const Parameter usual = only_default(count, values);
    if (types_[count].kind == Kind::text ? usual.text != values[count].text
                                         : bits_of(count, usual) != bits_of(count, values[count]))
      break;
    names.push_back(call_text(std::span(texts).first(count)));
  }
  return names;
}

}  // namespace tilejit::detail
