#pragma once
#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <tilejit/parameter.hpp>
#include <vector>

#include "runtime/cache/hash.hpp"

namespace tilejit::detail {

/// A hash table from parameters, in whichever types the caller gave them, to what they stand for. Every launch reads
/// it, so reading converts nothing and takes no lock.
template <class T>
class CallIndex {
 public:
  CallIndex() { grow(); }

  /// Null if these values haven't been added.
  T* find(std::span<const Parameter> values) const {
    const Slots& slots = *current_.load(std::memory_order_acquire);
    for (std::size_t place = hash_of(values);; ++place) {
      const Call* call = slots[place & (slots.size() - 1)].load(std::memory_order_acquire);
      if (call == nullptr) return nullptr;
      if (matches(call->values, values)) return call->target;
    }
  }

  /// For one thread at a time.
  void add(std::span<const Parameter> values, T& target) {
    if (2 * calls_.size() >= tables_.back()->size()) grow();
    Call& call = *calls_.emplace_back(new Call{{values.begin(), values.end()}, {}, &target});
    call.texts.reserve(values.size());
    for (Parameter& value : call.values) {
      if (value.kind == Parameter::Kind::text) value.text = call.texts.emplace_back(value.text);
    }
    insert(*tables_.back(), call);
  }

 private:
  struct Call {
    std::vector<Parameter> values;  ///< Borrowing from `texts`.
    std::vector<std::string> texts;
    T* target;
  };
  using Slots = std::vector<std::atomic<const Call*>>;

  /// Each value is mixed on its own, so that the multiplications needn't wait for each other.
  static std::size_t hash_of(std::span<const Parameter> values) {
    std::uint64_t sum = 0, position = 0;
    for (const Parameter& value : values) {
      position += 0x0101010101010101;
      sum += cache::mix(position, value.text.empty() ? value.bits : cache::hash_of(value.text));
    }
    return cache::mix(sum, 0);
  }

  static bool matches(std::span<const Parameter> known, std::span<const Parameter> values) {
    if (known.size() != values.size()) return false;
    const Parameter* value = values.data();
    for (const auto& [kind, type, bits, text] : known) {
      if (bits != value->bits || kind != value->kind || type != value->type) return false;
      if (kind == Parameter::Kind::text && text != value->text) return false;
      ++value;
    }
    return true;
  }

  static void insert(Slots& slots, const Call& call) {
    std::size_t place = hash_of(call.values);
    while (slots[place & (slots.size() - 1)] != nullptr) ++place;
    slots[place & (slots.size() - 1)] = &call;
  }

  void grow() {
    Slots& slots = *tables_.emplace_back(std::make_unique<Slots>(std::size_t{16} << tables_.size()));
    for (const auto& call : calls_) insert(slots, *call);
    current_ = &slots;
  }

  std::vector<std::unique_ptr<Call>> calls_;
  std::vector<std::unique_ptr<Slots>> tables_;  ///< The outgrown ones too: a reader may still be in one.
  std::atomic<const Slots*> current_;
};

}  // namespace tilejit::detail
