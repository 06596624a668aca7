#pragma once
#include <memory>
#include <span>
#include <tilejit/function.hpp>
#include <vector>

#include "runtime/launch/backend.hpp"

namespace tilejit::detail {

/// What the candidates do with one argument.
struct Use {
  bool written = false;  ///< By any of them.
  bool read = false;     ///< By the reference.
};

/// A call's arguments with all that is written moved to new memory, so that trials can't touch the caller's. Strides,
/// alignments and overlaps stay as they were.
class Scratch {
 public:
  Scratch(Device device, std::span<const Argument> arguments, std::span<const Use> uses, Stream stream);

  std::span<const Argument> arguments() const { return arguments_; }

  /// Brings back what the caller's tensors hold. Pure outputs are poisoned instead: they may hold the right result
  /// already, which would hide a candidate that skips some of it.
  void reset() const;

 private:
  /// The memory of some arguments that overlap.
  struct Region {
    std::uintptr_t begin;
    std::uintptr_t end;
    Use use;
    std::vector<std::size_t> members;
    std::shared_ptr<void> memory;
    std::byte* copy = nullptr;  ///< Of `begin`.
  };

  static std::vector<Region> regions_of(std::span<const Argument> arguments, std::span<const Use> uses);

  const Backend* backend_;
  Stream stream_;
  std::vector<Argument> arguments_;
  std::vector<Region> regions_;
};

}  // namespace tilejit::detail
