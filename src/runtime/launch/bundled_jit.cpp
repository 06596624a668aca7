// The `Jit`s that have no source.
#include "base/error.hpp"
#include "runtime/launch/bundled_specialization.hpp"
#include "runtime/launch/jit_access.hpp"
#include "runtime/launch/specialization_table.hpp"

namespace tilejit {
namespace detail {
namespace {

class OneBundle final : public Origin {
 public:
  explicit OneBundle(std::shared_ptr<const cache::Bundle> bundle) : bundle_(std::move(bundle)) {}

  Slot::Code specialize(Specialization::Owner owner, const Call& call) const override {
    return std::make_shared<BundledSpecialization>(std::move(owner), call, bundle_);
  }

 private:
  std::shared_ptr<const cache::Bundle> bundle_;
};

/// With no trace to compare, the interface is what vouches for the bundle's code.
class RuntimesBundle final : public Origin {
 public:
  explicit RuntimesBundle(KernelFunction::Body check) : check_(std::move(check)) {}

  Slot::Code specialize(Specialization::Owner owner, const Call& call) const override {
    check_(cache::borrow(call.values));
    const std::string& name = call.kernel->kernel();
    const std::shared_ptr<const cache::Bundle> bundle = owner.engine->sources()->bundle;
    if (!bundle) {
      fail(
          "{} has no code: this program has no source for it, and no bundle. Make one with tilejit warm --bundle, and "
          "name it in TILEJIT_BUNDLE or in the runtime's options.",
          name);
    }
    if (const cache::BundledKernel* stored = bundle->kernel(name)) {
      require_interface(fmt::format("{} in the bundle '{}'", name, bundle->path()),
                        {stored->interface, stored->revision}, call.kernel->interface());
    }
    return std::make_shared<BundledSpecialization>(std::move(owner), call, bundle);
  }

  bool follows_options() const override { return true; }

 private:
  KernelFunction::Body check_;
};

}  // namespace

void require_interface(std::string_view kernel, const KernelInterface& given, const KernelInterface& wanted) {
  if (given == wanted) return;
  fail(
      "{} was made as {}, but this program calls revision {} of {}. If it comes from a bundle, make that again with "
      "this release's tilejit warm.",
      kernel,
      given.name.empty() ? "a kernel with no revision" : fmt::format("revision {} of {}", given.revision, given.name),
      wanted.revision, wanted.name);
}

Jit JitAccess::from_bundle(const Runtime& runtime, ParameterList parameters,
                           std::shared_ptr<const cache::Bundle> bundle) {
  return Jit(std::make_shared<SpecializationTable>(runtime, std::move(parameters),
                                                   std::make_unique<OneBundle>(std::move(bundle))));
}

}  // namespace detail

std::shared_ptr<detail::SpecializationTable> Jit::make_table_without_source(
    std::string name, detail::KernelFunction check, std::vector<ParameterDeclaration> parameters,
    const Runtime& runtime) {
  detail::ParameterList list(std::move(name), std::move(check.types), std::move(parameters), check.interface);
  return std::make_shared<detail::SpecializationTable>(runtime, std::move(list),
                                                       std::make_unique<detail::RuntimesBundle>(std::move(check.call)));
}

}  // namespace tilejit
