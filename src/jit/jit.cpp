#include <algorithm>
#include <map>
#include <mutex>
#include <tilejit/jit.hpp>
#include <variant>

#include "compiler/lang/trace.hpp"
#include "jit/call_index.hpp"
#include "jit/fallback.hpp"
#include "jit/jit_access.hpp"

namespace tilejit {
namespace detail {

/// What a `Jit` stands for: a specialisation for each list of parameter values that it has seen.
class SpecializationTable : public std::enable_shared_from_this<SpecializationTable> {
 public:
  using KernelBody = std::function<void(std::span<const Parameter>)>;
  using Origin = std::variant<KernelBody, std::shared_ptr<const cache::Bundle>>;

  SpecializationTable(std::shared_ptr<Engine> engine, ParameterList parameters, Origin origin)
      : engine_(std::move(engine)),
        parameters_(std::make_shared<const ParameterList>(std::move(parameters))),
        origin_(std::move(origin)) {}

  const ParameterList& parameters() const { return *parameters_; }

  Slot& find(std::span<const Parameter> values) {
    Slot* slot = index_.find(values);
    return slot != nullptr ? *slot : add(values);
  }

  [[gnu::cold]] void trace_again(const Specialization& code) const {
    code.check_second_trace(run_function(code.call()));
  }

 private:
  /// Each value's bits in its parameter's type, and its text.
  using Key = std::vector<std::pair<std::uint64_t, std::string>>;

  [[gnu::cold]] Slot& add(std::span<const Parameter> values) {
    cache::StoredCandidate converted = cache::store(parameters_->convert(values));
    Key key;
    for (const cache::StoredParameter& value : converted) key.emplace_back(value.bits, value.text);
    auto trace_later = [this, converted = std::move(converted)] { return trace({parameters_, converted}); };

    const cuda::CompileScope scope;  // A forked child must not inherit the lock.
    const std::scoped_lock lock(mutex_);
    Slot& slot = slots_.try_emplace(std::move(key), *engine_, std::move(trace_later)).first->second;
    if (index_.find(values) == nullptr) index_.add(values, slot);
    return slot;
  }

  Slot::Code trace(const Call& call) {
    const auto find_sibling = [self = weak_from_this()](std::span<const Parameter> values) {
      const auto table = self.lock();
      return table ? table->find(values).code() : nullptr;
    };
    if (const auto* bundle = std::get_if<1>(&origin_))
      return std::make_shared<const Specialization>(engine_, call, *bundle, find_sibling);
    return timed(engine_->trace_time, [&] {
      return std::make_shared<const Specialization>(engine_, call, run_function(call), find_sibling);
    });
  }

  ir::Program run_function(const Call& call) const {
    return lang::trace(parameters_->kernel(), [&] { std::get<KernelBody>(origin_)(cache::borrow(call.values)); });
  }

  std::shared_ptr<Engine> engine_;
  std::shared_ptr<const ParameterList> parameters_;
  Origin origin_;
  std::mutex mutex_;
  std::map<Key, Slot> slots_;
  CallIndex<Slot> index_;
};

const ParameterList& ParameterList::of(const Jit& jit) { return jit.table_->parameters(); }

Jit JitAccess::from_bundle(const Runtime& runtime, ParameterList parameters,
                           std::shared_ptr<const cache::Bundle> bundle) {
  return Jit(std::make_shared<SpecializationTable>(Engine::of(runtime), std::move(parameters), std::move(bundle)));
}

}  // namespace detail

std::shared_ptr<detail::SpecializationTable> Jit::make_table(std::string name, detail::KernelFunction function,
                                                             std::vector<ParameterDeclaration> parameters,
                                                             const Runtime& runtime) {
  detail::ParameterList list(std::move(name), std::move(function.types), std::move(parameters));
  return std::make_shared<detail::SpecializationTable>(runtime.engine_, std::move(list), std::move(function.call));
}

Function Jit::find(std::span<const detail::Parameter> values) const {
  detail::Slot& slot = table_->find(values);
  if (const auto* traced = slot.peek(); traced != nullptr && (*traced)->awaits_second_trace()) [[unlikely]]
    table_->trace_again(**traced);
  if (fallback_) [[unlikely]]
    return Function(fallback_, {table_, &slot});
  return Function(slot.code());
}

Jit Jit::with_fallback(const Function& dynamic) const {
  Jit result(table_);
  result.fallback_ = dynamic.slot_ ? dynamic.slot_->code() : dynamic.code_;
  return result;
}

Function Jit::specialize(std::span<const ParameterValue> values) const { return find(detail::to_parameters(values)); }

Function Jit::specialize(std::span<const NamedParameter> values, const GpuTraits& gpu) const {
  return specialize(table_->parameters().arrange(values, gpu));
}

const std::string& Jit::name() const { return table_->parameters().kernel(); }

const std::vector<std::string>& Jit::parameter_names() const { return table_->parameters().names(); }

}  // namespace tilejit
