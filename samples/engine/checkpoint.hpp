#pragma once
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <tilejit/tilejit.hpp>

namespace engine {

/// A tensor in a mapped file.
struct Stored {
  std::string name;
  tilejit::DType dtype;
  tilejit::Dims shape;
  std::span<const std::byte> bytes;
};

/// A folder's model.safetensors, or the shards that its index names.
class Checkpoint {
 public:
  Checkpoint(const std::filesystem::path& folder, tilejit::Device device);

  bool has(const std::string& name) const { return left_.contains(name); }
  /// A tensor that hasn't been taken.
  const Stored& peek(const std::string& name) const;
  /// Each tensor can be taken once. Without a dtype, it may be f16, bf16 or f32.
  Stored take(const std::string& name, const tilejit::Dims& shape, std::optional<tilejit::DType> dtype = std::nullopt);
  /// Throws for a tensor that wasn't taken.
  void refuse_rest() const;

  /// The parts, joined along `dim`, on the device.
  tilejit::Array upload(const std::vector<Stored>& parts, int dim = 0) const;
  /// Takes and uploads a tensor of floats, in `dtype`.
  tilejit::Array load(const std::string& name, const tilejit::Dims& shape, tilejit::DType dtype);

 private:
  std::span<const std::byte> map(const std::filesystem::path& path);
  void add_shard(const std::filesystem::path& path);

  tilejit::Device device_;
  std::vector<std::shared_ptr<void>> mappings_;
  std::map<std::string, Stored> left_;
};

/// The same values in `dtype`.
tilejit::Array converted(const tilejit::Array& values, tilejit::DType dtype);

}  // namespace engine
