// docs/manifests.md has the format.
#pragma once
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tilejit/jit.hpp>
#include <vector>

#include "cli/manifest/choices.hpp"
#include "runtime/cache/hash.hpp"

namespace tilejit::cli {

inline constexpr int manifest_version = 1;
inline constexpr std::size_t max_manifest_bytes = std::size_t{16} << 20;
inline constexpr std::size_t max_manifest_entries = 50'000;  ///< Repeats count, and very long text counts as several.

/// A kernel with all its parameters, for one target.
struct Entry {
  Jit jit;
  std::vector<ParameterValue> values;
  std::string target;
  std::optional<std::string> variant;  ///< Unset: every one that dense, distinct tensors can have.
  std::string place;                   ///< "shapes.json:3: kernels[0]".
  std::optional<int> capability;       ///< Of the GPU with the least shared memory that it must fit.

  /// "rms_norm(N=768) for sm_90a", with the variant if it has one.
  std::string label() const;
};

/// What some manifests ask of the registered kernels. Reading traces nothing.
class Manifest {
 public:
  /// Throws, naming the place, for whatever is wrong.
  void add_file(const std::string& path);
  void add(std::string_view bytes, const std::string& file);

  /// In the files' order, without repeats.
  const std::vector<Entry>& entries() const { return entries_; }
  /// The files, one after another, in UTF-8: itself a manifest.
  const std::string& text() const { return text_; }

 private:
  struct Axis;
  void add_document(const Place& document);
  void add_kernel(const Place& kernel, const std::vector<Machine>& machines);
  void add_combinations(const Place& kernel, const std::vector<Axis>& axes, const Machine& machine, Entry entry);
  void add_entry(const Entry& entry);
  std::size_t room() const { return max_manifest_entries - expanded_; }

  std::vector<Entry> entries_;
  std::map<cache::Digest, std::size_t> seen_;  ///< Places in `entries_`.
  std::size_t expanded_ = 0;
  std::string text_;
};

}  // namespace tilejit::cli
