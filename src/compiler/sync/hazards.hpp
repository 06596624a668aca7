// How statements touch memory, and when two touches need synchronising.
#pragma once
#include <optional>
#include <vector>

#include "compiler/analysis/index_span.hpp"
#include "compiler/analysis/schedule.hpp"

namespace tilejit::passes {

struct Touch {
  ir::Buffer buffer;
  bool write = false;
  bool async_proxy = false;           ///< Read by wgmma or TMA, which see ordinary writes only after a proxy fence.
  bool in_flight = false;             ///< Made by a cp.async that hasn't been waited for.
  std::optional<ir::Op> commutes_as;  ///< An atomic whose result is unused.
  /// Where known, the one thread that touches each element of the tile.
  std::optional<layout::FragmentLayout> owners;
  bool by_first_thread = false;  ///< Or thread 0 does it all.
  std::vector<IndexSpan> spans;  ///< Where known, the part of the buffer that it stays in.
  bool operator==(const Touch&) const = default;
};

/// Touches of shared and global memory by a statement that is no loop or branch.
std::vector<Touch> touches_of(const ir::Stmt& stmt);

bool overlap(const ir::Buffer& a, const ir::Buffer& b, const Schedule& schedule);

/// Whether `later` must wait for `earlier` in other threads.
bool conflict(const Touch& earlier, const Touch& later, const Schedule& schedule);

}  // namespace tilejit::passes
