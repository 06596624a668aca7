// A `Jit` with source.
#include <tilejit/jit.hpp>

#include "compiler/lang/trace.hpp"
#include "jit/traced_specialization.hpp"
#include "runtime/launch/specialization_table.hpp"

namespace tilejit {
namespace detail {
namespace {

class KernelSource final : public Origin {
 public:
  explicit KernelSource(KernelFunction::Body body) : body_(std::move(body)) {}

  Slot::Code specialize(Specialization::Owner owner, const Call& call) const override {
    return timed(owner.engine->trace_time,
                 [&] { return std::make_shared<TracedSpecialization>(owner, call, run(call)); });
  }

  bool has_source() const override { return true; }

  void trace_again(const Specialization& code) const override {
    TracedSpecialization::of(code).check_second_trace(run(code.call()));
  }

 private:
  ir::Program run(const Call& call) const {
    return lang::trace(call.kernel->kernel(), [&] { body_(cache::borrow(call.values)); });
  }

  KernelFunction::Body body_;
};

}  // namespace
}  // namespace detail

std::shared_ptr<detail::SpecializationTable> Jit::make_table(std::string name, detail::KernelFunction function,
                                                             std::vector<ParameterDeclaration> parameters,
                                                             const Runtime& runtime) {
  detail::ParameterList list(std::move(name), std::move(function.types), std::move(parameters), function.interface);
  return std::make_shared<detail::SpecializationTable>(
      runtime, std::move(list), std::make_unique<detail::KernelSource>(std::move(function.call)));
}

}  // namespace tilejit
