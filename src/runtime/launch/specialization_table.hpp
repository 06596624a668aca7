#pragma once
#include <map>
#include <memory>
#include <mutex>

#include "runtime/launch/call_index.hpp"
#include "runtime/launch/fallback.hpp"

namespace tilejit::detail {

/// Where a `Jit`'s specialisations come from: a kernel function, or a bundle.
class Origin {
 public:
  virtual ~Origin() = default;
  virtual Slot::Code specialize(Specialization::Owner owner, const Call& call) const = 0;
  virtual bool has_source() const { return false; }
  /// For code that `awaits_second_trace`.
  virtual void trace_again(const Specialization& /*code*/) const {}
  /// Whether what it gave is void once the runtime has other options.
  virtual bool follows_options() const { return false; }
};

/// What a `Jit` stands for: a specialisation for each list of parameter values that it has seen.
class SpecializationTable : public std::enable_shared_from_this<SpecializationTable> {
 public:
  SpecializationTable(const Runtime& runtime, ParameterList parameters, std::unique_ptr<const Origin> origin);

  const ParameterList& parameters() const { return *parameters_; }
  const Origin& origin() const { return *origin_; }

  Slot& find(std::span<const Parameter> values) {
    Slots& slots = follows_options_ ? current_slots() : lasting_slots_;
    Slot* slot = slots.index.find(values);
    return slot != nullptr ? *slot : add(slots, values);
  }

 private:
  /// Each value's bits in its parameter's type, and its text.
  using Key = std::vector<std::pair<std::uint64_t, std::string>>;

  struct Slots {
    std::map<Key, Slot> owned;
    CallIndex<Slot> index;
  };

  Slots& current_slots();
  [[gnu::cold]] Slot& add(Slots& slots, std::span<const Parameter> values);

  std::shared_ptr<Engine> engine_;
  std::shared_ptr<const ParameterList> parameters_;
  std::unique_ptr<const Origin> origin_;
  bool follows_options_;
  std::mutex mutex_;
  Slots lasting_slots_;
  VariantTable<std::uint64_t, std::unique_ptr<Slots>> slots_by_generation_;
};

}  // namespace tilejit::detail
