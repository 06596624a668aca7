#pragma once
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <tilejit/kernels/weights.hpp>
#include <tilejit/lang.hpp>
#include <vector>

namespace tilejit::kernels {

/// Views with any strides. In a batched product all of them have a leading dimension. In a grouped one only `b`, `up`
/// and their scales and biases have it. Beside a plain `b`, the M rows of `a`, `out` and `residual` may be any number
/// of dimensions that can be merged.
struct GemmArguments {
  TensorView a;    ///< [M, K] in f16, bf16, f32, e4m3, e5m2 or i8.
  TensorView b;    ///< [K, N] in a's dtype; the two fp8 types may be mixed.
  TensorView out;  ///< [M, N] in f16, bf16, f32, e4m3 or e5m2; for i8 operands also i32.

  std::optional<TensorView> bias = std::nullopt;      ///< [N].
  std::optional<TensorView> residual = std::nullopt;  ///< Like `out`, and may be `out`.
  std::optional<TensorView> a_scale = std::nullopt;   ///< f32; see `GemmScaling`.
  std::optional<TensorView> b_scale = std::nullopt;

  /// A second weight like `b`, whose product multiplies the activated first one. It has a bias and a scale if `b` does.
  std::optional<TensorView> up = std::nullopt;
  std::optional<TensorView> up_bias = std::nullopt;
  std::optional<TensorView> up_scale = std::nullopt;

  /// i32 [groups], read on the GPU: so many rows of `a`, group after group, take each matrix of `b`.
  std::optional<TensorView> group_sizes = std::nullopt;
  std::vector<Argument> extra = {};  ///< What the epilogue declared, in order.

  /// i32 [M]: the row of `a` and `a_scale` that each row of the product reads. One outside `a` reads as zeros.
  std::optional<TensorView> a_rows = std::nullopt;
  /// i32 [M], all different: the row of `out`, `residual` and `out_scale` that each has. One outside `out` is dropped.
  std::optional<TensorView> out_rows = std::nullopt;
  /// Written: f32 [M] or [M, ceil(N / 128)]. `out` is then quantized by token or by block, to e4m3, e5m2 or i8.
  std::optional<TensorView> out_scale = std::nullopt;

  /// Written, like `out`: the RMSNorm of its rows, as the next layer needs it. Only for a plain GEMM.
  std::optional<TensorView> normed = std::nullopt;
  std::optional<TensorView> norm_weight = std::nullopt;  ///< [N], in out's dtype or f32. Needed with `normed`.
};

/// What one scale covers. The shapes don't depend on transposes.
enum class GemmScaling : std::uint8_t {
  none,
  tensor,  ///< Both scales are [1], also in a batched or grouped product.
  row,     ///< [M] and [N].
  block,   ///< [M, ceil(K / 128)] and [ceil(N / 128), ceil(K / 128)]. For 8-bit operands.
};

enum class GemmActivation : std::uint8_t {
  none,
  relu,
  gelu,  ///< The tanh form.
  silu,  ///< With `up`, this is SwiGLU.
};

/// How the tiles are dealt out to the SMs.
enum class GemmSchedule : int {
  by_model,
  tiles,     ///< Each block takes whole tiles, or whole splits.
  stream_k,  ///< The steps of the tiles that don't fill a wave are shared evenly, and their sums added in order.
  sliced_k,  ///< For quantized weights and few rows: tiles of 16 to 112 columns, whose warps take slices of each step.
};

/// Changes only the speed and the rounding. What is 0 is chosen by the cost model.
struct GemmTuning {
  int tile_m = 0;  ///< A multiple of 8, up to 256. It or `tile_n` is a multiple of 64.
  int tile_n = 0;  ///< A multiple of 16, up to 256; with `up`, up to 128.
  int tile_k = 0;
  int stages = 0;
  int splits = 0;     ///< Parts of K, whose sums a second kernel adds up in order.
  int cluster_m = 0;  ///< Blocks that load their tile of `b` together.
  int cluster_n = 0;  ///< Blocks that load their tile of `a` together. One of the two clusters is 1.
  int teams = 0;      ///< With 2, one tile's epilogue overlaps another's main loop.
  GemmSchedule schedule = GemmSchedule::by_model;

