#pragma once
#include <variant>

#include "compiler/ir/program.hpp"
#include "compiler/thread/module.hpp"
#include "runtime/launch/specialization.hpp"

namespace tilejit::detail {

/// One traced program, and the code made from it for each variant.
///
///   program -> module -> CUDA -> artifact -> executable
///              (simulator)   (bundle, disk)  (one GPU)
class TracedSpecialization final : public Specialization {
 public:
  TracedSpecialization(Owner owner, Call call, ir::Program program);

  /// Throws for one that has no source.
  static const TracedSpecialization& of(const Specialization& code);

  const ir::Program& program() const { return program_; }
  const cache::Digest& trace() const override;
  std::shared_ptr<const cache::Bundle> bundle() const override { return engine().sources()->bundle; }
  bool has_no_blocks(std::span<const std::int64_t> values) const override;

  void run_on_cpu(const Binding& binding, const Backend& backend) const override;
  void prepare_simulation(std::span<const ViewClass> variant, const Target& target) const override {
    module(variant, target);
  }
  bool is_simulation_prepared(std::span<const ViewClass> variant, const Target& target) const override {
    return modules_.peek(target.name, variant) != nullptr;
  }

  /// Why no code is made or found for a variant that is wrong in place; empty for any other.
  const std::string& refusal(std::span<const ViewClass> variant) const;
  /// Throws unless it is the same program.
  void check_second_trace(const ir::Program& again) const;

  const thread::Module& module(std::span<const ViewClass> variant, const Target& target) const;
  /// From disk, else from NVRTC, whatever a bundle has. It isn't kept.
  Artifact unbundled_artifact(std::span<const ViewClass> variant, const Target& target) const {
    return load_or_compile(variant, target, *engine().sources());
  }
  /// From NVRTC. It is neither kept nor stored.
  Artifact compile(std::span<const ViewClass> variant, const Target& target) const;
  cache::Digest cache_key(std::span<const ViewClass> variant, const Target& target) const;

 private:
  Artifact obtain(std::span<const ViewClass> variant, const Target& target) const override;
  void check_in_place(std::span<const ViewClass> variant) const;
  thread::Module lower(std::span<const ViewClass> variant, const Target& target) const;
  Artifact load_or_compile(std::span<const ViewClass> variant, const Target& target, const Sources& sources) const;

  ir::Program program_;
  mutable Once<cache::Digest> trace_;
  mutable VariantTable<std::monostate, std::string> refusals_;
  mutable VariantTable<std::string, thread::Module> modules_;
};

/// "gemm.cpp:41: the reason".
std::string to_string(const thread::Remark& remark);

}  // namespace tilejit::detail
