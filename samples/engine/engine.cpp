#include "engine.hpp"

#include <algorithm>
#include <numeric>

namespace engine {

void Request::check(const Config& config, const Limits& limits) const {
  if (prompt.empty()) fail("the prompt is empty.");
  for (const int token : prompt) {
    if (token < 0 || token >= config.vocabulary)
      fail("the prompt has the token {}, but the vocabulary has {}.", token, config.vocabulary);
  }
  if (max_new_tokens > limits.context - std::ssize(prompt)) {
    fail("the prompt is too long: its {} tokens and {} new ones exceed the --context of {}. The model allows {}.",
         prompt.size(), max_new_tokens, limits.context, config.longest_context);
  }
  if (pages() > limits.pages())
    fail("the KV cache is too small: a request needs {} tokens, and it holds {}. Raise --cache-tokens.", limit() - 1,
         limits.pages() * page_size);
  const auto [temperature, top_k, top_p, min_p, penalty, seed] = sampling;
  if (!std::isfinite(temperature) || !std::isfinite(penalty)) fail("temperature and repetition_penalty must fit f32.");
  if (temperature < 0 || top_p < 0 || top_p > 1 || min_p < 0 || min_p > 1 || penalty <= 0)
    fail("temperature must be 0 or more, top_p and min_p from 0 to 1, and repetition_penalty positive.");
}

Engine::Engine(Steps& steps, const Config& config, const Limits& limits, int burst)
    : steps_(steps),
      config_(config),
      limits_(limits),
      burst_(burst),
      slots_(limits.batch),
      free_pages_(limits.pages()) {
  std::iota(free_pages_.begin(), free_pages_.end(), 0);
}

void Engine::add(Request request) {
  request.check(config_, limits_);
  waiting_.push_back({added_++, std::move(request)});
}

bool Engine::is_busy() const {
  return !waiting_.empty() || std::ranges::any_of(slots_, &std::optional<Running>::has_value);
}

// A request gets all the pages that it may need, so none ever has to give them back halfway.
void Engine::admit() {
  for (int slot = 0; slot < limits_.batch && !waiting_.empty(); ++slot) {
    if (slots_[slot]) continue;
    const int pages = waiting_.front().request.pages();
    if (pages > std::ssize(free_pages_)) return;
    Running& next = slots_[slot].emplace(std::move(waiting_.front()));
    waiting_.pop_front();
    next.pages.assign(free_pages_.end() - pages, free_pages_.end());
    free_pages_.resize(free_pages_.size() - pages);
    next.progress = {.known = static_cast<int>(next.request.prompt.size()), .limit = next.request.limit()};
    steps_.start(slot, next.request.prompt, next.request.limit(), next.pages, next.request.sampling);
  }
}

void Engine::advance(const Report& report) {
  admit();
  std::vector<int> busy;
  for (int slot = 0; slot < limits_.batch; ++slot) {
    if (slots_[slot]) busy.push_back(slot);
  }
  if (busy.empty()) return;
  const int last_slot = busy.back();
  const auto uncached = [&](int slot) { return slots_[slot]->progress.known - slots_[slot]->progress.cached; };

  if (std::ranges::all_of(busy, [&](int slot) { return uncached(slot) == 1; })) {
    int burst = burst_;
    for (const int slot : busy) {
      const Running& running = *slots_[slot];
      burst = std::min(burst, running.request.wants_logits ? 1 : running.progress.limit - running.progress.known);
    }
    steps_.run_decodes(last_slot + 1, burst);
  } else {
    // Decodes go first, so that a long prompt stalls nobody. The oldest prompts get the rest.
    std::ranges::sort(busy, {}, [&](int slot) { return std::pair(uncached(slot) > 1, slots_[slot]->id); });
    std::vector<int> queries(limits_.batch);
    int room = std::max(limits_.step_tokens, limits_.batch);
    for (const int slot : busy) room -= queries[slot] = std::min(uncached(slot), room);
    steps_.run_mixed(queries);
  }
  collect(report);
}

void Engine::collect(const Report& report) {
  const std::vector<Progress> all = steps_.progress();
  std::vector<float> logits;
  for (int slot = 0; slot < limits_.batch; ++slot) {
    if (!slots_[slot]) continue;
    Running& running = *slots_[slot];
    const Progress& now = all[slot];
    for (int position = std::exchange(running.progress, now).known; position < now.known; ++position) {
      Generated generated{running.id, now.recent[position % longest_burst], Generated::End::not_yet};
      if (generated.token < 0)
        fail("the model's logits for request {} are NaN. Its weights are damaged, or overflow f16.", running.id);
      if (position + 1 == now.limit)
        generated.end = std::ranges::count(config_.stop_tokens, generated.token) > 0 ? Generated::End::stop_token
                                                                                     : Generated::End::length;
      if (running.request.wants_logits) {
        if (logits.empty()) logits = steps_.logits();
        generated.logits =
            std::span(logits).subspan(static_cast<std::size_t>(slot) * config_.vocabulary, config_.vocabulary);
      }
      report(generated);
    }
    if (now.known < now.limit) continue;
    free_pages_.insert(free_pages_.end(), running.pages.begin(), running.pages.end());
    slots_[slot].reset();
  }
}

}  // namespace engine
