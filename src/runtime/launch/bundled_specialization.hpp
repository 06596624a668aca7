#pragma once
#include "runtime/launch/specialization.hpp"

namespace tilejit::detail {

/// Has no source, and so only the code that its bundle has.
class BundledSpecialization final : public Specialization {
 public:
  /// Throws, naming the nearest entry, if `bundle` doesn't have the call.
  BundledSpecialization(Owner owner, const Call& call, const std::shared_ptr<const cache::Bundle>& bundle);

  const cache::Digest& trace() const override { return function_->trace; }
  std::shared_ptr<const cache::Bundle> bundle() const override { return bundle_; }
  bool has_no_blocks(std::span<const std::int64_t> values) const override;

  void run_on_cpu(const Binding& /*binding*/, const Backend& /*backend*/) const override { fail_without_source(*this); }
  void prepare_simulation(std::span<const ViewClass> /*variant*/, const Target& /*target*/) const override {
    fail_without_source(*this);
  }
  bool is_simulation_prepared(std::span<const ViewClass> /*variant*/, const Target& /*target*/) const override {
    return false;
  }

  [[noreturn]] static void fail_without_source(const Specialization& code);

 private:
  Artifact obtain(std::span<const ViewClass> variant, const Target& target) const override {
    return *take_from(*bundle_, variant, target, true);
  }

  std::shared_ptr<const cache::Bundle> bundle_;
  const cache::BundledFunction* function_;
};

}  // namespace tilejit::detail
