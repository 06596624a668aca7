#include <fmt/format.h>

#include "host/checks.hpp"
#include "weights/host/parameters.hpp"

namespace tilejit::kernels {
namespace {

struct StoredExtents {
  std::optional<int> experts;
  int n, k;
};

StoredExtents extents_of(const TensorView& codes, const Quantization& quantization) {
  using enum FieldLayout::Packing;
  const FormatFacts& facts = facts_of(quantization.format);
  const Dims& shape = codes.shape();
  const bool has_blocks = quantization.format == WeightFormat::mxfp4;
  const int first = shape.size() - (has_blocks ? 3 : 2);
  require(first == 0 || first == 1, PackWeights::name, "the rank of codes", shape.size(),
          has_blocks ? "3, as in [N, K / 32, 16], or 4 with experts" : "2, or 3 with experts");
  std::int64_t n = shape[first], k = shape[first + 1];
  if (facts.codes.k_first) std::swap(n, k);
  if (facts.is_gguf) {
    const int block = gguf_block_bytes(facts);
    require(k % block == 0, PackWeights::name, "the number of bytes in a row of codes", k,
            fmt::format("a multiple of {} for {}", block, facts.name));
    k = k / block * facts.group_size;
  } else if (has_blocks) {
    k *= facts.group_size;
  } else if (facts.codes.packing != none) {
    (facts.codes.packing == along_k ? k : n) *= bits_of(facts.codes.word) / quantization.bits;
  }
  return {first == 1 ? std::optional(to_int(shape[0])) : std::nullopt, to_int(n), to_int(k)};
}

/// One scale or one for each output, with or without dimensions of 1, as [1 or N, 1] after the experts.
TensorView as_column(std::string_view name, const TensorView& view, const StoredExtents& extents) {
  const Dims &shape = view.shape(), &strides = view.strides();
  const int first = extents.experts ? 1 : 0, rank = shape.size() - first;
  const std::int64_t count = rank > 0 ? shape[first] : 1, stride = count > 1 ? strides[first] : 1;
  if (rank < 0 || rank > 2 || (rank == 2 && shape[first + 1] != 1) || (count != 1 && count != extents.n)) {
    throw Error(
        fmt::format("{}: argument {} has shape [{}], but must have one value, or one for each of the {} outputs{}.",
                    PackWeights::name, name, fmt::join(shape, ", "), extents.n, first == 1 ? ", for each expert" : ""));
  }
  return first == 1 ? view.part(0, view.dtype(), {shape[0], count, 1}, {strides[0], stride, 1})
                    : view.part(0, view.dtype(), {count, 1}, {stride, 1});
}

}  // namespace

Dims PackWeights::output_shape(const PackWeightsArguments& arguments, const Quantization& options) {
  const Quantization quantization = completed(name, options);
  const StoredExtents extents = extents_of(arguments.codes, quantization);
  return PackedForm(name, quantization, extents.n, extents.k).shape(extents.experts);
}

PreparedLaunch PackWeights::prepare(const PackWeightsArguments& arguments, const Quantization& options) const {
  auto [codes, scales, zeros, g_idx, tensor_scale, packed] = arguments;
  const Quantization quantization = completed(name, options);
  Quantization as_given = options;
  const FormatFacts& facts = facts_of(quantization.format);
  require_exactly_if(!facts.is_gguf, name, "scales", scales, "formats that store them apart");
  require_exactly_if(!quantization.symmetric, name, "zeros", zeros, "integer codes that aren't symmetric");
  require_exactly_if(options.act_order, name, "g_idx", g_idx, "the option act_order");
  require_exactly_if(facts.tensor_scale != TensorScale::none, name, "tensor_scale", tensor_scale, "NVFP4");
  require_exactly_if(true, name, "packed", packed, "every format");

  const StoredExtents extents = extents_of(codes, quantization);
  const PackedForm form(name, quantization, extents.n, extents.k);
  form.check_view(name, "packed", *packed, extents.experts);
  if (scales && facts.kind != CodeKind::e2m1) {
    if (form.scales && facts.kind == CodeKind::integer) {
      require(scales->dtype() == quantization.scale_dtype, name, "the option scale_dtype", quantization.scale_dtype,
              fmt::format("that of scales, {}", name_of(scales->dtype())));
    }
    const bool may_be_exponents = form.scales && facts.kind == CodeKind::e4m3;
    require(is_wide_float(scales->dtype()) || (may_be_exponents && scales->dtype() == DType::e8m0), name,
            "the dtype of scales", scales->dtype(), may_be_exponents ? "f16, bf16, f32 or e8m0" : "f16, bf16 or f32");
    as_given.scale_dtype = scales->dtype();
    if (!form.scales && !facts.codes.k_first) scales = as_column("scales", *scales, extents);
  }
  if (tensor_scale) tensor_scale = as_column("tensor_scale", *tensor_scale, extents);
  if (!quantization.act_order) g_idx.reset();

  const std::int64_t words = form.row_bytes * extents.n / 4, experts = extents.experts.value_or(1);
  const TensorView as_words =
      packed->part(0, DType::u32, {experts, words}, {experts > 1 ? packed->strides()[0] / 4 : words, 1});
  return {specialize(jit(), PackWeightsParameters{extents.n, extents.k, extents.experts.has_value(), as_given}),
          present(codes, scales, zeros, g_idx, tensor_scale, as_words)};
}

}  // namespace tilejit::kernels
