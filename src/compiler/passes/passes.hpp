// The passes, in the order that `run_passes` applies them.
#pragma once
#include "compiler/analysis/schedule.hpp"

namespace tilejit::passes {

/// Is shown each group after each pass. Where shared memory is short, the passes that spend it run more than once.
using AfterPass = std::function<void(std::string_view pass, const Schedule&)>;

/// Takes a traced kernel to groups in which lowering has nothing left to decide: its roles in order, and then the
/// producers. Throws if they don't fit.
std::vector<Schedule> run_passes(const Schedule& kernel, const AfterPass& observer);

/// Makes each role a kernel of its own, which the other passes take one at a time. In a persistent block, those
/// that share events or bare tiles meet after each tile.
///
///   let n; role a: x(n); role b: y(n)   ->   a: let n; x(n)   b: let n; y(n)
std::vector<Schedule> split_roles(const Schedule& kernel);

/// Makes one loop of the copies that fill a tile row by row, so that all threads share them.
///
///   for r in 0..64: copy(X(row(r)), a[r])   ->   parallel r, j: a(r, j) = X(row(r), j)
Schedule join_row_copies(Schedule schedule);

/// Computes before a `Parallel` loop each division that is the same in all its iterations, and that they all reach. No
/// other pass may move one, since its divisor could be 0.
///
///   parallel i: x(i) = X(b / n, i)   ->   let row = b / n; parallel i: x(i) = X(row, i)
Schedule hoist_divisions(Schedule schedule);

/// Turns a loop that only moves boxes, or adds them atomically, into copies. An epilogue's store becomes one too.
///
///   parallel i, j: if r + i < M: C(r + i, j) = c(i, j)   ->   copy(c, C(r, 0))
Schedule recognize_copies(Schedule schedule);

/// Replaces integer variables by what they hold, where that is known, and so gives counters their closed form. The same
/// goes for a tile of indices or of a mask that steers loads. A producer can then compute those loads by itself.
///
///   at = 0; for k: copy(A(at), a); at += 64   ->   for k: copy(A(64 * k), a)
Schedule forward_values(Schedule schedule);

/// Names a copy's first column, with its alignment, where that follows only from all the assignments of a variable.
///
///   for k: if (more(k)) at += 64; copy(A(at), a)   ->   the same, with `at` known to be a multiple of 64
Schedule align_counters(Schedule schedule);

/// Unrolls short loops that only load, so that a tile gathered in pieces can be prefetched as a whole, and short loops
/// of GEMMs inside a pipelined one, or whose index chooses registers. An inner loop that does such a loop's loading
/// takes its stages.
///
///   for p in 0..2: copy(K(page(p)), k[16 * p])   ->   copy(K(page(0)), k[0]); copy(K(page(1)), k[16])
Schedule open_inner_loops(Schedule schedule);

/// Lets a GEMM clear its accumulator, also from inside a loop of one iteration.
///
///   clear(c); gemm(a, b, c)          ->   gemm(a, b, c, clear)
///   clear(c); if (p) gemm(a, b, c)   ->   if (p) gemm(a, b, c, clear) else clear(c)
Schedule fold_clears(Schedule schedule);

/// Drops the GEMMs whose results nothing uses. ptxas would keep their wgmmas, and might serialize the others for them.
///
///   gemm(a, b, x, clear); gemm(a, c, x, clear); use(x)   ->   gemm(a, c, x, clear); use(x)
Schedule drop_unused_gemms(Schedule schedule);

/// Converts the narrower of a GEMM's operands. One that a loop expands from narrower data goes straight to registers,
/// in two halves so that one is converted while the other is multiplied. Its scales are loaded an iteration ahead.
///
///   w = f(packed); gemm(a, w, c)   ->   w0 = f(packed[..h]); w1 = f(packed[h..]); gemm(a[..h], w0, c); gemm(a[h..],
///   w1, c)
Schedule convert_operands(Schedule schedule);

/// Computes once, outside the loops that don't change them, the elements of tensors that the kernel never writes and
/// the costlier parts of indices.
///
///   for k: parallel i: x(i) = i < length(b)   ->   let n = length(b); for k: parallel i: x(i) = i < n
Schedule hoist_invariants(Schedule schedule);

/// Leaves loads only in `Let`, `Store` and the like, and gives every thread the same result of a block-level atomic,
/// or of a block-level read of a tensor that atomics update.
///
///   copy(A(index(k), 0), a)   ->   let row = index(k); copy(A(row, 0), a)
Schedule bind_operands(Schedule schedule);

/// Chooses wgmma, mma.sync or FMA for each gemm, fixes the layouts of its fragments, and copies any operand that the
/// instruction can't take as it stands.
///
///   gemm(a, fragment, c)   ->   copy(fragment, b); tensor_gemm(a, b, c)
Schedule select_gemms(Schedule schedule);

/// Splits reductions into a step across threads and an elementwise one, and spells out scans.
///
///   reduce_max(x, top, keep old)   ->   fragment_reduce(x, partial); parallel i: top(i) = max(top(i), partial(i))
Schedule expand_reductions(Schedule schedule);

/// Spells out each copy as a loop that remembers its origin.
///
///   copy(A(r, c), a)   ->   parallel i, j: a(i, j) = A(r + i, c + j)
Schedule expand_copies(Schedule schedule);

/// Gives every fragment and every loop a layout. It never fails: what doesn't agree is left to `stage_conflicts`.
Schedule infer_layouts(Schedule schedule);

/// Where a thread needs an element that it doesn't hold, gets it by a shuffle, or else passes the fragment through
/// shared memory. A loop over a slice that only some threads hold is left to those.
///
///   parallel i, j: y(i, j) = x(j, i)   ->   copy(x, staged); parallel i, j: y(i, j) = staged(j, i)
Schedule stage_conflicts(Schedule schedule);

/// Leaves to the first warpgroup the GEMMs that `select_gemms` didn't split, and all that follows from them within it.
/// What the others need of that reaches them through shared memory.
///
///   gemm(q, k, x); decay = f(x); out *= decay   ->   first: gemm(q, k, x); decay = f(x); s = decay   all: out *= s
Schedule partition_warpgroups(Schedule schedule);

/// Keeps a running sum that a loop only scales and adds to as one part for each thread, joined after the loop.
/// One that is scaled must be shown to have no negative term and only factors from 0 to 1, as in online softmax.
///
///   for k: total *= s; total += sum(x)   ->   split(total); for k: total *= s; total += own_sum(x); join(total)
Schedule split_sums(Schedule schedule);

/// Gives every shared tile its panels and swizzle, the same in all roles.
void lay_out_shared(std::vector<Schedule>& roles);

/// What a schedule may spend shared memory on.
struct Allowance {
  int stages;          ///< With 0, no tile gets a ring.
  int store_panels;    ///< For each warp.
  int held_slots = 1;  ///< For a tile that is loaded anew for each run of a pipelined loop, such as attention's Q.
};

/// Turns loops that spell out a copy into cp.async, stmatrix or a TMA store where those apply, and gathers into
/// cp.async.
Schedule select_copies(Schedule schedule, Allowance allowance);

/// Binds the user's block indices from the one-dimensional grid, in a loop over tiles if the kernel is persistent.
Schedule map_blocks(Schedule schedule);

/// Gives the user's channels their slots and their kind of barrier, and turns copies into them into TMA loads.
///
///   acquire(c); copy(A(k), a); commit(c)   ->   s = acquire(c, bytes); bulk_load(A(k), a[s]); commit(c)
void open_channels(std::vector<Schedule>& roles);

/// Prefetches the copies of `Pipelined` loops into rings of slots: by TMA from a producer, or else by cp.async.
/// A producer issues gathers too, with all of its threads.
/// A producer is a new group, after the roles.
///
///   for k: copy(A(k), a); use(a)   ->   producer: for k: s = acquire(ring); bulk_load(A(k), a[s]); commit(ring)
///                                       consumers: for k: s = wait(ring); use(a[s]); release(ring)
void pipeline_loops(std::vector<Schedule>& groups, Allowance allowance);

/// Gives each of a persistent block's tiles to one of its teams. They share the rings.
///
///   for round: wait(ring); use   ->   for round: if round % teams == team: wait(ring); use; else: skip(ring)
Schedule split_teams(Schedule schedule);

/// Orders each innermost pipelined loop by its dependences, so that the tensor cores run beside its other work. Some of
/// the statements may run an iteration late.
///
///   for k: first(k); work(k); last(k)   ->   first(0); work(0); for k from 1: first(k); last(k - 1); work(k); ...
Schedule schedule_loops(Schedule schedule);

/// Puts each wgmma's wait before the first statement that needs it, through branches and into the next iteration.
///
///   for k: wait(ring); gemm; release(ring)   ->   for k: wait(ring); gemm; gemm_wait(1); release the slot before
Schedule place_awaits(Schedule schedule);

/// Gives every shared tile an offset. Tiles whose lifetimes don't meet share space, if one role has both to itself.
void allocate_shared(std::vector<Schedule>& groups);

/// Adds the barriers, proxy fences and cp.async waits that make the block act as if statements ran one by one.
///
///   copy(X, s); parallel i: Y(i) = s(n - 1 - i)   ->   copy(X, s); barrier; parallel i: ...
Schedule insert_barriers(Schedule schedule);

/// Has warpgroups take turns at the tensor cores in loops that alternate products with other work. Teams
/// take turns at the rings.
///
///   for k: first; last; work   ->   for k: take_turn; first; last; pass_turn; work
Schedule take_turns(Schedule schedule);

/// Gives each group its warps, and moves registers from the warpgroups that only load to the others.
void allocate_registers(std::vector<Schedule>& groups);

/// Finds whom each channel joins, and numbers the named barriers of the groups and of the channels without mbarriers.
void allocate_barriers(std::vector<Schedule>& groups);

}  // namespace tilejit::passes
