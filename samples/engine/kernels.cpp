// What changes from step to step is in tensors, since a graph would freeze a Scalar.
#include "kernels.hpp"

#include <tilejit/tilejit.h>

#include <tilejit/lang.hpp>

namespace engine {
namespace {

namespace T = tilejit::lang;

constexpr T::KernelOptions short_kernel{.early_start = true};

void convert(T::DType from, T::DType to) {
  constexpr int width = 1024;
  const auto rows = T::dynamic("rows"), columns = T::dynamic("columns");
  const T::Tensor source("source", {rows, columns}, from), target("target", {rows, columns}, to);
  for (auto [part, row] : T::Kernel(T::ceildiv(columns, width), rows)) {
    for (auto j : T::Parallel(width)) target(row, part * width + j) = source(row, part * width + j);
  }
}

/// The arguments that a step's first and last kernels share.
struct Sequences {
  T::Expr count = T::dynamic("batch");
  T::Tensor progress{"progress", {count, Progress::columns}, T::i32};
  T::Tensor tokens{"tokens", {count, T::dynamic("context")}, T::i32, {.outside = -1}};
  T::Tensor query_starts{"query_starts", {count + 1}, T::i32};

  T::Expr is_running(const T::Expr& sequence) const {
    return progress(sequence, Progress::known_column) < progress(sequence, Progress::limit_column);
  }
  T::Expr queries(const T::Expr& sequence) const {
    return T::select(is_running(sequence), query_starts(sequence + 1) - query_starts(sequence), 0);
  }
};

void begin_step(T::DType dtype, int hidden) {
  const Sequences sequences;
  const auto rows = T::dynamic("rows");
  const T::Tensor owners("owners", {rows}, T::i32),
      block_table("block_table", {sequences.count, T::dynamic("pages")}, T::i32);
  const T::Tensor embeddings("embeddings", {T::dynamic("vocabulary"), hidden}, dtype), x("x", {rows, hidden}, dtype);
  const T::Tensor positions("positions", {rows}, T::i32), slots("slots", {rows}, T::i32);
  const T::Tensor lengths("lengths", {sequences.count}, T::i32);

  for (auto row : T::Kernel(T::max(rows, sequences.count), short_kernel)) {
    // Reads outside a tensor give 0, so the owner -1 is idle, and the token -1 has zeros. Writes there are dropped.
    const T::Expr owner = owners(row), is_running = sequences.is_running(owner);
    const auto position = T::select(
        is_running, sequences.progress(owner, Progress::cached_column) + row - sequences.query_starts(owner), 0);
    const auto token = T::select(is_running, sequences.tokens(owner, position), -1);
    for (auto j : T::Parallel(hidden)) x(row, j) = embeddings(token, j);
    positions(row) = position;
    slots(row) = T::select(is_running, block_table(owner, position / page_size) * page_size + position % page_size, -1);
    lengths(row) = T::select(sequences.is_running(row),
                             sequences.progress(row, Progress::cached_column) + sequences.queries(row), 0);
  }
}

void last_rows(T::DType dtype, int columns) {
  const auto batch = T::dynamic("batch");
  const T::Tensor x("x", {T::dynamic("rows"), columns}, dtype), query_starts("query_starts", {batch + 1}, T::i32);
  const T::Tensor last("last", {batch, columns}, dtype);
  for (auto sequence : T::Kernel(batch, short_kernel)) {
    for (auto j : T::Parallel(columns)) last(sequence, j) = x(query_starts(sequence + 1) - 1, j);
  }
}

void end_step() {
  constexpr int threads = 128;
  const Sequences sequences;
  const T::Tensor &progress = sequences.progress, sampled("sampled", {sequences.count}, T::i32);
  const T::Tensor stop_tokens("stop_tokens", {T::dynamic("stops")}, T::i32);
  for (auto block : T::Kernel(T::ceildiv(sequences.count, threads), short_kernel)) {
    for (auto i : T::Parallel(threads)) {
      const auto sequence = block * threads + i;
      const T::Expr queries = sequences.queries(sequence), length = progress(sequence, Progress::known_column),
                    token = sampled(sequence);
      progress(sequence, Progress::cached_column) += queries;
      // What follows a chunk in the middle of a prompt is known already.
      T::If(queries > 0 && progress(sequence, Progress::cached_column) == length, [&] {
        sequences.tokens(sequence, length) = token;
        progress(sequence, Progress::known_column) = length + 1;
        progress(sequence, Progress::recent_column + length % longest_burst) = token;
        for (auto stop : T::Serial(T::dynamic("stops")))
          T::If(token == stop_tokens(stop), [&] { progress(sequence, Progress::limit_column) = length + 1; });
      });
    }
  }
}

T::Expr clamped_swiglu(const T::Expr& gate, const T::Expr& up) {
  constexpr float bound = 7, steepness = 1.702F;
  const auto low = T::min(gate, bound, {.propagate_nan = true});
  return low * T::sigmoid(steepness * low) * (T::clamp(up, -bound, bound) + 1);
}

tilejit::Jit registered(tilejit::Jit jit) {
  tilejit::register_kernel(jit);
  return jit;
}

}  // namespace

const OwnKernels& own_kernels() {
  static const OwnKernels kernels{registered({"engine_convert", convert, {"from", "to"}}),
                                  registered({"engine_begin_step", begin_step, {"dtype", "hidden"}}),
                                  registered({"engine_last_rows", last_rows, {"dtype", "columns"}}),
                                  registered({"engine_end_step", end_step}),
                                  {"engine_experts", clamped_swiglu}};
  return kernels;
}

}  // namespace engine

void tilejit_register_kernels() { engine::own_kernels(); }
