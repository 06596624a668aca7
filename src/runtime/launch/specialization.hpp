#pragma once
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <tilejit/function.hpp>
#include <tilejit/parameter.hpp>
#include <utility>

#include "runtime/artifact/artifact.hpp"
#include "runtime/driver/executable.hpp"
#include "runtime/launch/call.hpp"
#include "runtime/launch/engine.hpp"
#include "runtime/launch/variant_table.hpp"
#include "runtime/launch/winners.hpp"

namespace tilejit::detail {

class Backend;

/// A kernel whose parameters are fixed, and its code for each variant: what a `Function` stands for.
///
/// The virtual functions are all that a launch asks of the compiler. `BundledSpecialization` answers them without one.
class Specialization {
 public:
  /// Gives the same `Jit`'s specialisation for other parameters, or null once the `Jit` is gone.
  using FindSibling = std::function<std::shared_ptr<const Specialization>(std::span<const Parameter>)>;

  struct Owner {
    std::shared_ptr<Engine> engine;
    FindSibling find_sibling;
  };

  Specialization(const Specialization&) = delete;
  Specialization& operator=(const Specialization&) = delete;
  virtual ~Specialization() = default;

  static const Specialization& of(const Function& function) { return function.own_code(); }

  const Call& call() const { return call_; }
  /// The name with its parameters, for people.
  const std::string& label() const { return label_; }
  std::shared_ptr<const Specialization> sibling(std::span<const Parameter> values) const {
    return owner_.find_sibling(values);
  }
  Engine& engine() const { return *owner_.engine; }
  const Signature& signature() const { return signature_; }

  /// Changes when the kernel is edited.
  virtual const cache::Digest& trace() const = 0;
  /// The one that it came from, else the runtime's; may be null.
  virtual std::shared_ptr<const cache::Bundle> bundle() const = 0;
  virtual bool has_no_blocks(std::span<const std::int64_t> values) const = 0;

  virtual void run_on_cpu(const Binding& binding, const Backend& backend) const = 0;
  virtual void prepare_simulation(std::span<const ViewClass> variant, const Target& target) const = 0;
  /// Never waits.
  virtual bool is_simulation_prepared(std::span<const ViewClass> variant, const Target& target) const = 0;

  /// After a launch on a CPU device, which has the time, the `Jit`'s next call runs the function again. A launch itself
  /// mustn't: what the function refers to may be gone by then.
  bool awaits_second_trace() const { return awaits_second_trace_.load(std::memory_order_relaxed); }

  /// From memory, else from the bundle, else from disk, else from NVRTC.
  const Artifact& artifact(std::span<const ViewClass> variant, const Target& target) const;
  /// Allocates nothing once it is loaded.
  const cuda::Executable& executable(std::span<const ViewClass> variant, const cuda::Gpu& gpu) const {
    const cuda::Executable* loaded = peek_executable(variant, gpu);
    if (loaded == nullptr) return load(variant, gpu);
    engine().memory_hits.add();
    return *loaded;
  }
  /// What has been tuned against this reference. Only the first call reads the disk.
  Winners& winners(const cuda::Gpu& gpu) const;
  /// The sibling that stands in for this in one green context, or null.
  Once<std::shared_ptr<const Specialization>>& fitted(std::span<const ViewClass> variant, std::uint64_t context) const {
    return fitted_.slot({context, engine().generation()}, variant);
  }

  // These never wait, and are null until the calls above have made the thing.
  const cuda::Executable* peek_executable(std::span<const ViewClass> variant, const cuda::Gpu& gpu) const {
    return executables_.peek({&gpu, engine().generation()}, variant);
  }
  Winners* peek_winners(const cuda::Gpu& gpu) const;

  /// True only the first time for each variant and GPU: keeps background work from being asked for twice.
  bool claim(std::span<const ViewClass> variant, const cuda::Gpu& gpu) const;

  /// Adds a line to the runtime's recording, if it has one.
  void record(std::span<const ViewClass> variant, std::string_view target) const;

 protected:
  Specialization(Owner owner, Call call, Signature signature);

  virtual Artifact obtain(std::span<const ViewClass> variant, const Target& target) const = 0;
  /// Null, with the reason in the log, where the bundle has no code to use. A last resort throws instead.
  const Artifact* take_from(const cache::Bundle& bundle, std::span<const ViewClass> variant, const Target& target,
                            bool is_last_resort) const;

  mutable std::atomic<bool> awaits_second_trace_ = false;

 private:
  const cuda::Executable& load(std::span<const ViewClass> variant, const cuda::Gpu& gpu) const;

  template <class T, class Make>
  const T& counting_hits(Once<T>& slot, Make make) const;

  using Generation = std::uint64_t;

  Owner owner_;
  Call call_;
  std::string label_;
  Signature signature_;
  mutable VariantTable<std::pair<std::string, Generation>, Artifact> artifacts_;
  mutable VariantTable<std::pair<const cuda::Gpu*, Generation>, cuda::Executable> executables_;
  mutable VariantTable<std::pair<const cuda::Gpu*, Generation>, std::unique_ptr<Winners>> winners_;
  mutable VariantTable<std::pair<const cuda::Gpu*, Generation>, bool> claims_;
  mutable VariantTable<std::pair<std::uint64_t, Generation>, std::shared_ptr<const Specialization>> fitted_;
};

}  // namespace tilejit::detail
