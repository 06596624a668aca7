#pragma once
#include <optional>
#include <tilejit/kernels/operation.hpp>

namespace tilejit::kernels {

/// Views with any strides, so `q`, `k` and `v` may be parts of one projection.
struct RotateAndAppendArguments {
  TensorView q;          ///< f16 or bf16 [tokens, heads, head size], rotated in place.
  TensorView k;          ///< The same with the KV heads.
  TensorView cos_sin;    ///< f16, bf16 or f32 [positions, rotary size]: each pair's cosine, and then each pair's sine.
  TensorView positions;  ///< i32 or i64 [tokens]. One outside the table gives NaN on a GPU; the CPU devices throw.

  /// i32 or i64 [tokens], with `k_cache`: page * page size + place in the page. A negative one isn't stored.
  std::optional<TensorView> slots = std::nullopt;
  std::optional<TensorView> k_cache = std::nullopt;  ///< [pages, page size, KV heads, head size], in q's dtype or fp8.
  std::optional<TensorView> v = std::nullopt;        ///< [tokens, KV heads, value size], with `v_cache`.
  std::optional<TensorView> v_cache = std::nullopt;
  /// Of an fp8 cache: f32 [KV heads] or one element. What is stored is divided by them.
  std::optional<TensorView> k_scale = std::nullopt;
  std::optional<TensorView> v_scale = std::nullopt;
  /// [head size], both or neither: the weights of an RMSNorm of each head, which comes before the rotation.
  std::optional<TensorView> q_norm = std::nullopt;
  std::optional<TensorView> k_norm = std::nullopt;
};

struct RotateAndAppendOptions {
  bool interleaved = false;  ///< A pair is two neighbours (GPT-J), not an element of each half (Llama).
  int rotary_start = 0;      ///< The first element of a head that is rotated.
  float eps = 1e-6F;         ///< Of the norms.
  float norm_offset = 0;     ///< Is added to their weights; Gemma's is 1.
  bool inverse = false;      ///< Turns the other way, as the gradient does.
};

/// The rotary embedding (RoPE), with QK-norm before it and the append to a paged KV cache after it, in one kernel.
class RotateAndAppend : public ReadyOperation<RotateAndAppend, RotateAndAppendArguments, RotateAndAppendOptions> {
 public:
  static constexpr std::string_view name = "rope_and_append";
  using ReadyOperation::ReadyOperation;

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
};

}  // namespace tilejit::kernels
