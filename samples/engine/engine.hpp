// Continuous batching: which requests run, in which pages, and how many tokens each takes in a step.
#pragma once
#include <deque>
#include <functional>

#include "steps.hpp"

namespace engine {

struct Request {
  std::vector<int> prompt;
  int max_new_tokens;
  Sampling sampling;
  bool wants_logits = false;

  /// Throws if the model or the limits can never serve it.
  void check(const Config& config, const Limits& limits) const;
  int limit() const { return static_cast<int>(prompt.size()) + max_new_tokens; }
  /// The last token is never read.
  int pages() const { return tilejit::lang::ceildiv(limit() - 1, page_size); }
};

struct Generated {
  enum class End : std::uint8_t { not_yet, stop_token, length };

  int request;  ///< Counted in the order of `add`.
  int token;
  End end;
  std::span<const float> logits;  ///< If it wants them.
};

class Engine {
 public:
  using Report = std::function<void(const Generated&)>;

  Engine(Steps& steps, const Config& config, const Limits& limits, int burst);

  /// It waits for a slot and for its pages, behind the earlier ones.
  void add(Request request);
  bool is_busy() const;
  /// Runs one step, or a burst of decode steps.
  void advance(const Report& report);

 private:
  struct Running {
    int id;
    Request request;
    std::vector<int> pages = {};
    Progress progress = {};
  };

  void admit();
  void collect(const Report& report);

  Steps& steps_;
  const Config& config_;
  const Limits limits_;
  const int burst_;
  int added_ = 0;
  std::deque<Running> waiting_;
  std::vector<std::optional<Running>> slots_;
  std::vector<int> free_pages_;
};

}  // namespace engine
