// Kernels, loops and branches.
#pragma once
#include <array>
#include <cstddef>
#include <functional>
#include <iterator>
#include <tilejit/lang/expr.hpp>
#include <utility>
#include <vector>

namespace tilejit::lang {
namespace detail {

struct Scope;

/// The one iteration that C++ makes through a traced loop's body.
class Iteration {
 public:
  explicit Iteration(Scope& scope) : scope_(&scope) {}
  Iteration(Iteration&& other) noexcept : scope_(std::exchange(other.scope_, nullptr)) {}
  ~Iteration();

  void operator++();
  bool operator==(std::default_sentinel_t /*end*/) const { return scope_ == nullptr; }

 protected:
  Expr index(std::size_t number) const;

 private:
  Scope* scope_;
};

/// Opens a loop's scope in the program being traced.
using LoopOpener = std::function<Scope&()>;

LoopOpener parallel(std::initializer_list<Operand> extents);

}  // namespace detail

/// A range for a C++ `for`, whose body is traced once. It yields an i32 `Expr`, or `Rank` of them for `auto [i, j]`.
template <std::size_t Rank>
class [[nodiscard]] Loop {
 public:
  class Iterator : public detail::Iteration {
   public:
    using Iteration::Iteration;

    auto operator*() const {
      if constexpr (Rank == 1) {
        return index(0);
      } else {
        return indices(std::make_index_sequence<Rank>());
      }
    }

   private:
    template <std::size_t... Numbers>
    std::array<Expr, Rank> indices(std::index_sequence<Numbers...> /*numbers*/) const {
      return {index(Numbers)...};
    }
  };

  explicit Loop(detail::LoopOpener open) : open_(std::move(open)) {}

  Iterator begin() const { return Iterator(open_()); }
  std::default_sentinel_t end() const { return {}; }

 private:
  detail::LoopOpener open_;
};

/// The order in which blocks start. It never changes results.
enum class BlockOrder : std::uint8_t {
  automatic,  ///< Grouped if blocks share operands along both of the first two indices, else linear.
  linear,     ///< The first index changes fastest.
  grouped,    ///< Blocks that run together form a patch of the first two indices, and so share operands in L2.
};

struct KernelOptions {
  int threads = 128;  ///< A multiple of 32, up to 1024. Unused if the kernel has roles.
  BlockOrder order = BlockOrder::automatic;
  /// Up to 8 neighbours along the first extent, which this must divide, run together. They load a tile that they all
  /// need once, and can reduce across blocks.
  int cluster = 1;
  /// `Persistent` only. Up to 3 teams of `threads` share a block and take its tiles in turn, so that the end of one
  /// tile overlaps the next one's main loop. It never changes results.
  int teams = 1;
  /// Lets blocks start and set themselves up while the kernel before them in the stream ends. It never changes results.
  bool early_start = false;
};

struct PipelineOptions {
  int num_stages = 2;  ///< A maximum. With 1, TMA loads a tile again as soon as it is free; 0 means `Serial`.
};

// NOLINTBEGIN(readability-identifier-naming): these read as the loops that they are.

/// A grid of independent blocks. A function's kernels run one after another.
Loop<1> Kernel(const Operand& x, KernelOptions options = {});
Loop<2> Kernel(const Operand& x, const Operand& y, KernelOptions options = {});
Loop<3> Kernel(const Operand& x, const Operand& y, const Operand& z, KernelOptions options = {});

/// Means what `Kernel` means, but resident blocks walk the grid, and pipelines run on from one tile to the next.
Loop<1> Persistent(const Operand& x, KernelOptions options = {});
Loop<2> Persistent(const Operand& x, const Operand& y, KernelOptions options = {});
Loop<3> Persistent(const Operand& x, const Operand& y, const Operand& z, KernelOptions options = {});

/// Independent iterations, which the compiler maps to threads. The extents must be known while tracing.
template <std::convertible_to<Operand>... Rest>
Loop<1 + sizeof...(Rest)> Parallel(const Operand& first, const Rest&... rest) {
  return Loop<1 + sizeof...(Rest)>(detail::parallel({first, Operand(rest)...}));
}

/// A loop over [start, stop) on the GPU. The bounds are evaluated once, and may be loaded from memory.
Loop<1> Serial(const Operand& stop);
Loop<1> Serial(const Operand& start, const Operand& stop);

/// Means what `Serial` means, but copies from global to shared memory are prefetched.
Loop<1> Pipelined(const Operand& stop, PipelineOptions options = {});
Loop<1> Pipelined(const Operand& start, const Operand& stop, PipelineOptions options = {});

/// A branch on the GPU: `If(condition, [&] {...}).Else([&] {...});`. Each body is traced once.
class If {
 public:
  If(const Operand& condition, const std::function<void()>& body);
  If(const If&) = delete;
  If& operator=(const If&) = delete;

  void Else(const std::function<void()>& body) &&;

 private:
  detail::Scope* then_;
};

/// Runs `body` while `condition` holds, up to 2^31 - 1 times. Each is traced once.
void While(const std::function<Expr()>& condition, const std::function<void()>& body,
           detail::Location where = detail::Location::current());

/// Leaves the innermost `Serial`, `Pipelined` or `While` loop.
void Break(detail::Location where = detail::Location::current());

/// Ends the work of this block, or of this role or tile of a `Persistent` grid. It stands outside `Parallel`.
void Return(detail::Location where = detail::Location::current());

// NOLINTEND(readability-identifier-naming)

/// Inside `Parallel`: what `body` gives, with its stores and atomics on tensors dropped where `mask` is false. Unlike
/// `If`, this costs a body without those nothing.
Expr with_write_mask(const Operand& mask, const std::function<Expr()>& body);

}  // namespace tilejit::lang
