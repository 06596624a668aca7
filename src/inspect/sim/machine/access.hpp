#pragma once
#include <cstdint>
#include <string>
#include <string_view>

#include "inspect/sim/value.hpp"

namespace tilejit::sim {

inline constexpr int warp_size = 32;
inline constexpr int warpgroup_size = 128;

/// What performs an access, which decides when it is over.
enum class Engine : std::uint8_t {
  async_copy,  ///< This and the next three end when the issuing thread waits for their group.
  wgmma,
  bulk_read,
  bulk,
  tma_load,  ///< This and the next two end with a phase of an mbarrier.
  remote_write,
  tracked_copy,  ///< A cp.async whose thread then arrives after its copies.
  thread,        ///< Over at once.
};

/// Whether the engine sees ordinary writes only after a proxy fence.
constexpr bool uses_async_proxy(Engine engine) { return engine >= Engine::wgmma && engine <= Engine::tma_load; }

constexpr bool ends_with_phase(Engine engine) { return engine >= Engine::tma_load && engine <= Engine::tracked_copy; }

enum class Mode : std::uint8_t { read, write, atomic };

/// One memory operand of one instruction.
struct Site {
  Location where;
  std::string_view instruction;
  Engine engine;
  Mode mode;
  std::string buffer;                           ///< Empty behind a descriptor.
  Origin unwritten = Origin::unwritten_shared;  ///< What it reads from shared memory that nothing has written.
};

/// One execution of a site.
struct Access {
  const Site* site;
  std::uint32_t time;  ///< The thread's epoch, the number of its group, or that of an access that ends with a phase.
  std::uint16_t thread;
  std::uint16_t bytes = 0;  ///< A mask within one granule of the race detector.
};

}  // namespace tilejit::sim
