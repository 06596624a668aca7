// What sets the checkpoints' formats apart.
#pragma once
#include <array>
#include <cstdint>
#include <string_view>
#include <tilejit/kernels/weights.hpp>

namespace tilejit::kernels {

/// How a matrix of small values, [N, K] or [N, groups], is stored.
struct FieldLayout {
  enum class Packing : std::uint8_t { none, along_k, along_n, along_n_interleaved };
  DType word = DType::u8;
  Packing packing = Packing::none;  ///< The first value has a word's lowest bits. AWQ puts the even outputs first.
  bool k_first = false;
};

enum class CodeKind : std::uint8_t { integer, e2m1, e4m3 };
enum class TensorScale : std::uint8_t { none, multiplies, divides };

struct FormatFacts {
  std::string_view name;
  CodeKind kind = CodeKind::integer;
  int bits = 0;        ///< 0 if it has both 4 and 8.
  int group_size = 0;  ///< 0 if the checkpoint chooses.
  FieldLayout codes = {};
  std::optional<FieldLayout> zeros = std::nullopt;
  int stored_zero_offset = 0;  ///< What a reader adds to each field of a word at once, carries included.
  bool may_have_act_order = false;
  TensorScale tensor_scale = TensorScale::none;
  bool is_gguf = false;  ///< Each group's bytes are its f16 scale, and then its codes.
};

namespace formats {

using enum DType;
using enum FieldLayout::Packing;

constexpr FormatFacts gptq(std::string_view name, int stored_zero_offset) {
  return {.name = name,
          .codes = {i32, along_k, true},
          .zeros = FieldLayout{i32, along_n, true},
          .stored_zero_offset = stored_zero_offset,
          .may_have_act_order = true};
}

constexpr FormatFacts fp4(std::string_view name, int group_size, TensorScale tensor_scale) {
  return {.name = name,
          .kind = CodeKind::e2m1,
          .bits = 4,
          .group_size = group_size,
          .codes = {u8, along_k},
          .tensor_scale = tensor_scale};
}

/// In the order of `WeightFormat`.
inline constexpr std::array<FormatFacts, 12> table{{
    {.name = "none"},
    gptq("gptq", 1),
    gptq("gptq_v2", 0),
    {.name = "awq",
     .bits = 4,
     .codes = {i32, along_n_interleaved, true},
     .zeros = FieldLayout{i32, along_n_interleaved, true}},
    {.name = "pack_quantized", .codes = {i32, along_k}, .zeros = FieldLayout{i32, along_n}, .may_have_act_order = true},
    {.name = "int_quantized", .bits = 8, .codes = {i8}, .zeros = FieldLayout{i8}},
    fp4("mxfp4", 32, TensorScale::none),
    fp4("nvfp4", 16, TensorScale::multiplies),
    fp4("nvfp4_pack_quantized", 16, TensorScale::divides),
    {.name = "fp8", .kind = CodeKind::e4m3, .bits = 8, .codes = {e4m3}},
    {.name = "q4_0", .bits = 4, .group_size = 32, .is_gguf = true},
    {.name = "q8_0", .bits = 8, .group_size = 32, .is_gguf = true},
}};

}  // namespace formats

constexpr const FormatFacts& facts_of(WeightFormat format) {
  return formats::table.at(static_cast<std::size_t>(format));
}

constexpr auto names_of(WeightFormat /*any*/) {
  std::array<std::string_view, formats::table.size()> names;
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = formats::table[i].name;
  return names;
}

inline constexpr int whole_row = -1;   ///< As a group's size.
inline constexpr int fp8_block = 128;  ///< Both sides of what a scale of block fp8 covers.
inline constexpr int gguf_scale_bytes = 2;

constexpr int gguf_block_bytes(const FormatFacts& facts) {
  return gguf_scale_bytes + facts.group_size * facts.bits / 8;
}

/// With what the format fixes filled in. Throws for what no checkpoint of that format has, or tilejit doesn't take.
Quantization completed(std::string_view operation, Quantization given);

}  // namespace tilejit::kernels
