#include "checkpoint.hpp"

#include <fmt/ranges.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstring>

#include "fields.hpp"
#include "kernels.hpp"

namespace engine {
namespace {

using tilejit::DType;

std::string describe(DType dtype, const tilejit::Dims& shape) {
  return fmt::format("{} [{}]", name_of(dtype), fmt::join(shape, ", "));
}

Stored read_entry(const std::string& name, Fields entry, std::span<const std::byte> data, const std::string& file) {
  static const std::map<std::string, DType> dtypes{{"F32", DType::f32},      {"F16", DType::f16}, {"BF16", DType::bf16},
                                                   {"F8_E4M3", DType::e4m3}, {"I32", DType::i32}, {"U8", DType::u8}};
  const auto dtype = dtypes.find(entry.get<std::string>("dtype"));
  if (dtype == dtypes.end()) entry.refuse("dtype", "F32, F16, BF16, F8_E4M3, I32 or U8");
  const auto shape = entry.get<std::vector<int>>("shape");
  const auto offsets = entry.get<std::vector<std::size_t>>("data_offsets");
  double size = size_of(dtype->second);  // exact for any that a file can hold, and can't overflow
  for (const int extent : shape) size *= extent;
  if (offsets.size() != 2 || offsets[0] > offsets[1] || static_cast<double>(offsets[1] - offsets[0]) != size)
    entry.refuse("data_offsets", "the two ends of as many bytes as its shape has");
  if (offsets[1] > data.size()) fail("{} is cut short: it ends before {} does. Download it again.", file, name);
  return {name, dtype->second, shape, data.subspan(offsets[0], offsets[1] - offsets[0])};
}

}  // namespace

Checkpoint::Checkpoint(const std::filesystem::path& folder, tilejit::Device device) : device_(device) {
  const std::filesystem::path whole = folder / "model.safetensors", index = folder / "model.safetensors.index.json";
  if (exists(whole) || !exists(index)) {
    add_shard(whole);
    return;
  }
  std::set<std::string> shards;
  for (const auto& [tensor, shard] :
       Fields(read_json(index), index.string()).get<std::map<std::string, std::string>>("weight_map")) {
    if (shard.find('/') != std::string::npos) fail("{} names {}, which isn't in its folder.", index.string(), shard);
    if (shards.insert(shard).second) add_shard(folder / shard);
  }
}

std::span<const std::byte> Checkpoint::map(const std::filesystem::path& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) fail("can't read {}: {}.", path.string(), std::strerror(errno));
  const std::size_t size = file_size(path);
  if (size == 0) return {};
  void* const memory = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (memory == MAP_FAILED) fail("can't map {}: {}.", path.string(), std::strerror(errno));
  mappings_.emplace_back(memory, [size](void* mapped) { munmap(mapped, size); });
  return {static_cast<const std::byte*>(memory), size};
}

// The file is the length of a JSON header, the header, and the data.
void Checkpoint::add_shard(const std::filesystem::path& path) {
  const std::span<const std::byte> file = map(path);
  std::uint64_t length = 0;
  if (file.size() >= sizeof length) std::memcpy(&length, file.data(), sizeof length);
  if (length == 0 || length > file.size() - sizeof length)
    fail("{} is cut short, or is no safetensors file; a Git LFS pointer, perhaps. Download it again.", path.string());
  const Json header =
      parse_json({reinterpret_cast<const char*>(file.data()) + sizeof length, length}, path.string() + "'s header");
  for (const auto& [name, entry] : header.items()) {
    // Old checkpoints hold the rotary frequencies, which follow from the configuration.
    if (name == "__metadata__" || name.ends_with(".rotary_emb.inv_freq")) continue;
    const Stored tensor =
        read_entry(name, {entry, path.string() + "'s " + name}, file.subspan(sizeof length + length), path.string());
    if (!left_.emplace(name, tensor).second) fail("{} is in {} and in another shard.", name, path.string());
  }
}

const Stored& Checkpoint::peek(const std::string& name) const {
  if (!has(name)) fail("the checkpoint lacks {}.", name);
  return left_.at(name);
}

Stored Checkpoint::take(const std::string& name, const tilejit::Dims& shape, std::optional<DType> dtype) {
  Stored tensor = peek(name);
  left_.erase(name);
  const bool is_float = tensor.dtype == DType::f16 || tensor.dtype == DType::bf16 || tensor.dtype == DType::f32;
  const DType wanted = dtype.value_or(is_float ? tensor.dtype : DType::bf16);
  if (tensor.shape != shape || tensor.dtype != wanted)
    fail("{} is {}, but config.json calls for {}.", name, describe(tensor.dtype, tensor.shape),
         describe(wanted, shape));
  return tensor;
}

void Checkpoint::refuse_rest() const {
  if (!left_.empty()) fail("the checkpoint has {}, for which config.json's model has no place.", left_.begin()->first);
}

tilejit::Array Checkpoint::upload(const std::vector<Stored>& parts, int dim) const {
  tilejit::Dims shape = parts[0].shape;
  shape[dim] = 0;
  for (const Stored& part : parts) {
    if (part.dtype != parts[0].dtype) fail("{} and {} must have one dtype.", parts[0].name, part.name);
    shape[dim] += part.shape[dim];
  }
  tilejit::Array array = device_.empty(shape, parts[0].dtype);
  if (dim == 0) {
    std::size_t offset = 0;
    for (const Stored& part : parts) array.assign_bytes(part.bytes, std::exchange(offset, offset + part.bytes.size()));
    return array;
  }
  std::vector<std::byte> joined;
  for (std::int64_t row = 0; row < shape[0]; ++row) {
    for (const Stored& part : parts) {
      const auto own = part.bytes.subspan(row * (part.bytes.size() / shape[0]), part.bytes.size() / shape[0]);
      joined.insert(joined.end(), own.begin(), own.end());
    }
  }
  array.assign_bytes(joined);
  return array;
}

tilejit::Array Checkpoint::load(const std::string& name, const tilejit::Dims& shape, DType dtype) {
  return converted(upload({take(name, shape)}), dtype);
}

tilejit::Array converted(const tilejit::Array& values, DType dtype) {
  if (values.dtype() == dtype) return values;
  tilejit::Array result = values.device().empty(values.shape(), dtype);
  const int last = values.shape().size() - 1;
  own_kernels().convert(values.dtype(), dtype)(*values.merged(last), *result.merged(last));
  return result;
}

}  // namespace engine
