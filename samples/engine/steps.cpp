#include "steps.hpp"

#include <bit>
#include <cstring>
#include <numeric>
#include <tilejit/kernels/sampling.hpp>

namespace engine {
namespace {

using tilejit::lang::ceildiv;

template <class Value>
void assign_row(const tilejit::Array& array, int row, std::span<const Value> values) {
  array.assign_bytes(std::as_bytes(values), row * array.strides()[0] * size_of(array.dtype()));
}

template <class Value>
void assign_row(const tilejit::Array& array, int row, const Value& value) {
  assign_row(array, row, std::span(&value, 1));
}

}  // namespace

// The table's rows start on 16 bytes whatever the context, so one compiled kernel serves all.
int Limits::pages_each() const { return ceildiv(context, 4 * page_size) * 4; }

int Limits::pages() const {
  return cache_tokens > 0 ? ceildiv(cache_tokens, page_size) : batch * ceildiv(context, page_size);
}

Steps::Steps(const std::filesystem::path& folder, const Config& config, const Limits& limits, tilejit::Device device)
    : config_(config),
      limits_(limits),
      device_(device),
      model_(folder, config, device, most_rows_, limits.batch, limits.context, limits.pages()) {}

tilejit::Array Steps::counting() const {
  std::vector<int> numbers(batch_ + 1);
  std::iota(numbers.begin(), numbers.end(), 0);
  return device_.upload(numbers, {numbers.size()}, i32);
}

void Steps::start(int slot, const std::vector<int>& prompt, int limit, const std::vector<int>& pages,
                  const Sampling& sampling) {
  std::vector<int> tokens = prompt;
  tokens.resize(tokens_.shape()[1], -1);
  assign_row<int>(tokens_, slot, tokens);
  assign_row<int>(block_table_, slot, pages);
  assign_row(progress_, slot, Progress{.known = static_cast<int>(prompt.size()), .limit = limit});
  assign_row(temperature_, slot, sampling.temperature);
  assign_row(top_k_, slot, sampling.top_k);
  assign_row(top_p_, slot, sampling.top_p);
  assign_row(min_p_, slot, sampling.min_p);
  assign_row(repetition_penalty_, slot, sampling.repetition_penalty);
  assign_row(seeds_, slot, sampling.seed);
}

std::vector<Progress> Steps::progress() const {
  const std::vector<std::byte> bytes = progress_.download<std::byte>();
  std::vector<Progress> slots(batch_);
  std::memcpy(slots.data(), bytes.data(), bytes.size());
  return slots;
}

void Steps::run_mixed(const std::vector<int>& queries) {
  std::vector<int> starts{0}, owners;
  for (int slot = 0; slot < batch_; ++slot) {
    owners.insert(owners.end(), queries[slot], slot);
    starts.push_back(static_cast<int>(owners.size()));
  }
  owners.resize(most_rows_, -1);
  owners_.assign(owners);
  query_starts_.assign(starts);
  graph_for(padded_rows(starts.back(), true), true).launch();
}

void Steps::run_decodes(int slots, int count) {
  const tilejit::CapturedGraph& step = graph_for(padded_rows(slots, false), false);
  for (int done = 0; done < count; ++done) step.launch();
}

void Steps::prepare_all() {
  for (const bool is_mixed : {false, true}) {
    for (int rows = 1; rows <= (is_mixed ? most_rows_ : batch_); rows = padded_rows(rows, is_mixed) + 1)
      graph_for(padded_rows(rows, is_mixed), is_mixed).launch();
  }
}

int Steps::padded_rows(int rows, bool is_mixed) const {
  constexpr int fewest_mixed = 8, largest_step = 256;
  const int power =
      static_cast<int>(std::bit_ceil(static_cast<unsigned>(is_mixed ? std::max(rows, fewest_mixed) : rows)));
  return std::min({power, ceildiv(rows, largest_step) * largest_step, is_mixed ? most_rows_ : batch_});
}

const tilejit::CapturedGraph& Steps::graph_for(int rows, bool is_mixed) {
  if (const auto found = graphs_.find({rows, is_mixed}); found != graphs_.end()) return found->second;
  fmt::print(stderr, "Preparing {} of up to {} token{}\n", is_mixed ? "prefill steps" : "decode steps", rows,
             rows > 1 ? "s" : "");
  const auto start = std::chrono::steady_clock::now();
  const int sequences = is_mixed ? batch_ : rows;
  const Batch batch{first_rows(x_, rows),
                    first_rows(positions_, rows),
                    first_rows(slots_, rows),
                    first_rows(block_table_, sequences),
                    first_rows(lengths_, sequences),
                    is_mixed ? std::optional(query_starts_) : std::nullopt};
  const tilejit::Array plan = model_.allocate_plan(batch);
  const tilejit::CapturedGraph graph(stream_,
                                     [this, batch, plan](tilejit::Stream stream) { launch_step(batch, plan, stream); });
  setup_time_ += std::chrono::steady_clock::now() - start;
  return graphs_.emplace(std::pair(rows, is_mixed), graph).first->second;
}

void Steps::launch_step(const Batch& batch, const tilejit::TensorView& plan, tilejit::Stream stream) const {
  const OwnKernels& own = own_kernels();
  const int rows = static_cast<int>(batch.x.shape()[0]), sequences = static_cast<int>(batch.lengths.size());
  const auto each = [&](const tilejit::Array& of_slots) { return first_rows(of_slots, sequences); };
  const tilejit::TensorView starts = batch.query_starts.value_or(first_rows(counting_, sequences + 1));
  const tilejit::TensorView owners = first_rows(batch.query_starts ? owners_ : counting_, rows);

  own.begin_step(config_.dtype, config_.hidden)
      .on(stream)(each(progress_), each(tokens_), starts, owners, batch.block_table, model_.embeddings(), batch.x,
                  batch.positions, batch.slots, batch.lengths);
  model_.find_logits(model_.run_layers(batch, plan, stream), each(logits_), stream);
  tilejit::kernels::Sample()({.logits = each(logits_),
                              .tokens = each(sampled_),
                              .temperature = each(temperature_),
                              .top_k = each(top_k_),
                              .top_p = each(top_p_),
                              .min_p = each(min_p_),
                              .seeds = each(seeds_),
                              .positions = batch.lengths,
                              .prompt = each(tokens_),
                              .repetition_penalty = each(repetition_penalty_)},
                             {}, stream);
  own.end_step().on(stream)(each(progress_), each(tokens_), starts, each(sampled_), stop_tokens_);
}

}  // namespace engine
