// The batch's state on the device, and the graphs that advance it.
#pragma once
#include <chrono>

#include "kernels.hpp"
#include "model.hpp"

namespace engine {

struct Limits {
  int batch = 8;           ///< The sequences that run at one time, each in a slot.
  int context = 4096;      ///< The tokens of one sequence, its prompt included.
  int cache_tokens = 0;    ///< Those of all running sequences; 0 is `batch` times `context`.
  int step_tokens = 2048;  ///< Those of one step. A longer prompt is taken in chunks.

  int pages_each() const;
  int pages() const;
};

struct Sampling {
  float temperature = 0;
  int top_k = 0;
  float top_p = 1, min_p = 0, repetition_penalty = 1;
  std::int64_t seed = 0;
};

class Steps {
 public:
  Steps(const std::filesystem::path& folder, const Config& config, const Limits& limits, tilejit::Device device);

  /// Gives an idle slot a sequence, which ends at a stop token or at `limit` tokens in all.
  void start(int slot, const std::vector<int>& prompt, int limit, const std::vector<int>& pages,
             const Sampling& sampling);

  /// One step, in which each slot takes so many of its tokens that aren't in the cache.
  void run_mixed(const std::vector<int>& queries);
  /// So many steps of one token for each running sequence among the first `slots`, with no word from the host between
  /// them.
  void run_decodes(int slots, int count);
  /// Makes every graph, so that no request waits for one, and a recording has all their kernels.
  void prepare_all();

  // These wait for the steps.
  std::vector<Progress> progress() const;
  std::vector<float> logits() const { return logits_.download<float>(); }

  /// What making graphs has taken, compiling included.
  std::chrono::duration<double> setup_time() const { return setup_time_; }

 private:
  /// A step's shapes are padded to one of a few, so that a few graphs serve all.
  int padded_rows(int rows, bool is_mixed) const;
  const tilejit::CapturedGraph& graph_for(int rows, bool is_mixed);
  void launch_step(const Batch& batch, const tilejit::TensorView& plan, tilejit::Stream stream) const;
  tilejit::Array filled(const tilejit::Dims& shape, tilejit::DType dtype, float value) const {
    tilejit::Array array = device_.empty(shape, dtype);
    array.assign(std::vector<float>(array.size(), value));
    return array;
  }
  tilejit::Array counting() const;

  const Config& config_;
  const Limits limits_;
  const tilejit::Device device_;
  const int most_rows_ = std::max(limits_.step_tokens, limits_.batch);
  const Model model_;

  using enum tilejit::DType;
  const int batch_ = limits_.batch;
  // For each slot.
  const tilejit::Array progress_ = filled({batch_, Progress::columns}, i32, 0);
  const tilejit::Array tokens_ = filled({batch_, limits_.pages_each() * page_size}, i32, -1);
  const tilejit::Array block_table_ = filled({batch_, limits_.pages_each()}, i32, -1);
  const tilejit::Array lengths_ = filled({batch_}, i32, 0), query_starts_ = filled({batch_ + 1}, i32, 0);
  const tilejit::Array logits_ = device_.empty({batch_, config_.vocabulary}, f32), sampled_ = filled({batch_}, i32, 0);
  const tilejit::Array temperature_ = filled({batch_}, f32, 0), top_k_ = filled({batch_}, i32, 0);
  const tilejit::Array top_p_ = filled({batch_}, f32, 1), min_p_ = filled({batch_}, f32, 0);
  const tilejit::Array repetition_penalty_ = filled({batch_}, f32, 1), seeds_ = filled({batch_}, i64, 0);
  // For each row.
  const tilejit::Array owners_ = filled({most_rows_}, i32, -1),
                       x_ = device_.empty({most_rows_, config_.hidden}, config_.dtype);
  const tilejit::Array positions_ = filled({most_rows_}, i32, 0), slots_ = filled({most_rows_}, i32, 0);

  const tilejit::Array counting_ = counting();  ///< 0, 1, 2...: the owners and the starts of a decode step.
  const tilejit::Array stop_tokens_ = device_.upload(config_.stop_tokens, {config_.stop_tokens.size()}, i32);

  const tilejit::OwnedStream stream_{device_};
  std::map<std::pair<int, bool>, tilejit::CapturedGraph> graphs_;
  std::chrono::duration<double> setup_time_{};
};

}  // namespace engine
