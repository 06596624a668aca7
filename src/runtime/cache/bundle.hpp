// One file with all that a program needs to launch its kernels. docs/formats.md has the format.
#pragma once
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/cache/winner.hpp"

namespace tilejit::cache {

struct BundledCode {
  Variant variant;
  Artifact artifact;
};

/// A kernel with its parameters fixed.
struct BundledFunction {
  StoredCandidate parameters;  ///< In the kernel function's own types.
  Digest trace{};
  std::vector<BundledCode> codes;  ///< At least one.
  std::vector<Winner> winners;     ///< Those that stand in for this function.
};

/// A `ParameterDeclaration`.
struct BundledParameter {
  enum class Trait : std::uint8_t { none, capability, sm_count, shared_bytes };
  std::string name;
  std::vector<StoredParameter> defaults;
  Trait trait = Trait::none;
  std::string like;
  std::vector<std::string> value_names;
  std::string flag;
  std::vector<int> buckets;
  ContextLimit limit = ContextLimit::none;
};

struct BundledKernel {
  std::string name;
  std::vector<BundledParameter> parameters;  ///< None if they have no names.
  std::vector<BundledFunction> functions;    ///< At least one.
  std::string interface;                     ///< This and the revision are its `KernelInterface`.
  int revision = 0;
};

struct BundleContents {
  std::string release;  ///< Of the tilejit that wrote it.
  std::string manifest;
  std::vector<BundledKernel> kernels;
};

/// This library's version, such as "0.1.0".
std::string_view release();

std::string encode_bundle(const BundleContents& contents);

/// Throws, saying what is wrong, unless `bytes` is an intact bundle.
BundleContents decode_bundle(std::string_view bytes);

/// A whole bundle in memory, so the file may be replaced or removed once it is read.
class Bundle {
 public:
  /// Throws, naming the file and what is wrong with it.
  static Bundle read(const std::string& path);
  /// The one that a new bundle at `path` would replace; nothing if there is none, or it is damaged. Throws for a file
  /// that must not be replaced: one of another kind, one that can't be read, or a later release's.
  static std::optional<Bundle> read_replaced(const std::string& path);
  Bundle(std::string path, BundleContents contents);
  Bundle(Bundle&&) = default;

  const std::string& path() const { return path_; }
  const BundleContents& contents() const { return contents_; }

  // These two are null if there is none.
  const BundledKernel* kernel(std::string_view name) const;
  const BundledFunction* function(std::string_view kernel, const StoredCandidate& parameters) const;
  /// All the code for a trace, whichever parameters led to it.
  std::span<const BundledCode* const> codes(const Digest& trace) const;

 private:
  struct FirstWord {
    std::size_t operator()(const Digest& digest) const noexcept { return digest[0]; }
  };

  std::string path_;
  BundleContents contents_;
  std::unordered_map<Digest, const BundledFunction*, FirstWord> functions_;
  std::unordered_map<Digest, std::vector<const BundledCode*>, FirstWord> codes_;
};

/// Collects functions in any order and with repeats, and gives them in an order of its own.
class BundleBuilder {
 public:
  /// `kernel` has no functions of its own. Throws if a different one has been added under the same name.
  void add(BundledKernel kernel, BundledFunction function);

  std::span<const Winner> winners(const std::string& kernel, const StoredCandidate& parameters) const;

  /// Replaces the file whole, or throws and leaves it alone. The same functions and manifest give the same bytes.
  void write(const std::string& path, std::string manifest) const;

 private:
  struct Kernel {
    BundledKernel described;
    std::map<Digest, BundledFunction> functions;
  };
  std::map<std::string, Kernel> kernels_;
};

}  // namespace tilejit::cache
