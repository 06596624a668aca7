#include "kernels/launches.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "support/test.hpp"

namespace tilejit::test {
namespace {

constexpr int guard_rows = 3;

kernels::AttentionOptions options_of(const Problem& problem, const kernels::AttentionTuning& tuning) {
  return {.causal = problem.causal,
          .window = problem.window,
          .scale = problem.scale,
          .tuning = tuning,
          .chunk = problem.chunk,
          .soft_cap = problem.soft_cap,
          .mask_block = problem.mask_block};
}

int most(const Problem& problem, int Sequence::*length) {
  int longest = 0;
  for (const Sequence& sequence : problem.sequences) longest = std::max(longest, sequence.*length);
  return longest;
}

/// Of an fp8 cache. Values that are the keys have their scale.
float scale_of(const Problem& problem, Floats Sequence::*tensor, int key_head) {
  if (!problem.kv_dtype) return 1;
  return std::ldexp(1.0F, tensor == &Sequence::k || problem.values_in_keys ? key_head % 3 - 2 : 1 - key_head % 2);
}

/// The problem with its keys and values divided by their scales.
Problem as_stored(Problem problem) {
  for (Sequence& sequence : problem.sequences) {
    for (const auto& [tensor, size] :
         {std::pair(&Sequence::k, problem.head_size), {&Sequence::v, problem.value_size}}) {
      for (int at = 0; at < std::ssize(sequence.*tensor); ++at)
        (sequence.*tensor)[at] /= scale_of(problem, tensor, at / size % problem.key_heads);
    }
  }
  return problem;
}

DType kv_dtype_of(const Problem& problem) { return problem.kv_dtype.value_or(problem.dtype); }

TensorView heads_first(const Array& array) {
  Dims shape = array.shape(), strides = array.strides();
  std::swap(shape[1], shape[2]);
  std::swap(strides[1], strides[2]);
  return array.view(shape, strides);
}

std::vector<int> starts_of(const Problem& problem, int Sequence::*length, int first = guard_rows) {
  std::vector<int> starts{first};
  for (const Sequence& sequence : problem.sequences) starts.push_back(starts.back() + sequence.*length);
  return starts;
}

Floats between_guards(const Array& array) {
  const Floats all = array.download<float>();
  const auto guard = guard_rows * array.strides()[0];
  CHECK(std::count(all.begin(), all.begin() + guard, sentinel) == guard);
  CHECK(std::count(all.end() - guard, all.end(), sentinel) == guard);
  return {all.begin() + guard, all.end() - guard};
}

}  // namespace

SideArrays::SideArrays(Device device, const Problem& problem, int mask_heads) {
  if (problem.kv_dtype) {
    for (const auto& [tensor, array] : {std::pair(&Sequence::k, &k_scale_), {&Sequence::v, &v_scale_}}) {
      Floats scales;
      for (int head = 0; head < problem.key_heads; ++head) scales.push_back(scale_of(problem, tensor, head));
      *array = device.upload(scales, {problem.key_heads}, DType::f32);
    }
  }
  if (!problem.sinks.empty()) sinks_ = device.upload(problem.sinks, {problem.heads}, problem.dtype);
  if (problem.has_key_ranges) {
    std::vector<int> ranges;
    for (const Sequence& sequence : problem.sequences)
      ranges.insert(ranges.end(), {sequence.key_range.first, sequence.key_range.second});
    key_ranges_ = device.upload(ranges, {problem.batch(), 2}, DType::i32);
  }
  if (!problem.block_mask) return;
  const int rows = lang::ceildiv(most(problem, &Sequence::queries), problem.mask_block);
  const int columns = lang::ceildiv(most(problem, &Sequence::keys), problem.mask_block);
  std::vector<int> picked;
  for (int at = 0; at < problem.batch() * mask_heads * rows * columns; ++at) {
    const int plane = at / (rows * columns), key_head = plane % mask_heads / (mask_heads / problem.key_heads);
    picked.push_back(problem.block_mask(plane / mask_heads, key_head, at / columns % rows, at % columns));
  }
  block_mask_ = device.upload(picked, {problem.batch(), mask_heads, rows, columns}, DType::boolean);
}

Results run_batched(Device device, const Problem& problem, const kernels::AttentionTuning& tuning,
                    const kernels::Attention& attention, const std::vector<Argument>& extra) {
  const int batch = problem.batch(), queries = problem.sequences[0].queries, keys = most(problem, &Sequence::keys);
  Problem stored = as_stored(problem);
  std::vector<int> counts;
  for (Sequence& sequence : stored.sequences) {
    counts.push_back(sequence.keys);
    sequence.k.resize(keys * problem.key_heads * problem.head_size, NAN);
    sequence.v.resize(keys * problem.key_heads * problem.value_size, NAN);
  }
  const Array q =
      device.upload(problem.joined(&Sequence::q), {batch, queries, problem.heads, problem.head_size}, problem.dtype);
  const Array k = device.upload(stored.joined(&Sequence::k), {batch, keys, problem.key_heads, problem.head_size},
                                kv_dtype_of(problem));
  const Array v = device.upload(stored.joined(&Sequence::v), {batch, keys, problem.key_heads, problem.value_size},
                                kv_dtype_of(problem));
  const Array lengths = device.upload(counts, {batch}, DType::i32);
  const Array out = unwritten(device, {batch, queries, problem.heads, problem.value_size}, problem.dtype);
  const Array logs = unwritten(device, {batch, queries, problem.heads}, DType::f32);
  const SideArrays side(device, problem, problem.heads);
  kernels::AttentionArguments arguments{
      heads_first(q), heads_first(k), heads_first(v), heads_first(out), heads_first(logs), {}, extra};
  if (std::ranges::min(counts) < keys) arguments.lengths = lengths;
  attention(side.added_to(arguments), options_of(problem, tuning));
  return {out.download<float>(), logs.download<float>()};
}

Results run_packed(Device device, const Problem& problem, const kernels::AttentionTuning& tuning,
                   const kernels::Attention& attention, const std::vector<Argument>& extra) {
  const Problem stored = as_stored(problem);
  const auto upload = [&](Floats Sequence::*tensor, int heads, int size, DType dtype) {
    const int row = heads * size;
    Floats values = stored.joined(tensor);
    values.insert(values.begin(), guard_rows * row, NAN);
    values.insert(values.end(), guard_rows * row, NAN);
    return device.upload(values, {values.size() / row, heads, size}, dtype);
  };
  const Array q = upload(&Sequence::q, problem.heads, problem.head_size, problem.dtype);
  const Array k = upload(&Sequence::k, problem.key_heads, problem.head_size, kv_dtype_of(problem));
  const Array v = upload(&Sequence::v, problem.key_heads, problem.value_size, kv_dtype_of(problem));
  const Array query_starts = device.upload(starts_of(problem, &Sequence::queries), {problem.batch() + 1}, DType::i32);
  const Array key_starts = device.upload(starts_of(problem, &Sequence::keys), {problem.batch() + 1}, DType::i32);
  const Array out = unwritten(device, {q.shape()[0], problem.heads, problem.value_size}, problem.dtype);
  const Array logs = unwritten(device, {q.shape()[0], problem.heads}, DType::f32);
  const SideArrays side(device, problem, problem.heads);
  attention(side.added_to(kernels::AttentionArguments{q, k, v, out, logs, {{query_starts, key_starts}}, extra}),
            options_of(problem, tuning));
  return {between_guards(out), between_guards(logs)};
}

PagedCache::PagedCache(Device device, const Problem& problem, int page_size, int table_width)
    : page_size_(page_size),
      table_width_(table_width),
      pages_(problem.batch() * table_width),
      is_packed_(
          std::ranges::any_of(problem.sequences, [](const Sequence& sequence) { return sequence.queries != 1; })),
      values_in_keys_(problem.values_in_keys),
      q_(device.empty({starts_of(problem, &Sequence::queries, 0).back(), problem.heads, problem.head_size},
                      problem.dtype)),
      k_(device.empty({pages_, page_size, problem.key_heads, problem.head_size}, kv_dtype_of(problem))),
      v_(device.empty({pages_, page_size, problem.key_heads, problem.value_size}, kv_dtype_of(problem))),
      table_(device.empty({problem.batch(), table_width}, DType::i32)),
      lengths_(device.empty({problem.batch()}, DType::i32)),
      starts_(device.empty({problem.batch() + 1}, DType::i32)),
      out_(unwritten(device, {q_.shape()[0], problem.heads, problem.value_size}, problem.dtype)),
      log_sum_exp_(unwritten(device, {q_.shape()[0], problem.heads}, DType::f32)),
      side_(device, problem, problem.key_heads) {
  load(problem);
}

void PagedCache::load(const Problem& problem) const {
  std::vector<int> table(pages_), lengths;
  std::iota(table.begin(), table.end(), 0);
  std::ranges::shuffle(table, std::minstd_rand());
  Floats k(k_.size(), NAN), v(v_.size(), NAN);
  const int key_row = problem.key_heads * problem.head_size, value_row = problem.key_heads * problem.value_size;
  const Problem stored = as_stored(problem);
  for (int batch = 0; batch < problem.batch(); ++batch) {
    const Sequence& sequence = stored.sequences[batch];
    const auto pages = table.begin() + batch * table_width_;
    std::vector<bool> is_needed(table_width_);
    for (int key = 0; key < sequence.keys; ++key) {
      const int slot = pages[key / page_size_] * page_size_ + key % page_size_;
      std::copy_n(&sequence.k[key * key_row], key_row, &k[slot * key_row]);
      std::copy_n(&sequence.v[key * value_row], value_row, &v[slot * value_row]);
      for (int head = 0; head < problem.key_heads; ++head) {
        if (problem.is_seen(batch, head, key)) is_needed[key / page_size_] = true;
      }
    }
    for (int entry = 0; entry < table_width_; ++entry) {
      if (!is_needed[entry] && entry != lang::ceildiv(sequence.keys, page_size_))
        pages[entry] = entry % 2 == 0 ? -7 : 1 << 30;
    }
    lengths.push_back(sequence.keys);
  }
  q_.assign(problem.joined(&Sequence::q));
  k_.assign(k);
  v_.assign(v);
  table_.assign(table);
  lengths_.assign(lengths);
  starts_.assign(starts_of(problem, &Sequence::queries, 0));
}

kernels::PagedAttentionArguments PagedCache::paged_arguments() const {
  const TensorView v = values_in_keys_ ? k_.view(v_.shape(), k_.strides()) : TensorView(v_);
  kernels::PagedAttentionArguments arguments{q_, k_, v, table_, lengths_, out_, log_sum_exp_};
  if (is_packed_) arguments.query_starts = starts_;
  return side_.added_to(arguments);
}

kernels::PagedAttentionOptions paged_options(const Problem& problem, const kernels::PagedTuning& tuning) {
  return {.causal = problem.causal,
          .window = problem.window,
          .chunk = problem.chunk,
          .scale = problem.scale,
          .soft_cap = problem.soft_cap,
          .mask_block = problem.mask_block,
          .tuning = tuning};
}

Results run_paged(Device device, const Problem& problem, int page_size, const kernels::PagedTuning& tuning,
                  const kernels::PagedAttention& attention) {
  const PagedCache cache(device, problem, page_size, lang::ceildiv(most(problem, &Sequence::keys), page_size) + 1);
  attention(cache.paged_arguments(), paged_options(problem, tuning));
  return cache.results();
}

}  // namespace tilejit::test
