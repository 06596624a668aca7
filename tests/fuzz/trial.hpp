// One generated program, run on the interpreter and on another device.
#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "fuzz/choices.hpp"

namespace tilejit::fuzz {

struct Settings {
  std::string device = "sim:sm_90a";
  std::string target;         ///< For a GPU or `compile_only`; empty for the device's own.
  bool compile_only = false;  ///< Gives the program to NVRTC instead of running it.
  double shrink_seconds = 10;
};

enum class Verdict : std::uint8_t {
  passed,
  invalid,         ///< The tracer or the interpreter refused the program.
  rejected,        ///< The compiler or NVRTC did.
  serialised,      ///< ptxas couldn't keep its wgmmas asynchronous.
  order_mattered,  ///< Independent statements in another order got a faster or slower schedule.
  faulted,         ///< The simulator's checker or the GPU reported an error.
  differed,
  hung,
  crashed,
};

std::string_view name_of(Verdict verdict);

struct Outcome {
  Verdict verdict = Verdict::passed;
  std::string message;
  std::set<std::string> features;
};

/// The choices of the program that has this seed.
Record record_for(std::uint64_t seed);

/// The traced program and its arguments.
std::string describe(const Record& record);

/// A failure's message ends with the smallest program found that fails in the same way.
Outcome try_seed(std::uint64_t seed, const Settings& settings);

}  // namespace tilejit::fuzz
