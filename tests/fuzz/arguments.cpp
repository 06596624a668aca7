#include "fuzz/arguments.hpp"

#include <fmt/format.h>

#include <cmath>
#include <functional>
#include <random>

#include "base/dtype.hpp"
#include "base/math.hpp"
#include "runtime/launch/backend.hpp"

namespace tilejit::fuzz {
namespace {

constexpr std::size_t guard_bytes = 512;
constexpr std::byte poison{0x6b};  // large in every dtype
constexpr int most_differences_shown = 4;

/// Gives each element's position and its distance in bytes from the first.
void for_each_element(const ArgumentSpec& spec, const std::function<void(const Shape&, std::int64_t)>& visit) {
  Shape position(spec.shape.size());
  for (std::int64_t left = product(spec.shape); left > 0; --left) {
    const std::int64_t offset = std::inner_product(position.begin(), position.end(), spec.strides.begin(), 0);
    visit(position, offset * size_of(spec.dtype));
    for (int dim = count_of(position) - 1; dim >= 0 && ++position[dim] == spec.shape[dim]; --dim) position[dim] = 0;
  }
}

/// The first stride on a device. Stretching it keeps its alignment.
std::int64_t first_stride(const ArgumentSpec& spec) {
  constexpr std::int64_t span = std::int64_t{9} << 28;
  return spec.strides[0] + (spec.is_wide ? round_up<std::int64_t>(span / (spec.shape[0] - 1), 16) : 0);
}

Bits odd_value(const ArgumentSpec& spec, std::mt19937_64& random) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Bits sign = Bits{1} << (8 * size_of(spec.dtype) - 1);
  // Conversion to fp8 saturates.
  const Bits top = spec.dtype == DType::e5m2   ? 0x7c
                   : spec.dtype == DType::e4m3 ? 0x7f
                                               : from_double(infinity, spec.dtype);
  const std::array<Bits, 8> magnitudes{sign - 1, top, top - 1, top - 2, 0, 1, 2, random() % sign};
  const Bits magnitude = magnitudes[random() % (spec.oddities == Oddities::extreme ? magnitudes.size() : 2)];
  return magnitude | (random() % 2 == 0 ? sign : 0);
}

}  // namespace

std::string to_string(const ArgumentSpec& spec) {
  if (spec.is_address) return spec.name + " is the address of the argument before";
  if (spec.shape.empty()) return fmt::format("{} = {}", spec.name, spec.low);
  if (spec.same_as >= 0) return fmt::format("{} is argument {} again", spec.name, spec.same_as);
  return fmt::format("{}: {} [{}], strides [{}], offset {}, values {} to {}{}{}", spec.name, spec.dtype,
                     fmt::join(spec.shape, ", "), fmt::join(spec.strides, ", "), spec.misalignment, spec.low, spec.high,
                     std::array{"", " and non-finite", " and extreme"}[static_cast<int>(spec.oddities)],
                     spec.is_wide ? ", wide" : "");
}

Arena::Arena(std::vector<ArgumentSpec> specs) : specs_(std::move(specs)), bytes_(guard_bytes, poison) {
  for (const ArgumentSpec& spec : specs_) {
    Place& place = places_.emplace_back();
    if (spec.shape.empty()) continue;
    std::size_t before = spec.misalignment;
    std::size_t after = 1;
    for (int dim = 0; dim < count_of(spec.shape); ++dim) {
      const int reach = std::max(spec.shape[dim] - 1, 0) * spec.strides[dim];
      (reach < 0 ? before : after) += std::abs(reach);
    }
    place.begin = bytes_.size();
    place.on_device = place.origin = place.begin + guard_bytes + before * size_of(spec.dtype);
    if (spec.is_wide) after = std::size_t{1} * spec.shape[0] * spec.strides[0];  // The last piece is a whole pitch too.
    place.end = round_up(place.origin + after * size_of(spec.dtype), guard_bytes) + guard_bytes;
    bytes_.resize(place.end, poison);

    std::vector<Bits> values;
    for (int value = spec.low; value <= spec.high; ++value) values.push_back(from_double(value, spec.dtype));
    std::mt19937_64 random(spec.same_as >= 0 ? spec.same_as + 1 : places_.size());
    const unsigned rarity = spec.oddities == Oddities::extreme ? 2 : 100;
    for_each_element(spec, [&](const Shape&, std::int64_t offset) {
      const bool is_odd = spec.oddities != Oddities::none && random() % rarity == 0;
      store_bits(&bytes_[place.origin + offset], spec.dtype,
                 is_odd ? odd_value(spec, random) : values[random() % values.size()]);
    });
  }
  pieces_.push_back({0, 0, bytes_.size()});
  for (std::size_t argument = 0; argument < specs_.size(); ++argument) {
    const ArgumentSpec& spec = specs_[argument];
    if (!spec.is_wide) continue;
    Place& place = places_[argument];
    const std::size_t size = size_of(spec.dtype), pitch = spec.strides[0] * size;
    place.on_device += round_up(pieces_.back().on_device + pieces_.back().size, guard_bytes);
    for (int index = 0; index < spec.shape[0]; ++index)
      pieces_.push_back({place.origin + index * pitch, place.on_device + index * first_stride(spec) * size, pitch});
  }
}

