#include "moe/sort.hpp"

namespace tilejit::kernels {
namespace {

class Sorter {
 public:
  explicit Sorter(const ExpertSort& sort) : sort_(sort) {}

  void trace_in_one_block(const std::function<void()>& first_step) const {
    for (auto block : T::Kernel(1, options_)) {
      if (first_step) first_step();
      const T::Tile sizes = counted(block), earlier = T::alloc_shared({experts_}, T::i32, "earlier");
      T::clear(earlier);
      place(block, sizes, earlier);
    }
  }

  void trace_in_many_blocks() const {
    const T::Buffer counts = T::alloc_global({blocks_, experts_}, T::i32, "counts");
    for (auto block : T::Kernel(blocks_, options_)) T::copy(counted(block), counts(block, 0));
    for (auto block : T::Kernel(blocks_, options_)) {
      constexpr int most_sharers = 8;
      const int sharers = std::clamp(threads_ / experts_, 1, most_sharers);
      const T::Tile sizes = T::alloc_shared({experts_}, T::i32, "sizes"),
                    earlier = T::alloc_shared({experts_}, T::i32, "earlier");
      T::clear(sizes);
      T::clear(earlier);
      for (auto [sharer, expert] : T::Parallel(sharers, experts_)) {
        constexpr int in_flight = 8;
        auto all = T::alloc_var(T::i32, 0, "all"), before = T::alloc_var(T::i32, 0, "before");
        for (auto round : T::Serial(T::ceildiv(blocks_, sharers * in_flight))) {
          for (int next = 0; next < in_flight; ++next) {
            const auto other = (round * in_flight + next) * sharers + sharer;
            all += counts(other, expert);
            before += T::select(other < block, counts(other, expert), 0);
          }
        }
        T::atomic_add(sizes(expert), all);
        T::atomic_add(earlier(expert), before);
      }
      place(block, sizes, earlier);
    }
  }

 private:
  /// A choice's rank is counted through the runs before its own, and then through that.
  static constexpr int run = 32;

  T::Expr choice_at(const T::Expr& block, const T::Expr& round, const T::Expr& i) const {
    return (block * rounds_ + round) * threads_ + i;
  }

  /// Among the local experts, or -1.
  T::Expr expert_of(const T::Expr& choice) const {
    const T::Expr id = sort_.experts(choice / top_k_, choice % top_k_);
    return T::select(choice < choices_ && id >= sort_.first_expert && id - sort_.first_expert < experts_,
                     T::cast(T::i32, id - sort_.first_expert), -1);
  }

  static void count(const T::Tile& counts, const T::Expr& expert) {
    T::If(expert >= 0, [&] { T::atomic_add(counts(expert), 1); });
  }

  /// How many of the block's choices each expert has.
  T::Tile counted(const T::Expr& block) const {
    T::Tile counts = T::alloc_shared({experts_}, T::i32, "own_counts");
    T::clear(counts);
    for (auto round : T::Serial(rounds_)) {
      for (auto i : T::Parallel(threads_)) count(counts, expert_of(choice_at(block, round, i)));
    }
    return counts;
  }

  /// `earlier` has each expert's choices in the blocks before this one.
  void place(const T::Expr& block, const T::Tile& sizes, const T::Tile& earlier) const {
    const T::Tile ends = T::alloc_shared({experts_}, T::i32, "ends"),
                  ids = T::alloc_shared({runs_, run}, T::i32, "ids");
    const T::Tile run_counts = T::alloc_shared({runs_, experts_}, T::i32, "run_counts");
    T::cumsum(sizes, ends);
    for (auto round : T::Serial(rounds_)) {
      T::clear(run_counts);
      for (auto [own_run, i] : T::Parallel(runs_, run)) {
        const auto expert = expert_of(choice_at(block, round, own_run * run + i));
        ids(own_run, i) = expert;
        T::If(expert >= 0, [&, own_run = own_run] { T::atomic_add(run_counts(own_run, expert), 1); });
      }
      for (auto [own_run, i] : T::Parallel(runs_, run)) {
        const auto choice = choice_at(block, round, own_run * run + i);
        const T::Expr expert = ids(own_run, i);
        auto place = T::alloc_var(T::i32, -1, "place");
        T::If(expert >= 0, [&, own_run = own_run, i = i] {
          place = ends(expert) - sizes(expert) + earlier(expert);
          for (int other = 0; other < runs_; ++other) place += (other < own_run) * run_counts(other, expert);
          for (int other = 0; other < run; ++other) place += (other < i) & (ids(own_run, other) == expert);
          sort_.rows(place) = choice / top_k_;
        });
        sort_.places(choice / top_k_, choice % top_k_) = place;
        T::If(choice >= ends(experts_ - 1), [&] { sort_.rows(choice) = -1; });
      }
      for (auto [own_run, i] : T::Parallel(runs_, run)) count(earlier, ids(own_run, i));
    }
    if (sort_.group_sizes) T::If(block == 0, [&] { T::copy(sizes, *sort_.group_sizes); });
    if (sort_.tiles != nullptr)
      sort_.tiles->write([&](const T::Expr& expert) { return sizes(expert); }, block, blocks_, threads_);
  }

  const ExpertSort& sort_;
  const int threads_ = sort_.threads, runs_ = threads_ / run;
  const T::KernelOptions options_{.threads = threads_, .early_start = true};
  const int experts_ = sort_.parameters.experts, top_k_ = sort_.parameters.top_k;
  const T::Expr choices_ = sort_.tokens * top_k_;
  const T::Expr blocks_ =
      sort_.parameters.in_one_block ? T::Expr(1) : T::max(T::min(T::ceildiv(choices_, threads_), T::sm_count()), 1);
  const T::Expr rounds_ = T::ceildiv(choices_, blocks_* threads_);
};

}  // namespace

void ExpertSort::trace(const std::function<void()>& first_step) const {
  const Sorter sorter(*this);
  parameters.in_one_block ? sorter.trace_in_one_block(first_step) : sorter.trace_in_many_blocks();
}

}  // namespace tilejit::kernels
