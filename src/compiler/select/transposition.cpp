#include "compiler/select/transposition.hpp"

#include "base/math.hpp"
#include "compiler/analysis/loops.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/layout/coalesced.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// Of a loop over (diagonal, place on it, row, column). A thread takes whole squares, and runs along `run_dim`.
layout::FragmentLayout squares_layout(const std::vector<int>& shape, int threads, int run_dim) {
  layout::FragmentLayout layout = layout::coalesced_layout({shape[0], shape[1]}, threads, 1, 1);
  layout.shape = shape;
  layout.registers.insert(layout.registers.begin(), {{shape[2], run_dim, 1}, {shape[3], run_dim == 2 ? 3 : 2, 1}});
  return layout;
}

/// As many as hold few enough squares to leave the registers to the sums.
int diagonals_at_once(int diagonals, int length, int threads) {
  constexpr int most_squares = 2;  // for each thread
  int count = diagonals;
  while (count > 1 && (diagonals % count != 0 || count * length > most_squares * threads)) --count;
  return count;
}

/// Each thread turns squares of 16 registers, so that loads and stores are both wide. Neighbouring threads take them
/// along a diagonal: they then differ in their banks on both sides.
Block by_squares(const Region& source, const Buffer& target, const Location& where, Schedule& schedule) {
  const int side = size_of(target->dtype) == 1 ? 8 : 4, threads = schedule.kernel.threads;
  const int diagonals = shape_of(source)[0] / side, length = shape_of(source)[1] / side;
  const std::vector<int> shape{diagonals_at_once(diagonals, length, threads), length, side, side};
  const Buffer squares = make_buffer(source.buffer->name + "_squares", target->dtype, Space::fragment, shape, where);
  schedule.fragment_layouts[squares] = squares_layout(shape, threads, 3);

  const int iterations = diagonals / shape[0];
  const Var iteration = make_index("iteration", iterations);
  const Expr first = iterations > 1 ? ref(iteration) * shape[0] : integer(0);
  const auto row = [&](const Position& at) { return (first + at[0] + at[1]) % diagonals * side + at[2]; };
  const auto column = [&](const Position& at) { return at[1] * side + at[3]; };
  const Parallel read =
      assign_each("read squares of " + source.buffer->name, whole(squares), where, [&](const Position& at) {
        return element(source, {row(at), column(at)});
      });
  Parallel write = make_loop("transpose " + source.buffer->name, shape, [&](const Position& at) {
    return Block{{Store{target, {column(at), row(at)}, load(squares, at)}, where}};
  });
  write.layout = squares_layout(shape, threads, 2);
  const Stmt claim(Claim{.tile = target, .discards = true}, where);
  if (iterations == 1) return {{read, where}, claim, {write, where}};
  return {claim, {For{iteration, integer(0), integer(iterations), 0, {{read, where}, {write, where}}}, where}};
}

}  // namespace

Block transposition(const Region& source, const Buffer& target, const Location& where, Schedule& schedule) {
  if (source.buffer->space == Space::shared) return by_squares(source, target, where, schedule);
  const auto turn = [&](const Position& at) {
    return Block{{Store{target, {at[1], at[0]}, element(source, at)}, where}};
  };
  return {{make_loop("transpose " + source.buffer->name, shape_of(source), turn), where}};
}

}  // namespace tilejit::passes
