// Checks what each pass promises to the next.
#pragma once
#include <set>
#include <string_view>

#include "compiler/analysis/schedule.hpp"

namespace tilejit::passes {

/// How far a schedule has come. Each stage keeps the promises of those before it, unless it says otherwise.
enum class Stage : std::uint8_t {
  split,  ///< No `Role`. Variables are in scope, accesses have their buffer's rank, and `Parallel` holds scalar code.
  gemms_selected,       ///< No `Gemm`.
  reductions_expanded,  ///< No other `TileOperation`.
  copies_expanded,      ///< No `Copy`.
  fragments_laid_out,   ///< Every fragment and every `Parallel` has a layout.
  shared_laid_out,      ///< So has every shared tile.
  blocks_mapped,        ///< The user's block indices are bound by `Let`s.
  pipelined,            ///< On every path, a block releases the slots that it waits for.
  overlapped,           ///< A producer's slot may now be released in the next iteration.
  awaited,              ///< Nothing touches the operands of a wgmma in flight.
  allocated,            ///< Every shared tile has an offset.
};

class Verifier {
 public:
  /// `kernel` is as yet untouched, so the variables that it doesn't bind are the launch's.
  explicit Verifier(const Schedule& kernel);

  /// A broken promise is an internal error that names `pass`.
  void check(const Schedule& schedule, Stage stage, std::string_view pass) const;

 private:
  std::set<ir::Var> from_launch_;
};

/// The promise of `Stage::awaited`. Which slot of a ring a wgmma reads is for the simulator to check.
void verify_awaits(const ir::Block& body, std::string_view pass);

/// Checks that one group writes each channel, and that others read it.
void verify_channel_ends(const std::vector<Schedule>& groups, std::string_view pass);

/// Has `run_passes` verify after every pass, as the tests and the fuzzer do.
void verify_every_pass(bool verifies = true);
bool verifies_every_pass();

}  // namespace tilejit::passes
