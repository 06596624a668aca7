#include <tilejit/kernels/paged_decode.hpp>

#include "attention/host/parameters.hpp"
#include "host/checks.hpp"

namespace tilejit::kernels {

PagedDecodeParameters PagedDecodeParameters::resolved() const {
  PagedDecodeParameters result = *this;
  result.tuning.tile_keys = tuned_or(tuning.tile_keys, heads.size == 64 ? 128 : 64);
  result.tuning.stages = tuned_or(tuning.stages, heads.size > 128 ? 2 : 3);
  return result;
}

void PagedDecodeParameters::check(std::string_view operation) const {
  check_heads(operation, heads);
  const auto [tile_keys, stages, blocks] = resolved().tuning;
  check_key_tiles(operation, tile_keys, stages);
  require(page_size > 0 && page_size % 8 == 0, operation, "the page size of k", page_size, "a positive multiple of 8");
  require(blocks >= 0 && blocks <= 65536, operation, "blocks", blocks, "from 1 to 65536");
}

PreparedLaunch PagedDecode::prepare(const PagedDecodeArguments& arguments, const PagedDecodeOptions& options) const {
  const Dims &q = arguments.q.shape(), &k = arguments.k.shape();
  require(q.size() == 3, jit().name(), "the rank of q", q.size(), "3: [batch, heads, head size]");
  require(k.size() == 4, jit().name(), "the rank of k", k.size(), "4: [pages, page size, key heads, head size]");
  const PagedDecodeParameters parameters{
      .heads = {arguments.q.dtype(), to_int(q[1]), to_int(k[2]), to_int(q[2]), options.scale},
      .page_size = to_int(k[1]),
      .log_sum_exp = arguments.log_sum_exp.has_value(),
      .tuning = options.tuning};

  std::vector<Argument> all = present(arguments.q, arguments.k, arguments.v, arguments.block_table, arguments.lengths,
                                      arguments.out, arguments.log_sum_exp);
  all.insert(all.end(), arguments.extra.begin(), arguments.extra.end());
  return {specialize(jit(), parameters), std::move(all)};
}

}  // namespace tilejit::kernels
