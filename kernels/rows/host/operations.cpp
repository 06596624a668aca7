// The host side of the row operations.
#include <tilejit/kernels/rows.hpp>

#include "rows/host/row_call.hpp"

namespace tilejit::kernels {
namespace {

QuantizedOut quantized_out(std::string_view operation, const TensorView& out,
                           const std::optional<TensorView>& out_scale, bool power_of_two_scales) {
  return {out_scaling_of(operation, out, out_scale), out_scale ? out.dtype() : QuantizedOut{}.dtype,
          power_of_two_scales};
}

RowCall<QuantizeParameters> call_of(const QuantizeArguments& given, const QuantizeOptions& options) {
  const RowViews views(Quantize::name, given.x);
  const TensorView result = views.matrix("out", given.out);
  const QuantizedOut quantized = quantized_out(Quantize::name, given.out, given.out_scale, options.power_of_two_scales);
  return {{quantized},
          result,
          present(views.matrix("x", given.x), result, views.scales(given.out_scale, quantized.scaling))};
}

RowCall<RmsNormParameters> call_of(const RmsNormArguments& given, const NormOptions& options) {
  const auto& [x, out, weight, residual, rstd, out_scale] = given;
  const RowViews views(RmsNorm::name, x);
  const TensorView result = views.matrix("out", out);
  const QuantizedOut quantized = quantized_out(RmsNorm::name, out, out_scale, options.power_of_two_scales);
  std::optional<TensorView> addend, sum;
  if (residual) addend = views.matrix("addend", residual->addend);
  if (residual) sum = views.matrix("sum", residual->sum);
  return {{weight.has_value(), residual.has_value(), rstd.has_value(), quantized},
          result,
          present(views.input(x), result, weight, addend, sum, views.vector("rstd", rstd),
                  views.scales(out_scale, quantized.scaling), checked_eps(RmsNorm::name, options.eps)),
          {weight}};
}

RowCall<LayerNormParameters> call_of(const LayerNormArguments& given, float eps) {
  const auto& [x, out, weight, bias, mean, rstd] = given;
  const RowViews views(LayerNorm::name, x);
  const TensorView result = views.matrix("out", out);
  return {{weight.has_value(), bias.has_value(), mean.has_value(), rstd.has_value()},
          result,
          present(views.input(x), result, weight, bias, views.vector("mean", mean), views.vector("rstd", rstd),
                  checked_eps(LayerNorm::name, eps)),
          {weight, bias}};
}

RowCall<SoftmaxParameters> call_of(const SoftmaxArguments& given) {
  const RowViews views(Softmax::name, given.x);
  const TensorView result = views.matrix("out", given.out);
  return {{}, result, {views.matrix("x", given.x), result}};
}

RowCall<RmsNormBackwardParameters> call_of(const RmsNormBackwardArguments& given) {
  const auto& [x, rstd, out_gradient, x_gradient, weight, weight_gradient] = given;
  const RowViews views(RmsNormBackward::name, x);
  const TensorView result = views.matrix("x_gradient", x_gradient);
  return {{weight.has_value(), weight_gradient.has_value(), false},
          result,
          present(views.input(x), views.vector("rstd", rstd), views.matrix("out_gradient", out_gradient), result,
                  weight, weight_gradient),
          {weight, weight_gradient}};
}

RowCall<LayerNormBackwardParameters> call_of(const LayerNormBackwardArguments& given) {
  const auto& [x, mean, rstd, out_gradient, x_gradient, weight, weight_gradient, bias_gradient] = given;
  const RowViews views(LayerNormBackward::name, x);
  const TensorView result = views.matrix("x_gradient", x_gradient);
  return {{weight.has_value(), weight_gradient.has_value(), bias_gradient.has_value()},
          result,
          present(views.input(x), views.vector("mean", mean), views.vector("rstd", rstd),
                  views.matrix("out_gradient", out_gradient), result, weight, weight_gradient, bias_gradient),
          {weight, weight_gradient, bias_gradient}};
}

}  // namespace

PreparedLaunch RmsNorm::prepare(const RmsNormArguments& arguments, const NormOptions& options) const {
  return call_of(arguments, options).prepare(jit(), options.tuning, options.background);
}

TuneResult RmsNorm::tune(const RmsNormArguments& arguments, const TuneOptions& options) const {
  return tune(arguments, {}, options);
}

TuneResult RmsNorm::tune(const RmsNormArguments& arguments, const NormOptions& options, const TuneOptions& how) const {
  return call_of(arguments, options).tune(jit(), how);
}

PreparedLaunch LayerNorm::prepare(const LayerNormArguments& arguments, const NormOptions& options) const {
  check_out_scaling(name, OutScaling::none, arguments.out.dtype(), options.power_of_two_scales);
  return call_of(arguments, options.eps).prepare(jit(), options.tuning, options.background);
}

TuneResult LayerNorm::tune(const LayerNormArguments& arguments, const TuneOptions& options) const {
  return call_of(arguments, NormOptions{}.eps).tune(jit(), options);
}

PreparedLaunch Softmax::prepare(const SoftmaxArguments& arguments, const SoftmaxOptions& options) const {
  return call_of(arguments).prepare(jit(), options.tuning, options.background);
}

TuneResult Softmax::tune(const SoftmaxArguments& arguments, const TuneOptions& options) const {
  return call_of(arguments).tune(jit(), options);
}

PreparedLaunch Quantize::prepare(const QuantizeArguments& arguments, const QuantizeOptions& options) const {
  return call_of(arguments, options).prepare(jit(), options.tuning, options.background);
}

TuneResult Quantize::tune(const QuantizeArguments& arguments, const QuantizeOptions& options,
                          const TuneOptions& how) const {
  return call_of(arguments, options).tune(jit(), how);
}

PreparedLaunch RmsNormBackward::prepare(const RmsNormBackwardArguments& arguments,
                                        const NormBackwardOptions& options) const {
  return call_of(arguments).prepare(jit(), options.tuning, options.background);
}

TuneResult RmsNormBackward::tune(const RmsNormBackwardArguments& arguments, const TuneOptions& options) const {
  return call_of(arguments).tune(jit(), options);
}

PreparedLaunch LayerNormBackward::prepare(const LayerNormBackwardArguments& arguments,
                                          const NormBackwardOptions& options) const {
  return call_of(arguments).prepare(jit(), options.tuning, options.background);
}

TuneResult LayerNormBackward::tune(const LayerNormBackwardArguments& arguments, const TuneOptions& options) const {
  return call_of(arguments).tune(jit(), options);
}

}  // namespace tilejit::kernels
