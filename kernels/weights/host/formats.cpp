#include "weights/host/formats.hpp"

#include "host/checks.hpp"

namespace tilejit::kernels {

Quantization completed(std::string_view operation, Quantization given) {
  if (given.format == WeightFormat::none) throw Error(std::string(operation) + ": the option format is missing.");
  require(static_cast<std::size_t>(given.format) < formats::table.size(), operation, "format",
          static_cast<int>(given.format), "a WeightFormat");
  const FormatFacts& facts = facts_of(given.format);
  const auto require_for_format = [&](bool holds, std::string_view what, auto value, std::string_view rule) {
    if (!holds) require(false, operation, what, value, std::string(rule).append(" for ").append(facts.name));
  };
  const auto settle = [&](std::string_view what, int& value, int fixed) {
    if (fixed == 0) return;
    if (value != 0 && value != fixed) require_for_format(false, what, value, std::to_string(fixed));
    value = fixed;
  };
  require(given.version == Quantization{}.version, operation, "version", given.version,
          "1, the only packed form that this release knows");
  settle("bits", given.bits, facts.bits);
  settle("group_size", given.group_size, facts.group_size);
  require_for_format(given.bits == 4 || given.bits == 8, "bits", given.bits, "4 or 8");
  const int group = given.group_size;
  if (facts.kind == CodeKind::e4m3) {
    require_for_format(group == whole_row || group == fp8_block, "group_size", group,
                       "-1, or 128 with blocks of 128x128,");
  } else {
    require_for_format(group == whole_row || group == 16 || group == 32 || (group > 0 && group % 64 == 0), "group_size",
                       group, "-1, 16, 32 or a multiple of 64");
  }
  require_for_format(!given.act_order || facts.may_have_act_order, "act_order", given.act_order, "false");
  given.act_order &= group != whole_row;
  given.symmetric |= !facts.zeros;
  if (!facts.zeros || group == whole_row) given.scale_dtype = DType::f16;
  require(is_wide_float(given.scale_dtype), operation, "scale_dtype", given.scale_dtype, "f16, bf16 or f32");
  return given;
}

}  // namespace tilejit::kernels
