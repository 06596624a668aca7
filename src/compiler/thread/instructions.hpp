// The instructions of the thread IR. Each is a line or two of CUDA, and one model in the simulator.
// Expressions here are pure: `Op::load` reads only register arrays.
#pragma once
#include <string>
#include <vector>

#include "compiler/ir/expr.hpp"
#include "compiler/ir/ordering.hpp"

namespace tilejit::thread {

using ir::Buffer;
using ir::Expr;
using ir::Var;

/// Consecutive elements of a register array. The index is a constant once loops are unrolled. A run that an instruction
/// moves whole starts on a 32-bit boundary: elements narrower than that are packed, the first in the low bits.
struct Registers {
  Buffer array;
  Expr index;
};

/// For a global buffer, an i32 or i64 count of elements from its pointer. For a shared one, an i32 count of bytes from
/// the start of the block's shared memory; the buffer then gives only the name and dtype.
struct Address {
  Buffer buffer;
  Expr offset;
  Expr step;  ///< Null, or a second count, which is added to the address that `offset` gives.

  /// Both together, as i64 for a global.
  Expr total() const {
    if (!step) return offset;
    const DType dtype = buffer->space == ir::Space::global ? DType::i64 : offset->dtype;
    return ir::apply(ir::Op::add, {ir::cast(dtype, offset), ir::cast(dtype, step)});
  }
};

struct Comment {
  std::string text;
};

/// Not printed. The simulator reports `message` and `values` if `condition` is false.
struct Check {
  Expr condition;
  std::string message;
  std::vector<Expr> values;
};

/// Binds `var` for the rest of the enclosing block, as does every instruction with a `Var` result.
struct Let {
  Var var;
  Expr value;
};

/// Declares a register array, with undefined contents, for the rest of the enclosing block.
struct Declare {
  Buffer array;
  bool cleared_by_wgmma = false;  ///< In an iteration that is known only at run time.
};

struct Assign {
  Registers target;
  Expr value;
  bool zeroes_wgmma_sum = false;  ///< ptxas may take it for any other zero, unless it is hidden.
};

/// Copies `count` elements, whole words of them. The dtypes are equal, or are converted in pairs: f32 to f16, bf16 or
/// fp8, and e4m3 to those three wider ones. The last may read half a word.
struct Move {
  Registers target;
  Registers source;
  int count = 0;
};

/// Adds, subtracts or multiplies `count` elements of f16 or bf16, two at a time.
struct PairArithmetic {
  ir::Op op;
  Registers target;
  Registers left;
  Registers right;
  int count = 0;
  std::optional<Registers> addend;  ///< Of `fma`, in bf16.
};

/// result = guard ? *source : 0.
struct Read {
  Var result;
  Address source;
  Expr guard;
};

struct Write {
  Address target;
  Expr value;
  Expr guard;
};

/// 4, 8 or 16 bytes, aligned to their size. Gives zeros where the guard is false. It may also read 2 bytes, and
/// clears the rest of their register.
struct ReadVector {
  Registers target;
  Address source;
  int bytes = 0;
  Expr guard;
};

struct WriteVector {
  Address target;
  Registers source;
  int bytes = 0;
  Expr guard;
};

/// Whether a global address is a multiple of `bytes`. It needn't be inside its tensor.
struct TestAlignment {
  Var result;
  Address address;
  int bytes = 0;
};

/// At device scope. `previous` may be null, and is 0 where the guard is false.
struct Atomic {
  ir::Op op;
  Address target;
  Expr value;
  Expr guard;
  Var previous;
  ir::Ordering order;  ///< Only on a global integer.
  Expr expected;       ///< Makes an exchange a compare-and-swap.
};

/// red of 4, 8 or 16 bytes of a global, aligned to their size: a relaxed atomic addition to each element.
struct AddVector {
  Address target;
  Registers source;
  int bytes = 0;
  Expr guard;
};

/// Spins with ld.acquire until a global integer is at least `value`, or with `exactly` equals it.
struct AwaitFlag {
  Address flag;
  Expr value;
  bool exactly = false;
};

struct Print {
  std::string label;
  std::vector<Expr> values;
};

/// A 32- or 64-bit value from another lane: the one that an i32 names, or else its own with `mask` flipped. The whole
/// warp takes part.
struct Shuffle {
  Var result;
  Expr value;
  int mask = 0;
  Expr lane;
};

/// elect.sync: true in one lane of the warp, all of which takes part. ptxas then knows that a lone thread issues what
/// this guards; otherwise it wraps each TMA instruction in a loop over the lanes.
struct Elect {
  Var result;
};

/// bar.sync. It promises that all the warps that wait do so at this one instruction. Where they wait apart, as in
/// different roles, it is barrier.sync.
struct Barrier {
  int id = 0;
  int threads = 0;
  bool waits_apart = false;
};

constexpr const char* barrier_wait_opcode(bool waits_apart) { return waits_apart ? "barrier.sync" : "bar.sync"; }

/// bar.sync or bar.arrive on the barrier whose number a warp-uniform i32 gives. It paces warps, and the compiler
/// doesn't count on it to order memory.
struct Pace {
  Expr id;
  int threads = 0;
  bool waits = true;
  bool waits_apart = false;
};

/// bar.arrive by the role that sets an event, or bar.sync by the role that waits for it. `threads` counts both roles.
struct EventBarrier {
  std::string name;
  int id = 0;
  int threads = 0;
  bool waits = false;
  bool waits_apart = false;
};

/// Instructions without operands.
enum class Signal : std::uint8_t {
  warp_sync,               ///< __syncwarp
  proxy_fence,             ///< fence.proxy.async.shared::cta
  global_proxy_fence,      ///< fence.proxy.async.global
  mbarrier_fence,          ///< fence.mbarrier_init.release.cluster
  async_copy_commit,       ///< cp.async.commit_group
  wgmma_fence,             ///< wgmma.fence
  wgmma_commit,            ///< wgmma.commit_group
  bulk_commit,             ///< cp.async.bulk.commit_group
  cluster_arrive,          ///< barrier.cluster.arrive.release. It counts the cluster's threads that haven't exited.
  cluster_arrive_relaxed,  ///< barrier.cluster.arrive.relaxed: orders only what an `mbarrier_fence` stands behind.
  cluster_wait,            ///< barrier.cluster.wait.acquire
  start_next_grid,         ///< griddepcontrol.launch_dependents
  await_last_grid,         ///< griddepcontrol.wait. Before it, a kernel that starts early reads only settled tensors.
};

/// Waits until at most `pending` of this thread's committed groups are unfinished.
struct WaitGroup {
  enum class Kind : std::uint8_t {
    async_copy,  ///< cp.async.wait_group
    wgmma,       ///< wgmma.wait_group
    bulk_read,   ///< cp.async.bulk.wait_group.read
    bulk,        ///< cp.async.bulk.wait_group
  };
  Kind kind;
  int pending = 0;
};

/// cp.async of 4, 8 or 16 bytes: reads the first `source_bytes` and fills the rest with zeros. With none to read, the
/// source may lie anywhere.
struct AsyncCopy {
  Address target;
  Address source;
  int bytes = 0;
  Expr source_bytes;
  Address barrier;  ///< If set, the thread next arrives there `after_copies`. It isn't printed.
};

/// ldmatrix of 1, 2 or 4 matrices into as many words.
struct LoadMatrix {
  Registers target;
  Address row;
  int matrices = 4;
  bool transpose = false;
};

/// stmatrix.
struct StoreMatrix {
  Address row;
  Registers source;
  int matrices = 4;
  bool transpose = false;
};

/// mma.sync m16n8 over 32 bytes of K: c (4 words) += a (4 words) @ b (2 words). The arrays' dtypes choose the form:
/// f16, bf16 or f32 (as tf32) into f32; i8 or u8 into i32.
struct Mma {
  Registers c;
  Registers a;
  Registers b;
};

/// wgmma.mma_async m64 x `n` over 32 bytes of K. Types are those of `Mma`, and e4m3 or e5m2 into f32.
struct Wgmma {
  Registers c;
  int n = 0;
  DType a_type = DType::f16;
  DType b_type = DType::f16;
  Registers a;        ///< Four words; or its array is null and `a_descriptor` is set.
  Expr a_descriptor;  ///< u64.
  Expr b_descriptor;
  bool a_mn_major = false;
  bool b_mn_major = false;
  Expr accumulate;  ///< A boolean: scale-d.
  /// ptxas 13.0 merges wgmmas whose operands it finds equal, and copies the sums before they are done. So those that
  /// could be equal get different numbers here. Each is multiplied by a 0 that ptxas can't see, and added to b.
  Expr twin;
};

/// Keeps the CUDA compiler from moving uses of the array across this point. Does nothing at run time.
struct Pin {
  Buffer array;
  bool is_overwritten = false;  ///< The wgmma that follows ignores what the array holds.
};

struct MbarrierInit {
  Address barrier;
  int arrivals = 0;
};

/// With `expect_bytes` above 0, arrive.expect_tx.
struct MbarrierArrive {
  Address barrier;
  int expect_bytes = 0;
  Expr block;  ///< If set, arrives at that block of the cluster, expecting no bytes. A block's rank is its index modulo
               ///< the cluster's size.
  bool after_copies =
      false;  ///< cp.async.mbarrier.arrive.noinc: the arrival counts once the thread's cp.async have landed.
};

/// st.async of a 32- or 64-bit value into block `block` of the cluster, which counts its bytes on `barrier` there.
struct RemoteWrite {
  Address target;
  Expr value;
  Address barrier;
  Expr block;
};

struct MbarrierWait {
  Address barrier;
  Expr parity;  ///< i32.
};

/// `map` numbers the plan's recipes; coordinates are i32, innermost first.
struct TmaLoad {
  Address target;
  int map = 0;
  std::vector<Expr> coordinates;
  Address barrier;
  Expr evict_first;        ///< A hint to L2: a boolean, or null for none.
  bool multicast = false;  ///< Lands, and counts its bytes, at these addresses in every block of the cluster.
};

struct TmaStore {
  int map = 0;
  std::vector<Expr> coordinates;
  Address source;
  bool adds = false;  ///< cp.reduce.async.bulk: a relaxed atomic addition to each element.
};

struct PrefetchMap {
  int map = 0;
};

/// setmaxnreg.
struct SetRegisters {
  int count = 0;
  bool increase = false;
};

}  // namespace tilejit::thread
