// Each pass on a small kernel: its IR before and after must be that in printed/. To accept a change, run the test with
// TILEJIT_UPDATE_PRINTED=1, and read the diff.
#include "base/environment.hpp"
#include "compiler/ir/print.hpp"
#include "compiler/lang/trace.hpp"
#include "compiler/lower/lower.hpp"
#include "mla_decode.hpp"
#include "passes/lowered.hpp"
#include "runtime/cache/files.hpp"

namespace tilejit::test {
namespace {

/// `name` is the pass's, with an optional suffix after a dot.
void check_printed(const std::string& name, std::string_view target, const std::function<void()>& function) {
  const std::string pass = name.substr(0, name.find('.'));
  const ir::Program program = lang::trace("test", function);
  std::string before = ir::to_string(program.kernels.front().body), after;
  bool is_over = false;
  const auto record = [&](std::string_view finished, const passes::Schedule& schedule) {
    const bool is_first = !schedule.group.is_producer && schedule.group.first_thread == 0;
    is_over |= is_first && !after.empty();
    if (is_over) return;
    std::string& text = finished == pass ? after : before;
    text = is_first ? "" : text + (schedule.group.is_producer ? "-- producer\n" : "-- " + schedule.group.role + "\n");
    text += ir::to_string(schedule.kernel.body);
  };
  lower::lower_with_schedules(program, Variant(ir::arguments_of(program).size(), {.alignment = 16}),
                              parse_target(target), record);
  REQUIRE_FALSE(after.empty());
  CHECK(before != after);
  const std::string path = TILEJIT_PRINTED_PASSES + name + ".txt", text = "== before\n" + before + "== after\n" + after;
  if (!environment("TILEJIT_UPDATE_PRINTED").empty()) cache::replace_file(path, text);
  CHECK(text == cache::read_file(path).value_or(""));
}

void gather_pages() {
  const T::Tensor Pages("Pages", {4, 2}, T::i32), K("K", {9, 16, 64}, T::f16), Y("Y", {4, 32, 64}, T::f16);
  for (auto block : T::Kernel(4)) {
    const auto keys = T::alloc_shared({32, 64}, T::f16, "keys");
    for (auto page : T::Serial(2))
      T::copy(K(Pages(block, page), T::all, T::all), keys(T::slice(16 * page, 16), T::all));
    T::copy(keys, Y(block, 0, 0));
  }
}

void sum_up_to_length() {
  const T::Tensor Lengths("Lengths", {4}, T::i32), X("X", {4, 1024}, T::f32), Y("Y", {4}, T::f32);
  for (auto row : T::Kernel(4)) {
    const auto x = T::alloc_fragment({128}, T::f32, "x"), total = T::alloc_fragment({1}, T::f32, "total");
    T::clear(total);
    for (auto k : T::Serial(8)) {
      for (auto i : T::Parallel(128)) x(i) = T::select(128 * k + i < Lengths(row), X(row, 128 * k + i), 0);
      T::reduce_sum(x, total, {.clear = false});
    }
    T::copy(total, Y(row));
  }
}

void copy_from_counter() {
  const T::Tensor Next("Next", {1}, T::i32), X("X", {512}, T::f32), Y("Y", {512}, T::f32);
  for (auto block : T::Kernel(4)) {
    const auto x = T::alloc_fragment({128}, T::f32, "x");
    T::copy(X(T::atomic_add(Next(0), 128)), x);
    T::copy(x, Y(128 * block));
  }
}

void multiply_once() {
  const T::Tensor X("X", {64, 64}, T::f16), Y("Y", {64, 64}, T::f32);
  for ([[maybe_unused]] auto block : T::Kernel(1)) {
    const auto x = T::alloc_shared({64, 64}, T::f16, "x");
    const auto y = T::alloc_fragment({64, 64}, T::f32, "y"), unused = T::alloc_fragment({64, 64}, T::f32, "unused");
    T::clear(y);
    for (auto k : T::Pipelined(1)) {
      T::copy(X(0, 64 * k), x);
      T::gemm(x, x, unused, {.clear_accum = true});
      for (auto [i, j] : T::Parallel(64, 64)) unused(i, j) *= 2;
      T::gemm(x, x, y);
      T::gemm(x, x, y, {.transpose_b = true});
    }
    T::copy(y, Y);
  }
}

void transpose_in_registers() {
  const T::Tensor X("X", {32, 32}, T::f32), Y("Y", {32, 32}, T::f32);
  for ([[maybe_unused]] auto block : T::Kernel(1)) {
    const auto x = T::alloc_fragment({32, 32}, T::f32, "x"), y = T::alloc_fragment({32, 32}, T::f32, "y");
    T::copy(X, x);
    for (auto [i, j] : T::Parallel(32, 32)) y(i, j) = x(i, j) + x(j, i);
    T::copy(y, Y);
  }
}

void copy_by_counter() {
  const T::Tensor X("X", {100, 512}, T::f16), Y("Y", {64, 64}, T::f32);
  for (auto block : T::Kernel(2)) {
    const auto x = T::alloc_shared({64, 64}, T::f16, "x"), y = T::alloc_fragment({64, 64}, T::f32, "y");
    auto column = T::alloc_var(T::i32, 0, "column");
    for ([[maybe_unused]] auto k : T::Pipelined(8)) {
      for (auto [i, j] : T::Parallel(64, 64))
        x(i, j) = T::select(64 * block + i < 100, X(64 * block + i, column + j), 0);
      T::clear(y);
      T::gemm(x, x, y);
      for (auto [i, j] : T::Parallel(64, 64)) T::atomic_add(Y(i, j), 2 * y(i, j));
      column += 64;
    }
  }
}

void copy_by_conditional_counter() {
  const T::Tensor X("X", {512}, T::f16), Moves("Moves", {8}, T::i32), Y("Y", {8, 64}, T::f16);
  for ([[maybe_unused]] auto block : T::Kernel(1)) {
    const auto x = T::alloc_shared({64}, T::f16, "x");
    auto at = T::alloc_var(T::i32, 0, "at");
    for (auto k : T::Pipelined(8)) {
      T::copy(X(at), x);
      T::copy(x, Y(k, 0));
      T::If(Moves(k) != 0, [&] { at += 64; });
    }
  }
}

void divide_by_scalar() {
  const T::Tensor X("X", {8, 128}, T::f32), Y("Y", {8, 128}, T::f32);
  const T::Scalar group("group", T::i32), other("other", T::i32);
  for (auto block : T::Kernel(8)) {
    for (auto i : T::Parallel(128)) Y(block, i) = X(block / group, i) + T::select(i < other, X(block / other, i), 0);
  }
}

void rows_through_channel() {
  const T::Tensor X("X", {64, 64}, T::f32), Y("Y", {64, 64}, T::f32);
  for ([[maybe_unused]] auto block : T::Kernel(1)) {
    const auto x = T::alloc_shared({16, 64}, T::f32, "x");
    const T::Channel rows("rows", {x}, {.slots = 2});
    T::Role("storer", {}, [&] {
      for (auto k : T::Serial(4)) T::wait(rows), T::copy(x, Y(16 * k, 0)), T::release(rows);
    });
    T::Role("loader", {.threads = 32}, [&] {
      for (auto k : T::Serial(4)) T::acquire(rows), T::copy(X(16 * k, 0), x), T::commit(rows);
    });
  }
}

void multiply_gathered_by_quantized() {
  const T::Tensor X("X", {512, 128}, T::f16), Rows("Rows", {16}, T::i32), Y("Y", {16, 64}, T::f32);
  const T::Tensor W("W", {64, 128}, T::i8), Scales("Scales", {64, 2}, T::f16);
  for ([[maybe_unused]] auto block : T::Kernel(1)) {
    const auto x = T::alloc_shared({16, 64}, T::f16, "x"), codes = T::alloc_shared({64, 64}, T::i8, "codes");
    const auto w = T::alloc_shared({64, 64}, T::f16, "w"), y = T::alloc_fragment({16, 64}, T::f32, "y");
    T::clear(y);
    for (auto k : T::Pipelined(2)) {
      for (auto i : T::Serial(16)) T::copy(X(Rows(i), T::slice(64 * k, 64)), x(i, T::all));
      T::copy(W(0, 64 * k), codes);
      for (auto [i, j] : T::Parallel(64, 64)) w(i, j) = codes(i, j) * Scales(i, k);
      T::gemm(x, w, y, {.transpose_b = true});
    }
    T::copy(y, Y);
  }
}

TEST_CASE("the passes that tidy a traced kernel print as recorded") {
  check_printed("split_roles", "sm_90a", rows_through_channel);
  check_printed("hoist_divisions", "sm_90a", divide_by_scalar);
  check_printed("recognize_copies", "sm_90a", copy_by_counter);
  check_printed("join_row_copies", "sm_90a", multiply_gathered_by_quantized);
  check_printed("convert_operands", "sm_90a", multiply_gathered_by_quantized);
  check_printed("forward_values", "sm_90a", copy_by_counter);
  check_printed("align_counters", "sm_90a", copy_by_conditional_counter);
  check_printed("fold_clears", "sm_90a", copy_by_counter);
  check_printed("fold_clears.one_iteration", "sm_90a", multiply_once);
  check_printed("drop_unused_gemms", "sm_90a", multiply_once);
  check_printed("open_inner_loops", "sm_90a", gather_pages);
  check_printed("hoist_invariants", "sm_90a", sum_up_to_length);
  check_printed("bind_operands", "sm_90a", copy_from_counter);
  check_printed("expand_reductions", "sm_90a", sum_up_to_length);
  check_printed("expand_copies", "sm_90a", transpose_in_registers);
}

TEST_CASE("the passes that select instructions and layouts print as recorded") {
  check_printed("select_gemms", "sm_90a", [] { gemm({}); });
  check_printed("infer_layouts", "sm_90a", transpose_in_registers);
  check_printed("stage_conflicts", "sm_90a", transpose_in_registers);
  check_printed("partition_warpgroups", "sm_90a", [] { mla_decode::kernel(64, 1); });
  check_printed("split_sums", "sm_90a", [] { attention(); });
  check_printed("select_copies", "sm_90a", [] { gemm({}); });
}

TEST_CASE("the passes that schedule and synchronize print as recorded") {
  check_printed("map_blocks", "sm_90a", [] { gemm({.n = 128, .threads = 128, .teams = 2}); });
  check_printed("open_channels", "sm_90a", rows_through_channel);
  check_printed("pipeline_loops.tma", "sm_90a", [] { gemm({}); });
  check_printed("pipeline_loops.cp_async", "sm_80", [] { gemm({.stages = 3}); });
  check_printed("split_teams", "sm_90a", [] { gemm({.n = 128, .threads = 128, .teams = 2}); });
  check_printed("schedule_loops", "sm_90a", [] { attention(); });
  check_printed("place_awaits", "sm_90a", [] { gemm({}); });
  check_printed("insert_barriers", "sm_80", gather_pages);
  check_printed("take_turns", "sm_90a", [] { gemm({.n = 128, .threads = 128, .teams = 2}); });
}

}  // namespace
}  // namespace tilejit::test