  bool operator==(const GemmTuning&) const = default;
};

struct GemmOptions {
  bool transpose_a = false;  ///< `a` is [K, M].
  bool transpose_b = false;  ///< `b` and `up` are [N, K].
  GemmActivation activation = GemmActivation::none;
  GemmScaling scaling = GemmScaling::none;
  bool dynamic_m = false;  ///< 28 binaries serve every M. Otherwise each M compiles anew.
  bool tf32 = false;       ///< Lets f32 operands lose 13 bits of their significands. They need it.
  bool fast_sums = false;  ///< Leaves the sums of fp8 products to the tensor cores, which keep fewer bits than f32.
  GemmTuning tuning = {};
  bool background = false;  ///< One slower binary serves every new shape, while its own is compiled on another thread.
  /// Takes a column-major operand as its transpose, which is faster than reading it by its strides.
  bool match_strides = false;
  /// Nothing that may still be running writes `b`, `up`, or their scales and biases. They then start to load before the
  /// last kernel has ended.
  bool constant_weights = false;
  bool batch_invariant = false;      ///< A row's bits depend neither on M nor on the other rows.
  bool power_of_two_scales = false;  ///< Rounds `out_scale` up, as for ue8m0.
  bool dynamic_k = false;            ///< One binary serves every K, as for a weight's gradient. Not for 8-bit operands.
  float eps = 1e-5F;                 ///< For `normed`.
};

/// The others are as in `GemmOptions`.
struct QuantizedGemmOptions {
  Quantization quantization = {};
  GemmActivation activation = GemmActivation::none;
  bool dynamic_m = false;
  bool constant_weights = false;
  bool batch_invariant = false;
  bool power_of_two_scales = false;
  GemmTuning tuning = {};
  float eps = 1e-5F;
};

/// Which element an epilogue is asked about. The indices are i32.
struct GemmPosition {
  lang::Expr batch;  ///< Or the group; else 0.
  lang::Expr row;
  lang::Expr column;
  /// False where a tile overhangs `out`. The value is then arbitrary and the answer and all writes are ignored.
  lang::Expr inside;
};

/// Traced into the kernel. Takes what would be stored, in f32 or for an i32 `out` in i32, and gives what is stored.
using GemmEpilogue = std::function<lang::Expr(const lang::Expr& value, const GemmPosition& at)>;

/// The product's extents, as i32. A launch checks the tensors that are declared with them.
struct GemmExtents {
  lang::Expr batch;  ///< Or the number of groups; else 1.
  lang::Expr m, n, k;
};

/// Runs during each trace. The `Tensor`s and `Scalar`s that it declares are the operation's extra arguments.
using MakeGemmEpilogue = std::function<GemmEpilogue(const GemmExtents& extents)>;

/// Traced into the kernel, in the place of `activation(gate) * up`. It takes the two products with their biases.
using GemmGate = std::function<lang::Expr(const lang::Expr& gate, const lang::Expr& up)>;

/// Either may be empty.
struct GemmRules {
  GemmGate gate = nullptr;
  MakeGemmEpilogue make_epilogue = nullptr;
};

/// out = epilogue(activation(scales * a @ b + bias) * (scales * a @ up + up_bias) + residual), with whichever of those
/// are given.
class Gemm : public ReadyOperation<Gemm, GemmArguments, GemmOptions> {
 public:
  static constexpr std::string_view name = "gemm";
  using ReadyOperation::ReadyOperation;
  /// Registered as `name`, which must be new to the process.
  Gemm(const std::string& name, GemmEpilogue epilogue);
  Gemm(const std::string& name, MakeGemmEpilogue make_epilogue);
  Gemm(const std::string& name, GemmRules rules);

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;

  /// Times the cost model's best tunings for that call, within what `options.tuning` fixes. Later calls like it, in
  /// other processes too, launch the winner. Writes to no argument.
  TuneResult tune(const GemmArguments& arguments, const GemmOptions& options = {}, const TuneOptions& how = {}) const;
};

/// A `Gemm` of f16 or bf16 activations, whose `b` and `up` come from `PackWeights`. It takes no other scales.
class QuantizedGemm : public ReadyOperation<QuantizedGemm, GemmArguments, QuantizedGemmOptions> {
 public:
  static constexpr std::string_view name = "quantized_gemm";
  using ReadyOperation::ReadyOperation;
  QuantizedGemm(const std::string& name, GemmEpilogue epilogue);
  QuantizedGemm(const std::string& name, MakeGemmEpilogue make_epilogue);
  QuantizedGemm(const std::string& name, GemmRules rules);

  PreparedLaunch prepare(const Arguments& arguments, const Options& options) const;
  TuneResult tune(const Arguments& arguments, const Options& options, const TuneOptions& how = {}) const;
};

}  // namespace tilejit::kernels
