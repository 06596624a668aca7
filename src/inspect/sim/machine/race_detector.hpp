#pragma once
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "inspect/sim/machine/happens_before.hpp"
#include "inspect/sim/machine/numbering.hpp"

namespace tilejit::sim {

/// Remembers, for each 16 bytes of memory, the accesses that a later one could conflict with. An asynchronous operation
/// is recorded when it is issued and stays unordered until its wait, so the moment at which its data moves can't
/// matter.
class RaceDetector {
 public:
  RaceDetector(const HappensBefore& order, const Numbering& numbering, int shared_bytes);

  /// Each records an access, and throws if it conflicts with an earlier one.
  void shared(int rank, std::int64_t offset, int bytes, Access access, const Observer& observer);
  void global(const std::byte* address, int bytes, Access access, const Observer& observer);

 private:
  using Accesses = std::vector<Access>;

  struct Granule {
    Accesses reads;  ///< Since the bytes were last written, as are the atomics.
    Accesses atomics;
    Accesses writes;
  };

  void record(Granule& granule, const Access& access, const Observer& observer, bool is_shared) const;
  void check(const Accesses& earlier, const Access& access, const Observer& observer, bool is_shared) const;

  const HappensBefore& order_;
  const Numbering& numbering_;
  int granules_per_block_;
  std::vector<Granule> shared_;
  std::unordered_map<std::uintptr_t, Granule> global_;
};

}  // namespace tilejit::sim
