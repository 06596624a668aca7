// A bad argument is named.
#include <cmath>

#include "kernels/launches.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;

Array tensor(const Dims& shape, DType dtype = f16) { return Device::open("interpreter").empty(shape, dtype); }

TEST_CASE("attention refuses unsupported and inconsistent tensors") {
  const kernels::Attention attention;
  const Array x = tensor({2, 4, 3, 64}), narrow = tensor({2, 4, 3, 84}), wide = tensor({2, 4, 3, 64}, f32);
  const Array three = tensor({2, 3, 3, 64}), none = tensor({2, 0, 3, 64}), packed = tensor({6, 4, 64});
  const Array starts = tensor({3}, i32);
  CHECK_THROWS_WITH(attention({narrow, narrow, narrow, narrow}),
                    "attention: the head size of q is 84, but it must be a multiple of 8 up to 576.");
  CHECK_THROWS_WITH(attention({wide, wide, wide, wide}), contains("the dtype of q is f32"));
  CHECK_THROWS_WITH(attention({x, three, three, x}), contains("heads in k is 3, but it must be a divisor of q's 4"));
  CHECK_THROWS_WITH(attention({x, none, none, x}), contains("heads in k is 0"));
  CHECK_THROWS_WITH(attention({none, x, x, none}), contains("heads in q is 0"));
  CHECK_THROWS_WITH(attention({packed, x, x, x}), contains("the rank of q is 3"));
  CHECK_THROWS_WITH(attention({packed, x, x, packed, {}, {{starts, starts}}}), contains("the rank of k is 4"));
  CHECK_THROWS_WITH(attention({x, narrow, x, x}), contains("argument k"));
  CHECK_THROWS_WITH(attention({x, tensor({1, 4, 3, 64}), x, x}), contains("argument k") && contains("batch"));
  CHECK_THROWS_WITH(attention({x, x, tensor({2, 4, 5, 64}), x}), contains("argument v") && contains("keys"));
  CHECK_THROWS_WITH(attention({tensor(x.shape()), x, tensor(x.shape()), x}), contains("out is written and overlaps k"));
  CHECK_THROWS_WITH(attention({x, x, x, wide}), contains("argument out"));
  CHECK_THROWS_WITH(attention({x, x, x, x, tensor({2, 4, 3})}), contains("argument log_sum_exp"));
  CHECK_THROWS_WITH(attention({packed, packed, packed, packed, {}, {{starts, tensor({4}, i32)}}}),
                    contains("argument key_starts"));
  CHECK_THROWS_WITH(attention({.q = x, .k = x, .v = x, .out = x, .extra = {1}}), contains("arguments"));
}

TEST_CASE("attention refuses bad options") {
  const Array x = tensor({1, 1, 3, 64});
  const auto with = [&](const kernels::AttentionOptions& options) { kernels::Attention()({x, x, x, x}, options); };
  CHECK_THROWS_WITH(with({.window = -1}), contains("window is -1"));
  for (const float scale : {-1.0F, INFINITY, NAN}) CHECK_THROWS_WITH(with({.scale = scale}), contains("scale is"));
  CHECK_THROWS_WITH(with({.tuning = {.tile_queries = 100}}), contains("tile_queries is 100"));
  CHECK_THROWS_WITH(with({.tuning = {.tile_keys = 24}}), contains("tile_keys is 24"));
  CHECK_THROWS_WITH(with({.tuning = {.stages = -2}}), contains("stages is -2"));
  CHECK_THROWS_WITH(with({.tuning = {.schedule = kernels::AttentionSchedule{9}}}), contains("schedule is 9"));
  CHECK_THROWS_WITH(with({.chunk = -1}), contains("chunk is -1"));
  for (const float cap : {-1.0F, INFINITY, NAN}) CHECK_THROWS_WITH(with({.soft_cap = cap}), contains("soft_cap is"));
}

TEST_CASE("paged attention refuses unsupported and inconsistent arguments") {
  const Array q = tensor({3, 4, 64}), out = tensor(q.shape()), pages = tensor({5, 16, 2, 64});
  const Array bytes = tensor(pages.shape(), e4m3), scale = tensor({1}, f32), mask = tensor({1, 1, 1, 1}, boolean);
  const Array table = tensor({2, 3}, i32), lengths = tensor({2}, i32), starts = tensor({3}, i32);
  using Arguments = kernels::PagedAttentionArguments;
  const auto with = [&](const std::function<void(Arguments&)>& change,
                        const kernels::PagedAttentionOptions& options = {}) {
    Arguments arguments{q, pages, pages, table, lengths, out, {}, starts};
    change(arguments);
    kernels::PagedAttention()(arguments, options);
  };
  CHECK_THROWS_WITH(with([&](Arguments& all) { all.query_starts.reset(); }), contains("batch"));
  CHECK_THROWS_WITH(with([&](Arguments& all) { all.query_starts = lengths; }), contains("argument query_starts"));
  CHECK_THROWS_WITH(with([&](Arguments& all) { all.k = all.v = bytes; }), contains("k_scale is missing"));
  CHECK_THROWS_WITH(with([&](Arguments& all) { all.v_scale = scale; }), contains("v_scale is given"));
  CHECK_THROWS_WITH(with([&](Arguments& all) { all.sinks = scale; }), contains("argument sinks"));
  CHECK_THROWS_WITH(with([&](Arguments& all) { all.plan = table; }), contains("argument plan"));
  CHECK_THROWS_WITH(with([&](Arguments& all) { all.block_mask = mask; }, {.mask_block = 32}),
                    contains("mask_block is 32"));
  const Array wide = tensor({5, 16, 2, 128}), integers = tensor(pages.shape(), i8);
  CHECK_THROWS_WITH(with([&](Arguments& all) { all.v = wide; }), contains("the head size of v is 128"));
  CHECK_THROWS_WITH(with([&](Arguments& all) { all.k = integers; }), contains("the dtype of k is i8"));
}

TEST_CASE("decode refuses unsupported and inconsistent arguments") {
  const kernels::PagedDecode decode;
  const Array q = tensor({2, 4, 64}), pages = tensor({5, 16, 2, 64}), odd = tensor({5, 12, 2, 64});
  const Array table = tensor({2, 3}, i32), lengths = tensor({2}, i32);
  CHECK_THROWS_WITH(decode({q, tensor({5, 0, 2, 64}), pages, table, lengths, q}),
                    contains("paged_decode: the page size of k is 0"));
  CHECK_THROWS_WITH(decode({pages, pages, pages, table, lengths, q}), contains("the rank of q is 4"));
  CHECK_THROWS_WITH(decode({q, q, pages, table, lengths, q}), contains("the rank of k is 3"));
  CHECK_THROWS_WITH(decode({q, pages, pages, table, lengths, q}), contains("out is written and overlaps q"));
  CHECK_THROWS_WITH(decode({q, pages, odd, table, lengths, q}), contains("argument v"));
  CHECK_THROWS_WITH(decode({q, pages, pages, tensor({2, 3}, i64), lengths, q}), contains("argument block_table"));
  CHECK_THROWS_WITH(decode({q, pages, pages, table, tensor({3}, i32), q}), contains("argument lengths"));
  CHECK_THROWS_WITH(decode({q, pages, pages, table, lengths, q}, {.tuning = {.blocks = -1}}), contains("blocks is -1"));
}

}  // namespace
}  // namespace tilejit::test
