#include <tilejit/kernels/paged_decode.hpp>

#include "attention/decode_kernel.hpp"
#include "operation.hpp"

namespace tilejit::kernels {
namespace {

PagedDecodeTuning complete_tuning(const PagedDecodeTuning& tuned, int head_size) {
  return {.tile_keys = tuned_or(tuned.tile_keys, head_size == 64 ? 128 : 64),
          .stages = tuned_or(tuned.stages, head_size > 128 ? 2 : 3),
          .blocks = tuned.blocks};
}

void check(std::string_view name, const DecodeParameters& parameters) {
  check_heads(name, parameters.heads);
  check_key_tiles(name, parameters.tuning.tile_keys, parameters.tuning.stages);
  const int page_size = parameters.page_size;
  require(page_size > 0 && page_size % 8 == 0, name, "the page size of k", page_size, "a positive multiple of 8");
  const int blocks = parameters.tuning.blocks;
  require(blocks >= 0 && blocks <= 65536, name, "blocks", blocks, "from 1 to 65536");
}

}  // namespace

PagedDecode::PagedDecode()
    : jit_(shared_jit([] { return make_jit("paged_decode", [] { return AttentionRules{}; }); })) {}

PagedDecode::PagedDecode(const std::string& name, AttentionRules rules)
    : PagedDecode(name, [rules = std::move(rules)] { return rules; }) {}

Jit PagedDecode::make_jit(const std::string& name, MakeAttentionRules make_rules) {
  if (!make_rules) throw Error(name + ": make_rules is empty; pass a function that returns the rules.");
  auto trace = [name, make_rules = std::move(make_rules)](DType dtype, int heads, int key_heads, int head_size,
                                                          float scale, int page_size, bool log_sum_exp, int tile_keys,
                                                          int stages, int blocks) {
    const DecodeParameters parameters{{dtype, heads, key_heads, head_size, scale},
                                      page_size,
                                      log_sum_exp,
                                      complete_tuning({tile_keys, stages, blocks}, head_size)};
    check(name, parameters);
    trace_decode(parameters, make_rules);
  };
  return Jit(name, std::move(trace),
             {{"dtype", DType::bf16},
              "heads",
              "key_heads",
              "head_size",
              {"scale", 0},
              "page_size",
              {"log_sum_exp", false},
              {"tile_keys", 0},
              {"stages", 0},
              {"blocks", 0}});
}

Function PagedDecode::function(const PagedDecodeArguments& arguments, const PagedDecodeOptions& options) const {
  const Dims &q = arguments.q.shape(), &k = arguments.k.shape();
  require(q.size() == 3, jit_.name(), "the rank of q", q.size(), "3: [batch, heads, head size]");
  require(k.size() == 4, jit_.name(), "the rank of k", k.size(), "4: [pages, page size, key heads, head size]");
  const PagedDecodeTuning& tuning = options.tuning;
  return jit_(arguments.q.dtype(), q[1], k[2], q[2], options.scale, k[1], arguments.log_sum_exp.has_value(),
              tuning.tile_keys, tuning.stages, tuning.blocks);
}

void PagedDecode::operator()(const PagedDecodeArguments& arguments, const PagedDecodeOptions& options,
                             Stream stream) const {
  std::vector<Argument> all{arguments.q,           arguments.k,       arguments.v,
                            arguments.block_table, arguments.lengths, arguments.out};
  if (arguments.log_sum_exp) all.emplace_back(*arguments.log_sum_exp);
  all.insert(all.end(), arguments.extra.begin(), arguments.extra.end());
  function(arguments, options).on(stream).launch(all);
}

}  // namespace tilejit::kernels
