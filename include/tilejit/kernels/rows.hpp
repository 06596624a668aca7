// Operations on each row of a matrix.
//
// Matrices are views of [rows, N] with any strides, all f32, all f16 or all bf16. Weights, biases and their gradients
// are [N], all in that dtype or all f32; means and rstds are f32 [rows]. A matrix that is written may be the same view
// as one that is read. The rows may be any number of dimensions, the same in every argument. But for a norm's x, their
// strides must merge.
#pragma once
#include <cstdint>
#include <optional>
#include <tilejit/kernels/operation.hpp>

namespace tilejit::kernels {

/// Where a row waits between being read and being written.
enum class RowStorage : std::uint8_t { by_rule, registers, shared };

/// Changes only the speed and the rounding. What is 0 is chosen by rule.
struct RowTuning {
  int threads = 0;  ///< Those of a block that share a row: a power of two, or a multiple of 32.
  int rows = 0;     ///< Those that a block works on at once.
  int cluster = 0;  ///< The blocks that share a row: up to 8, from sm_90 on.
  int vector = 0;   ///< The neighbouring elements that a thread takes: a power of two, up to 16 bytes.
  RowStorage storage = RowStorage::by_rule;
  bool operator==(const RowTuning&) const = default;
};

struct NormOptions {
  float eps = 1e-5F;
  RowTuning tuning = {};
  bool background = false;  ///< One slower binary serves every new N, while its own is compiled on another thread.
  bool power_of_two_scales = false;  ///< Rounds RMSNorm's `out_scale` up, as for ue8m0.
};

/// `sum = x + addend`, rounded to the dtype, is stored and then normalised in the place of `x`.
struct Residual {
  TensorView addend;
  TensorView sum;
};

struct RmsNormArguments {
  TensorView x;
  TensorView out;
  std::optional<TensorView> weight = std::nullopt;
  std::optional<Residual> residual = std::nullopt;
  std::optional<TensorView> rstd = std::nullopt;       ///< Written.
  std::optional<TensorView> out_scale = std::nullopt;  ///< If given, `out` is quantized as by `Quantize`.
};

/// `out = x * rstd * weight`, where `rstd = 1 / sqrt(mean(x^2) + eps)`.
class RmsNorm : public ReadyOperation<RmsNorm, RmsNormArguments, NormOptions> {
 public:
  static constexpr std::string_view name = "rms_norm";
  using ReadyOperation::ReadyOperation;

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
  /// Times other tunings on these arguments, without writing to them. Calls that set no tuning then use the fastest.
  TuneResult tune(const Arguments& arguments, const TuneOptions& options = {}) const;
  TuneResult tune(const Arguments& arguments, const Options& options, const TuneOptions& how) const;
};

struct LayerNormArguments {
  TensorView x;
  TensorView out;
  std::optional<TensorView> weight = std::nullopt;
  std::optional<TensorView> bias = std::nullopt;
  std::optional<TensorView> mean = std::nullopt;  ///< Written.
  std::optional<TensorView> rstd = std::nullopt;  ///< Written.
};

/// `out = (x - mean) * rstd * weight + bias`, where `rstd = 1 / sqrt(variance + eps)`.
class LayerNorm : public ReadyOperation<LayerNorm, LayerNormArguments, NormOptions> {
 public:
  static constexpr std::string_view name = "layer_norm";
  using ReadyOperation::ReadyOperation;

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
  TuneResult tune(const Arguments& arguments, const TuneOptions& options = {}) const;
};

struct SoftmaxArguments {
  TensorView x;
  TensorView out;
};

struct SoftmaxOptions {
  RowTuning tuning = {};
  bool background = false;  ///< As in `NormOptions`.
};

/// `out = exp(x) / sum(exp(x))`. A row of nothing but -inf gives zeros.
class Softmax : public ReadyOperation<Softmax, SoftmaxArguments, SoftmaxOptions> {
 public:
  static constexpr std::string_view name = "softmax";
  using ReadyOperation::ReadyOperation;

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
  TuneResult tune(const Arguments& arguments, const TuneOptions& options = {}) const;
};

struct QuantizeArguments {
  TensorView x;
  TensorView out;        ///< e4m3, e5m2 or i8.
  TensorView out_scale;  ///< Written: f32 [rows] by token, or [rows, ceil(N / 128)] by block.
};

struct QuantizeOptions {
  bool power_of_two_scales = false;  ///< Rounds the scales up, as for ue8m0.
  RowTuning tuning = {};
  bool background = false;  ///< As in `NormOptions`.
};

/// `out = x / out_scale`, where a scale maps the largest magnitude that it covers to the dtype's.
class Quantize : public ReadyOperation<Quantize, QuantizeArguments, QuantizeOptions> {
 public:
  static constexpr std::string_view name = "quantize";
  using ReadyOperation::ReadyOperation;

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
  TuneResult tune(const Arguments& arguments, const Options& options = {}, const TuneOptions& how = {}) const;
};

/// The first four are as in `RowTuning`, but here a block works through many rows.
struct NormBackwardTuning {
  int threads = 0;
  int rows = 0;
  int cluster = 0;
  int vector = 0;
  int stages = 0;  ///< With 2 or more, rows are loaded ahead into shared memory.
  int blocks = 0;  ///< The most that are launched, unless one row needs more.
  bool operator==(const NormBackwardTuning&) const = default;
};

struct NormBackwardOptions {
  NormBackwardTuning tuning = {};
  bool background = false;  ///< As in `NormOptions`.
};

/// `x`, `rstd` and `weight` are the forward call's; with a residual, `x` is its sum.
struct RmsNormBackwardArguments {
  TensorView x;
  TensorView rstd;
  TensorView out_gradient;
  TensorView x_gradient;  ///< Written.
  std::optional<TensorView> weight = std::nullopt;
  std::optional<TensorView> weight_gradient = std::nullopt;  ///< Written.
};

/// The gradients of `RmsNorm`, with the same bits in every run.
class RmsNormBackward : public ReadyOperation<RmsNormBackward, RmsNormBackwardArguments, NormBackwardOptions> {
 public:
  static constexpr std::string_view name = "rms_norm_backward";
  using ReadyOperation::ReadyOperation;

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
  TuneResult tune(const Arguments& arguments, const TuneOptions& options = {}) const;
};

/// `x`, `mean`, `rstd` and `weight` are the forward call's.
struct LayerNormBackwardArguments {
  TensorView x;
  TensorView mean;
  TensorView rstd;
  TensorView out_gradient;
  TensorView x_gradient;  ///< Written.
  std::optional<TensorView> weight = std::nullopt;
  std::optional<TensorView> weight_gradient = std::nullopt;  ///< Written.
  std::optional<TensorView> bias_gradient = std::nullopt;    ///< Written.
};

/// The gradients of `LayerNorm`, with the same bits in every run.
class LayerNormBackward : public ReadyOperation<LayerNormBackward, LayerNormBackwardArguments, NormBackwardOptions> {
 public:
  static constexpr std::string_view name = "layer_norm_backward";
  using ReadyOperation::ReadyOperation;

  PreparedLaunch prepare(const Arguments& arguments, const Options& options = {}) const;
  TuneResult tune(const Arguments& arguments, const TuneOptions& options = {}) const;
};

}  // namespace tilejit::kernels
