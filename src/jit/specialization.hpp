#pragma once
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tilejit/function.hpp>
#include <tilejit/parameter.hpp>
#include <utility>
#include <variant>

#include "compiler/ir/program.hpp"
#include "compiler/thread/module.hpp"
#include "jit/call.hpp"
#include "jit/engine.hpp"
#include "jit/variant_table.hpp"
#include "jit/winners.hpp"
#include "runtime/artifact/artifact.hpp"
#include "runtime/driver/executable.hpp"

namespace tilejit::detail {

/// One traced program, and the code made from it for each variant: what a `Function` stands for.
///
///   program -> module -> CUDA -> artifact -> executable
///              (simulator)   (bundle, disk)  (one GPU)
///
/// One that is launched from a bundle by name has no program, and starts at the artifact.
class Specialization {
 public:
  /// Gives the same `Jit`'s specialisation for other parameters, or null once the `Jit` is gone.
  using FindSibling = std::function<std::shared_ptr<const Specialization>(std::span<const Parameter>)>;

  Specialization(std::shared_ptr<Engine> engine, Call call, ir::Program program, FindSibling find_sibling);
  /// Throws, naming the nearest entry, if `bundle` doesn't have the call.
  Specialization(std::shared_ptr<Engine> engine, Call call, std::shared_ptr<const cache::Bundle> bundle,
                 FindSibling find_sibling);

  static const Specialization& of(const Function& function) { return function.own_code(); }

  const Call& call() const { return call_; }
  /// The name with its parameters, for people.
  const std::string& label() const { return label_; }
  std::shared_ptr<const Specialization> sibling(std::span<const Parameter> values) const {
    return find_sibling_(values);
  }
  Engine& engine() const { return *engine_; }
  bool has_program() const { return program_.has_value(); }
  /// Throws if there is none.
  const ir::Program& program() const;
  /// Changes when the kernel is edited.
  const cache::Digest& trace() const;
  /// The one that it came from, else the runtime's; may be null.
  std::shared_ptr<const cache::Bundle> bundle() const;
  const Signature& signature() const { return signature_; }

  /// Why no code is made or found for a variant that is wrong in place; empty for any other. Without a program there is
  /// only a bundle's code, and that was checked when it was made.
  const std::string& refusal(std::span<const ViewClass> variant) const;
  /// Throws if the variant is refused.
  void begin_cpu_launch(std::span<const ViewClass> variant) const;

  /// After a launch on a CPU device, which has the time, the `Jit`'s next call runs the function again. A launch itself
  /// mustn't: what the function refers to may be gone by then.
  bool awaits_second_trace() const { return awaits_second_trace_.load(std::memory_order_relaxed); }
  /// Throws unless it is the same program.
  void check_second_trace(const ir::Program& again) const;

  const thread::Module& module(std::span<const ViewClass> variant, const Target& target) const;
  /// From memory, else from the bundle, else from disk, else from NVRTC.
  const Artifact& artifact(std::span<const ViewClass> variant, const Target& target) const;
  /// From disk, else from NVRTC, whatever a bundle has. It isn't kept.
  Artifact unbundled_artifact(std::span<const ViewClass> variant, const Target& target) const {
    return load_or_compile(variant, target, *engine_->sources());
  }
  /// From NVRTC. It is neither kept nor stored.
  Artifact compile(std::span<const ViewClass> variant, const Target& target) const;
  /// Allocates nothing once it is loaded.
  const cuda::Executable& executable(std::span<const ViewClass> variant, const cuda::Gpu& gpu) const {
    const cuda::Executable* loaded = peek_executable(variant, gpu);
    if (loaded == nullptr) return load(variant, gpu);
    engine_->memory_hits.add();
    return *loaded;
  }
  /// What has been tuned against this reference. Only the first call reads the disk.
  Winners& winners(const cuda::Gpu& gpu) const;
  /// The sibling that stands in for this in one green context, or null.
  Once<std::shared_ptr<const Specialization>>& fitted(std::span<const ViewClass> variant, std::uint64_t context) const {
    return fitted_.slot({context, engine_->generation()}, variant);
  }

  // These never wait, and are null until the calls above have made the thing.
  const thread::Module* peek_module(std::span<const ViewClass> variant, const Target& target) const {
    return modules_.peek(target.name, variant);
  }
  const cuda::Executable* peek_executable(std::span<const ViewClass> variant, const cuda::Gpu& gpu) const {
    return executables_.peek({&gpu, engine_->generation()}, variant);
  }
  Winners* peek_winners(const cuda::Gpu& gpu) const;

  /// True only the first time for each variant and GPU: keeps background work from being asked for twice.
  bool claim(std::span<const ViewClass> variant, const cuda::Gpu& gpu) const;

  cache::Digest cache_key(std::span<const ViewClass> variant, const Target& target) const;
  /// Adds a line to the runtime's recording, if it has one.
  void record(std::span<const ViewClass> variant, std::string_view target) const;

 private:
  const cuda::Executable& load(std::span<const ViewClass> variant, const cuda::Gpu& gpu) const;
  void check_in_place(std::span<const ViewClass> variant) const;
  thread::Module lower(std::span<const ViewClass> variant, const Target& target) const;
  Artifact load_or_compile(std::span<const ViewClass> variant, const Target& target, const Sources& sources) const;
  Artifact obtain(std::span<const ViewClass> variant, const Target& target) const;

  template <class T, class Make>
  const T& counting_hits(Once<T>& slot, Make make) const;

  using Generation = std::uint64_t;

  std::shared_ptr<Engine> engine_;
  Call call_;
  std::string label_;
  std::optional<ir::Program> program_;
  std::shared_ptr<const cache::Bundle> origin_;  ///< Set if there is no program.
  mutable Once<cache::Digest> trace_;
  Signature signature_;
  FindSibling find_sibling_;
  mutable std::atomic<bool> awaits_second_trace_ = false;
  mutable VariantTable<std::monostate, std::string> refusals_;
  mutable VariantTable<std::string, thread::Module> modules_;
  mutable VariantTable<std::pair<std::string, Generation>, Artifact> artifacts_;
  mutable VariantTable<std::pair<const cuda::Gpu*, Generation>, cuda::Executable> executables_;
  mutable VariantTable<std::pair<const cuda::Gpu*, Generation>, std::unique_ptr<Winners>> winners_;
  mutable VariantTable<std::pair<const cuda::Gpu*, Generation>, bool> claims_;
  mutable VariantTable<std::pair<std::uint64_t, Generation>, std::shared_ptr<const Specialization>> fitted_;
};

/// "gemm.cpp:41: the reason".
std::string to_string(const thread::Remark& remark);

}  // namespace tilejit::detail