Array Arena::upload(Device device) const {
  const std::size_t bytes = pieces_.back().on_device + pieces_.back().size;
  const Array memory = device.empty({ceil_div(bytes, guard_bytes), guard_bytes}, DType::u8);
  for (const auto& [here, on_device, size] : pieces_)
    detail::Backend::of(device).write(static_cast<std::byte*>(memory.data()) + on_device, &bytes_[here], size);
  return memory;
}

std::vector<Argument> Arena::arguments(const Array& memory, bool in_place) const {
  std::vector<Argument> arguments;
  for (const ArgumentSpec& spec : specs_) {
    if (spec.shape.empty()) {
      const auto address = [&] {
        return reinterpret_cast<std::intptr_t>(std::get<TensorView>(arguments.back()).data());
      };
      arguments.emplace_back(Number(spec.is_address ? address() : spec.low));
      continue;
    }
    Dims strides = spec.strides;
    strides[0] = first_stride(spec);
    void* origin = static_cast<std::byte*>(memory.data()) + places_[arguments.size()].on_device;
    arguments.emplace_back(TensorView(origin, spec.dtype, spec.shape, strides, memory.device()));
    if (in_place && spec.same_as >= 0) arguments[spec.same_as] = arguments.back();
  }
  return arguments;
}

std::vector<std::byte> Arena::run(const Function& function, Device device, bool in_place) const {
  const Array memory = upload(device);
  function.on(device).launch(arguments(memory, in_place));
  device.synchronize();
  std::vector<std::byte> bytes(bytes_.size());
  for (const auto& [here, on_device, size] : pieces_)
    detail::Backend::of(device).read(static_cast<const std::byte*>(memory.data()) + on_device, &bytes[here], size);
  return bytes;
}

std::string Arena::name_element(std::size_t argument, std::size_t offset) const {
  const ArgumentSpec& spec = specs_[argument];
  const auto distance = static_cast<std::int64_t>(offset - places_[argument].origin);
  std::string name = fmt::format("the guard at byte {} of {}", distance, spec.name);
  for_each_element(spec, [&](const Shape& position, std::int64_t at) {
    if (at == distance) name = fmt::format("{}({})", spec.name, fmt::join(position, ", "));
  });
  return name;
}

std::string Arena::difference(const std::vector<std::byte>& expected, const std::vector<std::byte>& actual) const {
  if (expected == actual) return {};
  std::string text;
  int count = 0;
  for (std::size_t argument = 0; argument < specs_.size(); ++argument) {
    const DType dtype = specs_[argument].dtype;
    for (std::size_t at = places_[argument].begin; at < places_[argument].end; at += size_of(dtype)) {
      if (std::equal(&expected[at], &expected[at] + size_of(dtype), &actual[at])) continue;
      const double wanted = to_double(load_bits(&expected[at], dtype), dtype);
      const double found = to_double(load_bits(&actual[at], dtype), dtype);
      if (is_float(dtype) && (wanted == found || (std::isnan(wanted) && std::isnan(found)))) continue;
      if (++count <= most_differences_shown) {
        text += fmt::format("; {} is {}, not {}", name_element(argument, at), found, wanted);
      }
    }
  }
  return count == 0 ? "" : fmt::format("{} elements differ{}", count, text);
}

}  // namespace tilejit::fuzz
