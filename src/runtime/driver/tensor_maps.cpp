#include "runtime/driver/tensor_maps.hpp"

#include <bit>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.hpp"

namespace tilejit::cuda {
namespace {

/// A reduce adds in the map's type. For the other dtypes TMA only moves bits, so one type of each size serves.
MapElement element_of(const TensorMapRecipe& recipe, const Signature& signature) {
  const auto index = static_cast<std::size_t>(recipe.argument);
  const std::size_t count = signature.parameters.size();
  const DType dtype = (index < count ? signature.parameters[index] : signature.workspaces.at(index - count)).dtype;
  if (dtype == DType::f16) return MapElement::f16;
  if (dtype == DType::bf16) return MapElement::bf16;
  if (dtype == DType::f32) return MapElement::f32;
  const int bytes = recipe.element_bytes;
  if (bytes == 1) return MapElement::u8;
  if (bytes == 2) return MapElement::u16;
  return bytes == 4 ? MapElement::u32 : MapElement::u64;
}

MapSwizzle swizzle_of(int bytes) {
  if (bytes == 0) return MapSwizzle::none;
  if (bytes == 32) return MapSwizzle::bytes_32;
  return bytes == 64 ? MapSwizzle::bytes_64 : MapSwizzle::bytes_128;
}

/// A map, and all that it was made from.
struct Entry {
  void* data;
  std::uint64_t form;
  std::array<std::int64_t, max_map_rank> shape;
  std::array<std::int64_t, max_map_rank> strides;
  std::array<std::byte, sizeof(TensorMap)> map;
};

/// A few ways to a set, or two tensors of one launch could keep evicting each other.
struct Memory {
  static constexpr std::size_t set_bits = 4, sets = 1 << set_bits, ways = 4;
  std::array<std::array<Entry, ways>, sets> entries;
  std::array<std::size_t, sets> oldest;
};

/// Out of line, or the compiler would ask the loader for the address again at each use.
[[gnu::noinline]] Memory& thread_memory() {
  thread_local Memory memory;
  return memory;
}

std::size_t set_of(const void* data) {
  constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15;
  return reinterpret_cast<std::uintptr_t>(data) * golden_ratio >> (64 - Memory::set_bits);
}

const Entry* find(const Memory& memory, std::uint64_t form, std::size_t rank, const BoundArgument& tensor) {
  for (const Entry& entry : memory.entries[set_of(tensor.data)]) {
    if (entry.data != tensor.data || entry.form != form) continue;
    std::size_t dim = 0;
    while (dim < rank && entry.shape[dim] == tensor.shape[dim] && entry.strides[dim] == tensor.strides[dim]) ++dim;
    if (dim == rank) return &entry;
  }
  return nullptr;
}

std::uint64_t code_of(const TensorMapRecipe& recipe, MapElement element) {
  constexpr int field_bits = 9;
  std::uint64_t code = 1;  // Where this bit ends up tells the rank.
  const auto append = [&](int field) {
    ensure(field >= 0 && field < 1 << field_bits, "a tensor map's box is too large");
    code = code << field_bits | static_cast<std::uint64_t>(field);
  };
  ensure(recipe.box.size() <= max_map_rank, "a tensor map has too many dimensions");
  append(static_cast<int>(element));
  append(recipe.swizzle_bytes);
  for (const int side : recipe.box) append(side);
  return code;
}

}  // namespace

TensorMapEncoder::TensorMapEncoder(const KernelPlan& plan, const Signature& signature) : symbol_(plan.symbol) {
  ensure(plan.tensor_maps.size() <= max_tensor_maps, "a kernel has too many tensor maps");
  for (const TensorMapRecipe& recipe : plan.tensor_maps) {
    const MapElement element = element_of(recipe, signature);
    forms_.push_back({recipe, element, recipe.box.size(), code_of(recipe, element)});
  }
}

void TensorMapEncoder::encode(const Driver& driver, std::span<const BoundArgument> arguments,
                              std::span<TensorMap> maps) const {
  if (forms_.empty()) return;
  const Memory& memory = thread_memory();
  TensorMap* map = maps.data();
  for (const Form& form : forms_) {
    const BoundArgument& tensor = arguments[static_cast<std::size_t>(form.recipe.argument)];
    if (const Entry* entry = find(memory, form.code, form.rank, tensor)) {
      std::memcpy(map, entry->map.data(), sizeof *map);
    } else {
      encode_anew(driver, form, tensor, *map);
    }
    ++map;
  }
}

void TensorMapEncoder::encode_anew(const Driver& driver, const Form& form, const BoundArgument& tensor,
                                   TensorMap& map) const {
  const TensorMapRecipe& recipe = form.recipe;
  std::array<std::uint64_t, max_map_rank> extents{}, stride_bytes{};
  std::array<std::uint32_t, max_map_rank> box{};
  for (std::size_t inner = 0; inner < form.rank; ++inner) {
    const std::size_t dim = form.rank - 1 - inner;
    extents[inner] = static_cast<std::uint64_t>(tensor.shape[dim]);
    stride_bytes[inner] = static_cast<std::uint64_t>(tensor.strides[dim] * recipe.element_bytes);
    box[inner] = static_cast<std::uint32_t>(recipe.box[inner]);
  }
  // Rows that straddle lines already double the requests to L2, and fetching ahead for them adds more.
  const bool on_lines = (std::bit_cast<Address>(tensor.data) | stride_bytes[1]) % 128 == 0;
  static constexpr std::array<std::uint32_t, max_map_rank> every_element{1, 1, 1, 1, 1};
  const Status status = driver.encode_tensor_map(
      &map, form.element, static_cast<std::uint32_t>(form.rank), tensor.data, extents.data(), &stride_bytes[1],
      box.data(), every_element.data(), MapInterleave::none, swizzle_of(recipe.swizzle_bytes),
      on_lines ? MapPromotion::bytes_256 : MapPromotion::bytes_128, MapFill::zero);
  if (status != Status::success) {
    driver.raise(status, fmt::format("encode tensor map {} of {}", &form - forms_.data(), symbol_));
  }

  Memory& memory = thread_memory();
  const std::size_t set = set_of(tensor.data);
  Entry& entry = memory.entries[set][memory.oldest[set]++ % Memory::ways];
  entry.data = tensor.data;
  entry.form = form.code;
  std::copy_n(tensor.shape.begin(), form.rank, entry.shape.begin());
  std::copy_n(tensor.strides.begin(), form.rank, entry.strides.begin());
  std::memcpy(entry.map.data(), &map, sizeof map);
}

}  // namespace tilejit::cuda
