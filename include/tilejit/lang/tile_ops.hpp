// Operations on whole tiles, which all of a block's threads do together, and atomics.
#pragma once
#include <tilejit/lang/buffer.hpp>

namespace tilejit::lang {

struct CopyOptions {
  std::optional<Expr> pad = std::nullopt;  ///< What a read outside the source gives: by default its `outside`, or 0.
  bool tma = true;                         ///< False keeps this copy off TMA.
  Expr read_once =
      false;  ///< Where this holds, nothing will read the source again soon, so it needn't push other data out of L2.
};

/// Copies between regions of one shape, apart from extents of 1, and converts the dtype.
void copy(const Region& source, const Region& target, const CopyOptions& options = {},
          detail::Location where = detail::Location::current());

void fill(const Region& target, const Operand& value);
void clear(const Region& target, detail::Location where = detail::Location::current());

/// Along which side of the result the warps prefer to split a product. It never changes what is computed.
enum class WarpPolicy : std::uint8_t { automatic, rows, columns };

struct GemmOptions {
  bool transpose_a = false;  ///< `a` is K x M.
  bool transpose_b = false;  ///< `b` is N x K.
  Expr clear_accum = false;  ///< Where this holds, the old value of `c` is ignored.
  WarpPolicy policy = WarpPolicy::automatic;
  bool tf32 = false;  ///< Lets f32 operands lose 13 bits of their significands, to run on tensor cores.
  /// Leaves the sums of fp8 products in Hopper's tensor cores, which keep only 14 bits of them. Otherwise they move to
  /// f32 after every 128 of K.
  bool fast_sums = false;
  /// `a`, `b` and `c` each hold so many matrices, one below the other, and each matrix of `c` gets its own product. A
  /// transposed operand has them side by side.
  int batch = 1;
};

/// `c += a @ b`, on tiles or regions of them.
void gemm(const Region& a, const Region& b, const Region& c, const GemmOptions& options = {},
          detail::Location where = detail::Location::current());

struct ReduceOptions {
  int dim = -1;                ///< A negative one counts from the end.
  bool clear = true;           ///< Otherwise the target's old value is merged in, once.
  bool propagate_nan = false;  ///< Otherwise a maximum or a minimum ignores NaN.
  bool cluster = false;        ///< Reduces over all the blocks of the cluster too; each gets the same result.
};

// Between tiles. The target drops the reduced dimension or has 1 there.
void reduce_sum(const Region& source, const Region& target, ReduceOptions options = {},
                detail::Location where = detail::Location::current());
void reduce_max(const Region& source, const Region& target, ReduceOptions options = {},
                detail::Location where = detail::Location::current());
void reduce_min(const Region& source, const Region& target, ReduceOptions options = {},
                detail::Location where = detail::Location::current());
void reduce_absmax(const Region& source, const Region& target, ReduceOptions options = {},
                   detail::Location where = detail::Location::current());

struct CumsumOptions {
  int dim = -1;  ///< A negative one counts from the end.
  bool reverse = false;
};

/// An inclusive running sum between tiles of one shape. It may be in place.
void cumsum(const Region& source, const Region& target, CumsumOptions options = {},
            detail::Location where = detail::Location::current());

/// How an atomic hands work from block to block. All but `relaxed` stand outside `Parallel`, on a global integer.
enum class MemoryOrder : std::uint8_t {
  relaxed,
  acquire,  ///< From here on the block sees all that earlier releases on this element published.
  release,  ///< Publishes all that the block has done so far.
  acquire_release,
};

struct AtomicOptions {
  MemoryOrder order = MemoryOrder::relaxed;
};

// On an element of global or shared memory. Each runs once, where it is written, and returns the old value.
Expr atomic_add(const Element& target, const Operand& value, AtomicOptions options = {});
Expr atomic_max(const Element& target, const Operand& value, AtomicOptions options = {});
Expr atomic_min(const Element& target, const Operand& value, AtomicOptions options = {});

// The same on elements of 32 or 64 bits. The second one stores only where the element has the bits of `expected`.
Expr atomic_exchange(const Element& target, const Operand& value, AtomicOptions options = {});
Expr atomic_compare_exchange(const Element& target, const Operand& expected, const Operand& desired,
                             AtomicOptions options = {});

/// Holds each block until all have come, and shows it all that they did before. A launch is refused unless all of the
/// kernel's blocks can be resident at once.
void grid_barrier(detail::Location where = detail::Location::current());

/// Holds the block until a global integer is at least `value`, and acquires. Only blocks that come earlier in the grid,
/// the first index counting fastest, may be waited for.
void wait_at_least(const Element& flag, const Operand& value);

/// One-time signals between a kernel's blocks. Unlike counters they need no kernel that clears them, since each is left
/// as it was found. Made outside any kernel.
class Flags {
 public:
  explicit Flags(const Operand& count, std::string_view name = "flags");

  /// Releases. Exactly one block that comes later in the grid must take the flag.
  void raise(const Operand& index) const;
  /// Holds the block until `count` flags from `first` on are raised, and acquires.
  void take(const Operand& first, const Operand& count = 1) const;

 private:
  Buffer words_;
};

// The same for every element of a region. The two sides pair up as in `copy`.
void atomic_add(const Region& target, const Region& values, detail::Location where = detail::Location::current());
void atomic_max(const Region& target, const Region& values, detail::Location where = detail::Location::current());
void atomic_min(const Region& target, const Region& values, detail::Location where = detail::Location::current());

}  // namespace tilejit::lang
