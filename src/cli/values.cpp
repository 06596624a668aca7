#include "cli/values.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "cli/spelling.hpp"
#include "runtime/artifact/numbers.hpp"

namespace tilejit::cli {
namespace {

/// "float" is left out: it means f32 in C++ and PyTorch, but f64 in NumPy.
constexpr std::pair<std::string_view, DType> dtype_aliases[] = {
    {"fp16", DType::f16},         {"float16", DType::f16},   {"half", DType::f16},           {"bfloat16", DType::bf16},
    {"fp32", DType::f32},         {"float32", DType::f32},   {"fp64", DType::f64},           {"float64", DType::f64},
    {"double", DType::f64},       {"fp8_e4m3", DType::e4m3}, {"float8_e4m3fn", DType::e4m3}, {"fp8_e5m2", DType::e5m2},
    {"float8_e5m2", DType::e5m2}, {"int8", DType::i8},       {"uint8", DType::u8},           {"int16", DType::i16},
    {"uint16", DType::u16},       {"int32", DType::i32},     {"uint32", DType::u32},         {"int64", DType::i64},
    {"uint64", DType::u64},       {"bool", DType::boolean}};

template <class T>
std::optional<T> whole_text_as(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::string numeral(std::string_view text) {
  const std::string word = folded(text);
  return word.starts_with('+') && !word.starts_with("+-") ? word.substr(1) : word;
}

/// An i64, or a u64 where that is too small.
Number read_whole_number(std::string_view text) {
  const std::string word = numeral(text);
  if (const auto value = whole_text_as<std::int64_t>(word)) return *value;
  if (const auto value = whole_text_as<std::uint64_t>(word)) return *value;
  const auto real = whole_text_as<double>(word);
  // From 2^53 up, the double may not be the number that was written.
  if (!real || *real != std::trunc(*real) || std::abs(*real) >= 0x1p53) {
    fail("{} is not an integer of up to 64 bits.", in_quotes(text));
  }
  return static_cast<std::int64_t>(*real);
}

/// Read in its own precision: rounding twice can miss the value that a recording printed.
template <class Real>
Number read_real(std::string_view text) {
  const auto value = whole_text_as<Real>(numeral(text));
  if (!value) fail("{} is not a number that {} can hold.", in_quotes(text), detail::host_dtype<Real>());
  return *value;
}

Number read_number(std::string_view text, DType type) {
  if (type == DType::boolean) return read_boolean(text);
  if (type == DType::f32) return read_real<float>(text);
  if (type == DType::f64) return read_real<double>(text);
  const Number number = read_whole_number(text);
  if (!fit_number(number.bits(), number.dtype(), type)) fail("{} doesn't fit in {}.", in_quotes(text), type);
  return number;
}

}  // namespace

Jit read_kernel(std::string_view name) {
  const std::vector<Jit> kernels = registered_kernels();
  std::vector<std::string> names(kernels.size());
  std::ranges::transform(kernels, names.begin(), &Jit::name);
  if (std::ranges::count(names, name) == 0) name = trimmed(name);
  if (std::ranges::count(names, name) == 0) fail("{} Your own need --plugin.", unknown("kernel", name, names));
  return find_kernel(name);
}

Target read_target(std::string_view text) {
  std::string name = folded(text);
  if (name.starts_with("sm") && !name.starts_with("sm_")) name = fmt::format("sm_{}", name.substr(2));
  try {
    return parse_target(name);
  } catch (const Error&) {
    if (name.find('+') != std::string::npos) throw;
    const std::vector<std::string> usual{"sm_90a", "sm_90",  "sm_90+tma", "sm_80",  "sm_86",  "sm_87",
                                         "sm_89",  "sm_100", "sm_100a",   "sm_120", "sm_120a"};
    fail("{}", unknown("target", text, usual));
  }
}

DType read_dtype(std::string_view text) {
  std::string name = folded(text);
  if (constexpr std::string_view prefix = "torch."; name.starts_with(prefix)) name.erase(0, prefix.size());
  if (const auto dtype = parse_dtype(name)) return *dtype;
  for (const auto& [alias, dtype] : dtype_aliases) {
    if (alias == name) return dtype;
  }
  std::vector<std::string> names;
  for (const detail::DTypeRow& row : detail::dtype_rows) names.emplace_back(row.name);
  fail("{}", unknown("dtype", text, names));
}

std::int64_t read_integer(std::string_view text, std::int64_t least, std::int64_t most) {
  const auto value = static_cast<std::int64_t>(read_number(text, DType::i64).bits());
  if (value < least || value > most) fail("{} is not from {} to {}.", value, least, most);
  return value;
}

bool read_boolean(std::string_view text) {
  const std::string word = folded(text);
  const auto number = whole_text_as<double>(word);
  if (word == "true" || number == 1) return true;
  if (word == "false" || number == 0) return false;
  fail("{} is neither true nor false.", in_quotes(text));
}

ParameterValue read_value(const detail::ParameterList& parameters, std::size_t index, std::string_view text) {
  const detail::Parameter& type = parameters.types()[index];
  if (type.kind == detail::Parameter::Kind::text) return std::string(text);
  if (type.kind == detail::Parameter::Kind::dtype) return read_dtype(text);
  if (!parameters.names().empty() && !parameters.value_names(index).empty() && !whole_text_as<double>(numeral(text))) {
    const std::vector<std::string>& names = parameters.value_names(index);
    const auto found = std::ranges::find(names, folded(text), folded);
    if (found == names.end()) fail("{}", unknown("value", text, names));
    return found - names.begin();
  }
  return read_number(text, type.type);
}

}  // namespace tilejit::cli
