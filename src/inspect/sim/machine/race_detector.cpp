#include "inspect/sim/machine/race_detector.hpp"

#include <algorithm>
#include <tuple>

#include "base/math.hpp"

namespace tilejit::sim {
namespace {

constexpr int granule_bytes = 16;

/// Calls `visit` with the number of each granule that the range touches and the mask of its bytes.
template <class Visit>
void for_each_granule(std::uintptr_t start, int bytes, Visit visit) {
  for (std::uintptr_t at = start, end = start + bytes; at < end;) {
    const std::uintptr_t count = std::min(granule_bytes - at % granule_bytes, end - at);
    visit(at / granule_bytes, static_cast<std::uint16_t>(((1U << count) - 1) << at % granule_bytes));
    at += count;
  }
}

/// Accesses with one key end in the order that they were made.
auto sequence_of(const Access& access) {
  return std::tuple(access.thread, access.site->engine, ends_with_phase(access.site->engine) ? access.time : 0);
}

void forget_bytes(std::vector<Access>& accesses, std::uint16_t bytes) {
  for (Access& access : accesses) access.bytes &= ~bytes;
  std::erase_if(accesses, [](const Access& access) { return access.bytes == 0; });
}

/// Keeps of each sequence only the last access to each byte: whatever follows that follows the others.
void compact(std::vector<Access>& accesses) {
  std::ranges::stable_sort(accesses, {}, sequence_of);
  std::uint16_t covered = 0;
  for (std::size_t i = accesses.size(); i-- > 0;) {
    if (i + 1 < accesses.size() && sequence_of(accesses[i]) != sequence_of(accesses[i + 1])) covered = 0;
    accesses[i].bytes &= ~covered;
    covered |= accesses[i].bytes;
  }
  forget_bytes(accesses, 0);
  accesses.reserve(4 * accesses.size());
}

void append(std::vector<Access>& accesses, const Access& access) {
  constexpr std::size_t worth_compacting = 64;
  if (!accesses.empty()) {
    Access& last = accesses.back();
    if (last.site == access.site && last.thread == access.thread && last.time == access.time) {
      last.bytes |= access.bytes;
      return;
    }
  }
  if (accesses.size() == accesses.capacity() && accesses.size() >= worth_compacting) compact(accesses);
  accesses.push_back(access);
}

std::string describe(const Access& access, const Numbering& numbering) {
  const Site& site = *access.site;
  const int thread = numbering.in_block(access.thread);
  const std::string who =
      site.engine == Engine::wgmma ? fmt::format("warp {}", thread / warp_size) : fmt::format("thread {}", thread);
  return fmt::format("{}{}'s {}{}{} at {}", numbering.owner(access.thread), who, site.instruction,
                     site.buffer.empty() ? "" : " of ", site.buffer, to_string(site.where));
}

[[noreturn]] void fail_unordered(const Access& earlier, const Access& access, bool is_shared,
                                 const Numbering& numbering) {
  const std::string_view space = is_shared ? "shared" : "global";
  if (earlier.site->engine == Engine::thread) {
    fail("race on {} memory: no barrier orders {} after {}", space, describe(access, numbering),
         describe(earlier, numbering));
  }
  fail("race on {} memory: {} may still be in flight, as no wait for it is ordered before {}", space,
       describe(earlier, numbering), describe(access, numbering));
}

[[noreturn]] void fail_unfenced(const Access& earlier, const Access& access, bool is_shared,
                                const Numbering& numbering) {
  fail("missing proxy fence: {} may not see {}. {}", describe(access, numbering), describe(earlier, numbering),
       is_shared ? "The writer must fence once the write has landed, and then synchronise"
                 : "TMA isn't ordered with ordinary writes to global memory until its thread has fenced");
}

}  // namespace

RaceDetector::RaceDetector(const HappensBefore& order, const Numbering& numbering, int shared_bytes)
    : order_(order),
      numbering_(numbering),
      granules_per_block_(ceil_div(shared_bytes, granule_bytes)),
      shared_(static_cast<std::size_t>(numbering.blocks) * granules_per_block_) {}

void RaceDetector::shared(int rank, std::int64_t offset, int bytes, Access access, const Observer& observer) {
  const int first = rank * granules_per_block_;
  for_each_granule(offset, bytes, [&](std::uintptr_t granule, std::uint16_t mask) {
    access.bytes = mask;
    record(shared_[first + granule], access, observer, true);
  });
}

void RaceDetector::global(const std::byte* address, int bytes, Access access, const Observer& observer) {
  for_each_granule(reinterpret_cast<std::uintptr_t>(address), bytes, [&](std::uintptr_t granule, std::uint16_t mask) {
    access.bytes = mask;
    record(global_[granule], access, observer, false);
  });
}

void RaceDetector::record(Granule& granule, const Access& access, const Observer& observer, bool is_shared) const {
  const Mode mode = access.site->mode;
  check(granule.writes, access, observer, is_shared);
  if (mode != Mode::read) check(granule.reads, access, observer, is_shared);
  if (mode != Mode::atomic) check(granule.atomics, access, observer, is_shared);
  if (mode == Mode::write) {
    for (Accesses* const accesses : {&granule.reads, &granule.atomics, &granule.writes}) {
      forget_bytes(*accesses, access.bytes);
    }
  }
  append(mode == Mode::read ? granule.reads : mode == Mode::write ? granule.writes : granule.atomics, access);
}

void RaceDetector::check(const Accesses& earlier, const Access& access, const Observer& observer,
                         bool is_shared) const {
  for (const Access& other : earlier) {
    if ((other.bytes & access.bytes) == 0) continue;
    if (!order_.is_over(other, observer)) fail_unordered(other, access, is_shared, numbering_);
    const bool crosses_proxies = uses_async_proxy(access.site->engine) && !uses_async_proxy(other.site->engine) &&
                                 other.site->mode != Mode::read;
    if (crosses_proxies && !(is_shared ? order_.is_fenced(other, observer, access.thread)
                                       : order_.precedes_global_fence(other, access.thread)))
      fail_unfenced(other, access, is_shared, numbering_);
  }
}

}  // namespace tilejit::sim
