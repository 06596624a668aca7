#pragma once
#include <tilejit/parameter_struct.hpp>

#include "host/fields.hpp"
#include "weights/host/packed_form.hpp"

namespace tilejit::kernels {

TILEJIT_FIELDS(Quantization, format, bits, group_size, symmetric, act_order, scale_dtype, version);
TILEJIT_FIELDS(PackWeightsArguments, codes, scales, zeros, g_idx, tensor_scale, packed);

void list_quantization(auto& quantization, auto&& parameter) {
  parameter(quantization.format, "format", WeightFormat::none);
  parameter(quantization.bits, "bits", 0);
  parameter(quantization.group_size, "group_size", 0);
  parameter(quantization.symmetric, "symmetric", false);
  parameter(quantization.act_order, "act_order", false);
  parameter(quantization.scale_dtype, "scale_dtype", DType::f16);
  parameter(quantization.version, "version", 1);
}

struct PackWeightsParameters {
  using Operation = PackWeights;
  static constexpr KernelInterface interface {
    PackWeights::name, 1
  };

  static void list(auto& self, auto&& parameter) {
    parameter(self.n, "N");
    parameter(self.k, "K");
    parameter(self.has_experts, "has_experts", false);
    list_quantization(self.quantization, parameter);
  }

  PackedForm form() const { return {PackWeights::name, completed(PackWeights::name, quantization), n, k}; }
  void check(std::string_view /*operation*/) const { form(); }

  int n, k;
  bool has_experts;
  Quantization quantization;  ///< As it was given, but with the dtype that the scales have.
};

}  // namespace tilejit::kernels
