#include "inspect/sim/machine/happens_before.hpp"

#include <algorithm>

namespace tilejit::sim {
namespace {

void learn(Clock& clock, const Clock& other, std::size_t first_agent = 0) {
  if (clock.size() < other.size()) clock.resize(other.size());
  for (std::size_t agent = first_agent; agent < other.size(); ++agent)
    clock[agent] = std::max(clock[agent], other[agent]);
}

}  // namespace

HappensBefore::HappensBefore(int threads)
    : timelines_(threads, Timeline{.clock = std::make_shared<const Clock>(threads)}), agents_(threads) {}

SharedClock HappensBefore::common_to_warp(int first) const {
  SharedClock common = timelines_[first].clock;
  for (int thread = first + 1; thread < first + warp_size; ++thread) {
    if (timelines_[thread].clock == timelines_[thread - 1].clock) continue;
    Clock least = *common;
    for (int agent = 0; agent < std::ssize(least); ++agent) {
      least[agent] = std::min(least[agent], observer(thread).time_of(agent));
    }
    common = std::make_shared<const Clock>(std::move(least));
  }
  return common;
}

Access HappensBefore::stamp(int thread, const Site& site) {
  const auto index = static_cast<std::uint16_t>(thread);
  if (site.engine == Engine::thread) return {&site, timelines_[thread].epoch, index};
  Queue& groups = queue(thread, site.engine);
  return groups.latest = {&site, groups.committed, index};
}

Access HappensBefore::stamp_load(int thread, const Site& site, int agent, std::uint32_t phases) {
  loads_.push_back({agent, phases});
  return {&site, static_cast<std::uint32_t>(loads_.size() - 1), static_cast<std::uint16_t>(thread)};
}

bool HappensBefore::is_over(const Access& access, const Observer& observer) const {
  switch (access.site->engine) {
    case Engine::thread: return observer.knows(access.thread, access.time);
    case Engine::tma_load:
    case Engine::tracked_copy:
    case Engine::remote_write: return observer.knows(loads_[access.time].agent, loads_[access.time].count);
    case Engine::wgmma:
      // The whole warp waits at once, so any lane can tell.
      for (int lane = 0; lane < warp_size; ++lane) {
        if (knows_wait(access.thread + lane, access, observer)) return true;
      }
      return false;
    default: return knows_wait(access.thread, access, observer);
  }
}

bool HappensBefore::knows_wait(int thread, const Access& access, const Observer& observer) const {
  const std::vector<std::uint32_t>& retired_in = queue(thread, access.site->engine).retired_in;
  return access.time < retired_in.size() && observer.knows(thread, retired_in[access.time]);
}

bool HappensBefore::is_fenced(const Access& write, const Observer& observer, int reader) const {
  const Engine engine = write.site->engine;
  if (engine == Engine::tracked_copy) {
    const SharedClock& known = timelines_[reader].known_at_fence;
    return known && is_over(write, {known.get()});
  }
  if (engine == Engine::remote_write) return false;  // its writer can't know when to fence
  const std::uint32_t landed =
      engine == Engine::thread ? write.time : queue(write.thread, engine).retired_in[write.time];
  const std::vector<std::uint32_t>& fences = timelines_[write.thread].fences;
  const auto fence = std::ranges::upper_bound(fences, landed);
  return fence != fences.end() && observer.knows(write.thread, *fence);
}

bool HappensBefore::precedes_global_fence(const Access& write, int thread) const {
  const auto& [epoch, clock] = timelines_[thread].global_fence;
  return clock && (write.thread == thread ? write.time < epoch : is_over(write, {clock.get()}));
}

void HappensBefore::join(std::span<const int> threads) {
  const auto joined = std::make_shared<Clock>(timelines_.size());
  const Clock* previous = nullptr;
  for (const int thread : threads) {
    const Clock* const clock = timelines_[thread].clock.get();
    if (clock != previous) learn(*joined, *clock);
    previous = clock;
  }
  for (const int thread : threads) {
    (*joined)[thread] = timelines_[thread].epoch++;
    timelines_[thread].clock = joined;
  }
}

void HappensBefore::release(int thread, Published& published) {
  Timeline& timeline = timelines_[thread];
  if (published.last_added != timeline.clock) learn(published.clock, *(published.last_added = timeline.clock));
  published.clock[thread] = timeline.epoch++;
}

void HappensBefore::release_phases(int thread, Published& published) const {
  learn(published.clock, *timelines_[thread].clock, timelines_.size());
}

void HappensBefore::release_fenced(int thread, Published& published) const {
  published.clock.resize(std::max(published.clock.size(), timelines_.size()));
  published.clock[thread] = std::max(published.clock[thread], timelines_[thread].fenced);
}

void HappensBefore::acquire(int thread, const SharedClock& clock) {
  SharedClock& own = timelines_[thread].clock;
  if (own != last_acquire_.before || clock != last_acquire_.learnt) {
    Clock after = *own;
    learn(after, *clock);
    last_acquire_ = {own, clock, std::make_shared<const Clock>(std::move(after))};
  }
  own = last_acquire_.after;
}

void HappensBefore::wait(int thread, Engine engine, int pending) {
  Queue& groups = queue(thread, engine);
  while (groups.retired_in.size() + pending < groups.committed) groups.retired_in.push_back(timelines_[thread].epoch);
}

std::uint32_t HappensBefore::retired(int thread, Engine engine) const {
  return static_cast<std::uint32_t>(queue(thread, engine).retired_in.size());
}

const Site* HappensBefore::in_flight(int thread, Engine engine) const {
  const Access& latest = queue(thread, engine).latest;
  return latest.time >= retired(thread, engine) ? latest.site : nullptr;
}

}  // namespace tilejit::sim
