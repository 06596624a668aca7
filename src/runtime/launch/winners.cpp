#include "runtime/launch/winners.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "runtime/launch/specialization.hpp"

namespace tilejit::detail {
namespace {

/// A winner serves extents within this ratio of its own, so tuning at powers of two covers every size between them.
constexpr double widest_ratio = 1.5;

bool has_same_variant(const cache::Winner& record, const Binding& call) {
  return record.extents.size() == call.extents().size() && std::ranges::equal(record.variant, call.variant());
}

bool is_for(const cache::Winner& record, const Binding& call) {
  return has_same_variant(record, call) && std::ranges::equal(record.extents, call.extents());
}

/// The largest between two corresponding extents.
double ratio_between(std::span<const std::int64_t> a, std::span<const std::int64_t> b) {
  double ratio = 1;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const auto [low, high] = std::minmax(a[i], b[i]);
    if (low != high) ratio = std::max(ratio, static_cast<double>(high) / std::max(static_cast<double>(low), 0.5));
  }
  return ratio;
}

}  // namespace

std::shared_ptr<const Specialization> Winner::code() {
  return is_retired() ? nullptr : code_.get([&] { return trace(); }).lock();
}

std::shared_ptr<const Specialization> Winner::trace() {
  reference_->record(record_.variant, record_.target);  // It may never be launched, but a bundle's winners hang on it.
  try {
    auto code = reference_->sibling(cache::borrow(record_.parameters));
    if (!code || code.get() == reference_) return nullptr;
    if (code->trace() == record_.program) return code;
    retire(code->label() + " has changed since it was tuned.");
  } catch (const std::exception& error) {
    retire(error.what());
  }
  return nullptr;
}

void Winner::retire(std::string_view reason) {
  if (retired_.exchange(true)) return;
  log(LogLevel::warning, fmt::format("{} runs untuned until it is tuned again: {}", reference_->label(), reason));
}

// The number of SMs tells a model's partitions apart.
Winners::Winners(const Specialization& reference, const cuda::Gpu& gpu)
    : reference_(&reference),
      gpu_(fmt::format("{} ({} SMs)", gpu.model(), gpu.sm_count())),
      target_(reference.engine().target_for(gpu).name) {
  for (const std::string& name : stored_names(reference.call()))
    keys_.push_back(cache::key_of(cache::TuningKeyParts{name, reference.trace(), gpu_, target_}));
  const auto bundle = reference.bundle();
  const Call& call = reference.call();
  const cache::BundledFunction* function = bundle ? bundle->function(call.kernel->kernel(), call.values) : nullptr;
  if (function != nullptr && function->trace == reference.trace()) {
    for (const cache::Winner& record : function->winners) {
      if (record.gpu == gpu_ && record.target == target_) add(record);
    }
  }
  std::vector<cache::Winner> records = read_disk();
  std::ranges::sort(records, {}, &cache::Winner::extents);  // Every process must settle a tie in the same way.
  for (cache::Winner& record : records) add(std::move(record));
}

Winners::~Winners() {
  for (Winner* winner = newest_; winner != nullptr;) delete std::exchange(winner, winner->older_);
}

Winner* Winners::nearest(const Binding& call) const {
  Winner* best = nullptr;
  double best_ratio = widest_ratio;
  for (Winner* winner = newest_.load(std::memory_order_acquire); winner != nullptr; winner = winner->older_) {
    if (!has_same_variant(winner->record_, call)) continue;
    const double ratio = ratio_between(winner->record_.extents, call.extents());
    if (ratio >= best_ratio) continue;
    best = winner;
    best_ratio = ratio;
  }
  return best;
}

Winner* Winners::exact(const Binding& call) {
  if (Winner* known = nearest(call); known != nullptr && is_for(known->record_, call)) return known;
  for (cache::Winner& record : read_disk()) {
    if (is_for(record, call)) return add(std::move(record));
  }
  return nullptr;
}

void Winners::store(const Binding& call, const cache::Digest& candidates, cache::StoredCandidate parameters,
                    const Specialization& code) {
  const Winner* winner = add({.reference = stored_names(reference_->call()).front(),
                              .gpu = gpu_,
                              .target = target_,
                              .variant = {call.variant().begin(), call.variant().end()},
                              .extents = {call.extents().begin(), call.extents().end()},
                              .candidates = candidates,
                              .parameters = std::move(parameters),
                              .program = code.trace()});
  if (const auto sources = reference_->engine().sources(); sources->disk)
    sources->disk->store_winner(keys_.front(), winner->record_);
}

std::vector<cache::Winner> Winners::read_disk() const {
  const auto sources = reference_->engine().sources();
  if (!sources->disk) return {};
  return timed(reference_->engine().disk_time, [&] {
    std::vector<cache::Winner> records;
    for (const cache::Digest& key : keys_) {
      for (cache::Winner& record : sources->disk->load_winners(key)) {
        const auto replaces_it = [&](const cache::Winner& newer) {
          return newer.variant == record.variant && newer.extents == record.extents;
        };
        if (std::ranges::none_of(records, replaces_it)) records.push_back(std::move(record));
      }
    }
    return records;
  });
}

Winner* Winners::add(cache::Winner record) {
  auto* winner = new Winner(*reference_, std::move(record));
  while (!newest_.compare_exchange_weak(winner->older_, winner)) {
  }
  return winner;
}

}  // namespace tilejit::detail
