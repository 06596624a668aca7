#include "weights/host/packed_form.hpp"

#include <fmt/format.h>

#include <numeric>
#include <tilejit/lang/math.hpp>

#include "host/checks.hpp"

namespace tilejit::kernels {

PackedForm::PackedForm(std::string_view operation, const Quantization& quantization, int outputs, int inputs)
    : kind(facts_of(quantization.format).kind), bits(quantization.bits), true_n(outputs) {
  constexpr int most_extent = 1 << 24;
  const FormatFacts& facts = facts_of(quantization.format);
  require(outputs > 0 && outputs <= most_extent, operation, "N", outputs, "from 1 to 2^24");
  require(inputs > 0 && inputs <= most_extent, operation, "K", inputs, "from 1 to 2^24");
  if (facts.group_size != 0 && inputs % facts.group_size != 0)
    require(false, operation, "K", inputs, fmt::format("a multiple of {} for {}", facts.group_size, facts.name));
  n = lang::ceildiv(outputs, 32) * 32;  // so that the rows of every section end on 16 bytes
  k = lang::ceildiv(inputs, least_span) * least_span;
  const bool has_groups = quantization.group_size != whole_row;
  group = has_groups ? quantization.group_size : k;
  if (kind == CodeKind::e4m3) scale_rows = 8;

  std::int64_t end = 0;
  const auto next = [&](std::string_view name, DType dtype, const Dims& shape) {
    const std::int64_t bytes =
        bytes_for(dtype, std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies()));
    return PackedSection{name, dtype, shape, std::exchange(end, end + bytes), bytes};
  };
  const int spans = lang::ceildiv(k, span());
  const DType scale_dtype = kind == CodeKind::integer                 ? quantization.scale_dtype
                            : kind == CodeKind::e4m3                  ? DType::f32
                            : facts.tensor_scale == TensorScale::none ? DType::u8
                                                                      : DType::e4m3;
  codes = next("codes", DType::u32, {k / block_depth(), n / block_rows, block_words});
  if (has_groups) scales = next("scales", scale_dtype, {spans, n / scale_rows * groups_in_span()});
  if (!quantization.symmetric) zeros = next("zeros", bits == 4 ? DType::u4 : DType::i8, {spans, n * groups_in_span()});
  if (!has_groups || kind == CodeKind::e2m1) row_scales = next("row_scales", DType::f32, {n});
  if (quantization.act_order) order = next("order", DType::i32, {k});

  // The next expert starts on 16 bytes, and on a line of L2 where that is cheap.
  const int unit = outputs % 32 == 0 ? 4 : 16 / std::gcd(outputs, 16);
  // The size tells how much K was padded, so that activations of another K are refused.
  const int mark = 4 * lang::ceildiv(k - inputs, 16);
  row_bytes = lang::ceildiv(lang::ceildiv(end, outputs) + mark, unit) * unit;
  require(row_bytes * outputs < std::int64_t{1} << 32, operation, "a packed matrix's size", row_bytes * outputs,
          "under 4 GiB");
}

int PackedForm::step_bytes(int depth) const {
  const int groups = std::max(depth / group, 1);
  return lang::ceildiv(
      depth * bits + (scales ? groups * bits_of(scales->dtype) / scale_rows : 0) + (zeros ? groups * bits : 0), 8);
}

Dims PackedForm::shape(std::optional<int> matrices) const {
  return matrices ? Dims{*matrices, true_n, row_bytes} : Dims{true_n, row_bytes};
}

void PackedForm::check_view(std::string_view operation, std::string_view name, const TensorView& packed,
                            std::optional<int> matrices) const {
  if (packed.dtype() != DType::u8 || packed.shape() != shape(matrices)) {
    throw Error(fmt::format("{}: argument {} is {} [{}], but such a weight packed with these options is u8 [{}].",
                            operation, name, name_of(packed.dtype()), fmt::join(packed.shape(), ", "),
                            fmt::join(shape(matrices), ", ")));
  }
  const Dims& strides = packed.strides();
  const int last = strides.size() - 1;
  const bool is_dense = strides[last] == 1 && (true_n == 1 || strides[last - 1] == row_bytes);
  if (packed.size() > 0 && (!is_dense || reinterpret_cast<std::uintptr_t>(packed.data()) % 16 != 0 ||
                            (matrices.value_or(1) > 1 && strides[0] % 16 != 0))) {
    throw Error(fmt::format("{}: each matrix of argument {} must be dense, and start on 16 bytes.", operation, name));
  }
}

void PackedForm::add_views(std::string_view operation, std::string_view name, const TensorView& packed,
                           std::optional<int> matrices, std::vector<Argument>& arguments) const {
  check_view(operation, name, packed, matrices);
  for (const std::optional<PackedSection>& section : {std::optional(codes), scales, zeros, row_scales, order}) {
    if (!section) continue;
    Dims extents = matrices ? Dims{*matrices} : Dims{};
    for (const std::int64_t extent : section->shape) extents.push_back(extent);
    Dims strides = extents;
    std::exclusive_scan(std::make_reverse_iterator(extents.end()), std::make_reverse_iterator(extents.begin()),
                        std::make_reverse_iterator(&strides[0] + strides.size()), std::int64_t{1}, std::multiplies());
    if (matrices.value_or(1) > 1) strides[0] = packed.strides()[0] * 8 / bits_of(section->dtype);
    arguments.emplace_back(packed.part(section->offset, section->dtype, extents, strides));
  }
}

}  // namespace tilejit::kernels
