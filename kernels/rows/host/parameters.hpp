#pragma once
#include <array>
#include <tilejit/parameter_struct.hpp>

#include "host/fields.hpp"
#include "rows/host/plan.hpp"

namespace tilejit::kernels {

TILEJIT_FIELDS(Residual, addend, sum);
TILEJIT_FIELDS(RmsNormArguments, x, out, weight, residual, rstd, out_scale);
TILEJIT_FIELDS(QuantizeArguments, x, out, out_scale);
TILEJIT_FIELDS(LayerNormArguments, x, out, weight, bias, mean, rstd);
TILEJIT_FIELDS(SoftmaxArguments, x, out);
TILEJIT_FIELDS(RmsNormBackwardArguments, x, rstd, out_gradient, x_gradient, weight, weight_gradient);
TILEJIT_FIELDS(LayerNormBackwardArguments, x, mean, rstd, out_gradient, x_gradient, weight, weight_gradient,
               bias_gradient);
TILEJIT_FIELDS(RowTuning, threads, rows, cluster, vector, storage);
TILEJIT_FIELDS(NormBackwardTuning, threads, rows, cluster, vector, stages, blocks);
TILEJIT_FIELDS(NormOptions, eps, tuning, background, power_of_two_scales);
TILEJIT_FIELDS(QuantizeOptions, power_of_two_scales, tuning, background);
TILEJIT_FIELDS(SoftmaxOptions, tuning, background);
TILEJIT_FIELDS(NormBackwardOptions, tuning, background);

constexpr std::array<std::string_view, 3> names_of(RowStorage /*any*/) { return {"by_rule", "registers", "shared"}; }

/// For an optional argument that is as often there as not, so that a manifest warms both.
inline constexpr EachOf either_way{false, true};

struct QuantizedOut {
  static void list(auto& self, auto&& parameter, OutScaling usual) {
    parameter(self.scaling, "out_scaling", usual);
    parameter(self.dtype, "out_dtype", DType::e4m3);
    parameter(self.power_of_two_scales, "power_of_two_scales", false);
  }
  OutScaling scaling = OutScaling::none;
  DType dtype = DType::e4m3;  ///< Counts only with scales.
  bool power_of_two_scales = false;
};

// Which optional arguments a call has.
struct RmsNormFlags {
  static void list(auto& self, auto&& parameter) {
    parameter(self.weight, "weight", either_way);
    parameter(self.residual, "residual", false);
    parameter(self.rstd, "rstd", false);
  }
  static constexpr OutScaling usual_scaling = OutScaling::none;
  bool weight, residual, rstd;
  QuantizedOut out;
};

struct QuantizeFlags {
  static void list(auto& /*self*/, auto&& /*parameter*/) {}
  static constexpr OutScaling usual_scaling = OutScaling::token;
  QuantizedOut out;
};

struct LayerNormFlags {
  static void list(auto& self, auto&& parameter) {
    parameter(self.weight, "weight", either_way);
    parameter(self.bias, "bias", either_way);
    parameter(self.mean, "mean", false);
    parameter(self.rstd, "rstd", false);
  }
  bool weight, bias, mean, rstd;
};

struct SoftmaxFlags {
  static void list(auto& /*self*/, auto&& /*parameter*/) {}
};

template <bool has_bias>
struct GradientFlags {
  static void list(auto& self, auto&& parameter) {
    parameter(self.weight, "weight", either_way);
    parameter(self.weight_gradient, "weight_gradient", Like{"weight"});
    if (has_bias) parameter(self.bias_gradient, "bias_gradient", Like{"weight"});
  }
  bool weight, weight_gradient, bias_gradient;
};

template <class Ready, class Flags, int revision>
struct RowParameters {
  using Operation = Ready;
  using Tuning = decltype(Ready::Options::tuning);
  static constexpr KernelInterface interface {
    Ready::name, revision
  };
  static constexpr bool is_backward = std::same_as<Tuning, NormBackwardTuning>;
  static constexpr bool is_norm = requires(Flags flags) { flags.weight; };
  static constexpr bool may_quantize = requires { Flags::usual_scaling; };

  static void list(auto& self, auto&& parameter) {
    parameter(self.dtype, "dtype", DType::bf16);
    parameter(self.length, "N");
    Flags::list(self.has, parameter);
    parameter(self.gpu.capability, "capability", &GpuTraits::capability);
    if constexpr (is_backward) {
      parameter(self.gpu.sm_count, "sm_count", &GpuTraits::sm_count, ContextLimit::sm_count);
    } else {
      parameter(self.gpu.shared_bytes, "shared_bytes", &GpuTraits::shared_bytes);
    }
    parameter(self.tuning.threads, "threads", 0);
    parameter(self.tuning.rows, "rows", 0);
    parameter(self.tuning.cluster, "cluster", 0, ContextLimit::cluster);
    parameter(self.tuning.vector, "vector", 0);
    if constexpr (is_backward) {
      parameter(self.tuning.stages, "stages", 0);
      parameter(self.tuning.blocks, "blocks", 0);
    } else {
      parameter(self.tuning.storage, "storage", RowStorage::by_rule);
    }
    if constexpr (may_quantize) QuantizedOut::list(self.has.out, parameter, Flags::usual_scaling);
    if constexpr (is_norm) {
      parameter(self.weight_dtype, "weight_dtype", Like{"dtype"});
      parameter(self.row_dims, "row_dims", 1);
    }
  }

  RowProblem problem() const {
    RowProblem result{Ready::name, dtype, length, gpu};
    if constexpr (may_quantize) result.out_scaling = has.out.scaling;
    return result;
  }
  auto plan() const {
    if constexpr (is_backward) {
      BackwardPlan result = plan_backward(problem(), tuning);
      result.row.weight_dtype = weight_dtype;
      result.row.row_dims = row_dims;
      return result;
    } else {
      RowPlan result = plan_forward(problem(), tuning);
      if constexpr (is_norm) {
        result.weight_dtype = weight_dtype;
        result.row_dims = row_dims;
      }
      return result;
    }
  }
  void check(std::string_view operation) const {
    if constexpr (may_quantize) {
      check_out_scaling(operation, has.out.scaling, has.out.dtype, has.out.power_of_two_scales);
      require(has.out.scaling != OutScaling::none || Flags::usual_scaling == OutScaling::none, operation, "out_scaling",
              0, "token or block");
    }
    plan();
    if constexpr (is_norm) {
      require(weight_dtype == dtype || weight_dtype == DType::f32, operation, "the dtype of weight", weight_dtype,
              "x's or f32");
      require(row_dims >= 1 && row_dims <= 7, operation, "row_dims", row_dims, "from 1 to 7");
    }
  }

  DType dtype;
  int length;
  Flags has;
  GpuTraits gpu;
  Tuning tuning;
  DType weight_dtype = dtype;
  int row_dims = 1;
};

using RmsNormParameters = RowParameters<RmsNorm, RmsNormFlags, 3>;
using QuantizeParameters = RowParameters<Quantize, QuantizeFlags, 1>;
using LayerNormParameters = RowParameters<LayerNorm, LayerNormFlags, 2>;
using SoftmaxParameters = RowParameters<Softmax, SoftmaxFlags, 1>;
using RmsNormBackwardParameters = RowParameters<RmsNormBackward, GradientFlags<false>, 2>;
using LayerNormBackwardParameters = RowParameters<LayerNormBackward, GradientFlags<true>, 2>;

}  // namespace tilejit::kernels
