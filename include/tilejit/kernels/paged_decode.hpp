#pragma once
#include <concepts>
#include <optional>
#include <string>
#include <tilejit/kernels/paged_attention.hpp>
#include <utility>
#include <vector>

namespace tilejit::kernels {

/// Views with any strides. `q`, `k`, `v` and `out` are all f16 or all bf16, with a head size that is a multiple of 8 up
/// to 512.
struct PagedDecodeArguments {
  TensorView q;            ///< [batch, heads, head size].
  TensorView k;            ///< [pages, page size, KV heads, head size]. The KV heads divide q's heads.
  TensorView v;            ///< Shaped like `k`.
  TensorView block_table;  ///< i32 [batch, any]: each sequence's pages, in order. Those past its length are ignored.
  TensorView lengths;      ///< i32 [batch]: each sequence's keys, at most as many as its row of the table holds.
  TensorView out;          ///< Shaped like `q`. A query that sees no key gets zeros.
  std::optional<TensorView> log_sum_exp = std::nullopt;  ///< f32 [batch, heads]; -inf for a query that sees no key.
  std::vector<Argument> extra = {};                      ///< What the rules declared, in order.
};

using PagedDecodeTuning = PagedTuning;

struct PagedDecodeOptions {
  float scale = 0;  ///< Positive, or 0 for 1 / sqrt(head size).
  PagedDecodeTuning tuning = {};
};

/// `PagedAttention` with one query for each sequence.
class PagedDecode : public ReadyOperation<PagedDecode, PagedDecodeArguments, PagedDecodeOptions> {
 public:
  static constexpr std::string_view name = "paged_decode";
  using ReadyOperation::ReadyOperation;
  /// Registered as `name`, which must be new to the process.
  PagedDecode(const std::string& name, AttentionRules rules);
  // A template, because Clang 16 fails on trying a braced `{.score = ...}` as a std::function.
  template <std::convertible_to<MakeAttentionRules> Make>
  PagedDecode(const std::string& name, Make make_rules) : ReadyOperation(register_with(name, std::move(make_rules))) {}

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;

 private:
  static Jit register_with(const std::string& name, MakeAttentionRules make_rules);
};

}  // namespace tilejit::kernels
