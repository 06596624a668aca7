// Tuning results in memory.
#pragma once
#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "runtime/artifact/binding.hpp"
#include "runtime/cache/winner.hpp"
#include "runtime/driver/gpu.hpp"
#include "runtime/launch/once.hpp"

namespace tilejit::detail {

class Specialization;

/// One result, which is traced and compared with what was tuned when it is first needed.
class Winner {
 public:
  Winner(const Specialization& reference, cache::Winner record) : reference_(&reference), record_(std::move(record)) {}

  const cache::Winner& record() const { return record_; }

  /// What to launch; null for the reference, because that won or this is retired.
  std::shared_ptr<const Specialization> code();
  /// Whether `code` would return at once.
  bool is_settled() const { return is_retired() || code_.peek() != nullptr; }

  /// Warns, and leaves this winner's launches to the reference from now on.
  void retire(std::string_view reason);
  bool is_retired() const { return retired_.load(std::memory_order_relaxed); }

 private:
  friend class Winners;
  std::shared_ptr<const Specialization> trace();

  const Specialization* reference_;
  cache::Winner record_;
  Once<std::weak_ptr<const Specialization>> code_;  ///< Weak, since two functions may be each other's winners.
  std::atomic<bool> retired_;
  Winner* older_ = nullptr;
};

/// One reference's results on one GPU: a list that grows at its head and is read without a lock or an allocation.
class Winners {
 public:
  /// Reads the bundle and the disk.
  Winners(const Specialization& reference, const cuda::Gpu& gpu);
  Winners(const Winners&) = delete;
  Winners& operator=(const Winners&) = delete;
  ~Winners();

  /// The one for the same variant whose extents are closest, if they are close enough; else null.
  Winner* nearest(const Binding& call) const;

  /// The one for just such a call, or null. Looks on disk again, since another process may have tuned by now.
  Winner* exact(const Binding& call);

  /// Keeps `parameters`, which give `code`, in memory and on disk.
  void store(const Binding& call, const cache::Digest& candidates, cache::StoredCandidate parameters,
             const Specialization& code);

 private:
  std::vector<cache::Winner> read_disk() const;
  Winner* add(cache::Winner record);

  const Specialization* reference_;
  std::string gpu_;
  std::string target_;
  std::vector<cache::Digest> keys_;  ///< One for each of the call's stored names. New winners go under the first.
  std::atomic<Winner*> newest_;
};

}  // namespace tilejit::detail
