#pragma once
#include <optional>
#include <span>
#include <tilejit/tune.hpp>
#include <vector>

#include "runtime/artifact/variant.hpp"
#include "runtime/tune/scratch.hpp"

namespace tilejit::detail {

/// Compiles, checks and times candidates. Whatever would reject another is an error in the first, the reference.
class Contest {
 public:
  /// `options` must have a `progress`.
  Contest(const Jit& jit, std::span<const Argument> arguments, Device device, const TuneOptions& options)
      : jit_(&jit), arguments_(arguments), device_(device), options_(&options) {}

  TuneResult run(std::span<const Candidate> candidates);

 private:
  struct Entrant {
    Trial trial;
    std::optional<Function> function;  ///< Empty once it is out.
    Variant variant;
    std::vector<double> times;
  };

  template <class Step>
  void attempt(Entrant& entrant, const Step& step);
  std::vector<Entrant*> remaining();

  void trace(std::span<const Candidate> candidates);
  void compile();
  void compile(const Entrant& entrant) const;
  std::vector<Use> uses();
  void check(const Scratch& scratch, std::span<const Use> uses);
  void time(const Scratch& scratch, const cuda::Gpu& gpu);
  void report(std::string_view stage, std::size_t done, std::size_t total) const;

  const Jit* jit_;
  std::span<const Argument> arguments_;
  Device device_;
  const TuneOptions* options_;
  std::vector<Entrant> entrants_;
};

}  // namespace tilejit::detail
