#include "inspect/sim/models/tensor_core.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <mutex>

namespace tilejit::sim {
namespace {

template <DType dtype>
std::span<const float> values_of() {
  static constinit std::array<float, std::size_t{1} << bits_of(dtype)> table{};
  static constinit std::once_flag filled;  // Unlike a static's guard, it starts over in a forked child.
  std::call_once(filled, [] {
    for (Bits bits = 0; bits < table.size(); ++bits)
      table[bits] = static_cast<float>(to_double(load_bits(&bits, dtype), dtype));
  });
  return table;
}

std::span<const float> table_for(DType dtype) {
  switch (dtype) {
    case DType::f16: return values_of<DType::f16>();
    case DType::bf16: return values_of<DType::bf16>();
    case DType::e4m3: return values_of<DType::e4m3>();
    case DType::e5m2: return values_of<DType::e5m2>();
    case DType::i8: return values_of<DType::i8>();
    case DType::u8: return values_of<DType::u8>();
    default: return {};
  }
}

template <class Word>
Word read(const std::byte* address) {
  Word word;
  std::memcpy(&word, address, sizeof word);
  return word;
}

using Row = std::array<float, tile_columns>;

/// The power of two in a float's exponent field; 0 for 0.
float binade(float value) { return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & 0x7f800000); }

/// Tensor cores round toward zero, so the error of a long sum grows with its length, not with the root of it.
float truncated_sum(float sum, float addend) {
  const double exact = double{sum} + addend;
  const auto nearest = static_cast<float>(exact);
  const bool is_above = std::abs(double{nearest}) > std::abs(exact) && std::isfinite(nearest);
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(nearest) - (is_above ? 1 : 0));
}

Row products_of(const Panel& a, int row, const Panel& b, int depth) {
  Row sums = {};
  for (int k = 0; k < depth; ++k) {
    const float left = a.values[k][row];
    for (int column = 0; column < tile_columns; ++column) sums[column] += left * b.values[k][column];
  }
  return sums;
}

/// Hopper aligns an instruction's fp8 products and the old sum to the largest exponent among them, and keeps 13 bits
/// below it. The new sum has as few.
class Fp8Adder {
 public:
  Fp8Adder(DType a, DType b) : least_a_(least_normal(a)), least_b_(least_normal(b)) {}

  Row operator()(const Panel& a, int row, const Panel& b, const Row& old) const {
    Row result = products_of(a, row, b, depth_bytes), largest, per_unit;
    std::ranges::transform(old, largest.begin(), binade);
    for (int k = 0; k < depth_bytes; ++k) {
      const float left = exponent_of(a.values[k][row], least_a_);
      for (int n = 0; n < tile_columns; ++n)
        largest[n] = std::max(largest[n], left * exponent_of(b.values[k][n], least_b_));
    }
    for (int n = 0; n < tile_columns; ++n) {
      result[n] += old[n];
      per_unit[n] = static_cast<float>(1 << kept_bits) / largest[n];
      if (!std::isfinite(result[n]) || !std::isfinite(per_unit[n])) continue;
      auto units = static_cast<std::int32_t>(old[n] * per_unit[n]);
      for (int k = 0; k < depth_bytes; ++k)
        units += static_cast<std::int32_t>(a.values[k][row] * b.values[k][n] * per_unit[n]);
      const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(units) / per_unit[n]);
      result[n] = std::bit_cast<float>(bits & ~std::uint32_t{0} << (23 - kept_bits));
    }
    return result;
  }

 private:
  static constexpr int kept_bits = 13;

  static float least_normal(DType dtype) { return dtype == DType::e4m3 ? 0x1p-6F : 0x1p-14F; }
  static float exponent_of(float value, float least) { return value == 0 ? 0 : std::max(binade(value), least); }

  float least_a_, least_b_;
};

}  // namespace

Decoder::Decoder(DType dtype) : dtype_(dtype), size_(size_of(dtype)), table_(table_for(dtype)) {}

float Decoder::decode(const std::byte* element) const {
  constexpr std::uint32_t tf32_bits = ~std::uint32_t{0} << 13;
  if (size_ == 2) return table_[read<std::uint16_t>(element)];
  if (size_ == 1) return table_[read<std::uint8_t>(element)];
  return std::bit_cast<float>(read<std::uint32_t>(element) & tf32_bits);
}

void Decoder::along_k(Bytes source, int bytes, Panel& panel, int line, int first_byte) const {
  for (int at = 0, k = first_byte / size_; at < bytes; at += size_, ++k)
    panel.values[k][line] = decode(source.data + at);
  panel.origins[line] = merge(panel.origins[line], source.origin(bytes));
}

void Decoder::across_lines(Bytes source, Panel& panel, int k) const {
  for (int line = 0; line < tile_columns; ++line, source = source + size_) {
    panel.values[k][line] = decode(source.data);
    panel.origins[line] = merge(panel.origins[line], source.origin(size_));
  }
}

void Decoder::a_fragment(Bytes registers, int lane, RowPanels& panels) const {
  for (int r = 0; r < 4; ++r, registers = registers + word_bytes) {
    along_k(registers, word_bytes, panels[r % 2], lane / 4, 16 * (r / 2) + word_bytes * (lane % 4));
  }
}

void Decoder::b_fragment(Bytes registers, int lane, Panel& panel) const {
  for (int r = 0; r < 2; ++r, registers = registers + word_bytes) {
    along_k(registers, word_bytes, panel, lane / 4, 16 * r + word_bytes * (lane % 4));
  }
}

bool has_tensor_core_form(DType a, DType b, DType c) {
  const auto both_in = [&](DType one, DType other) { return (a == one || a == other) && (b == one || b == other); };
  if (c == DType::i32) return both_in(DType::i8, DType::u8);
  const bool is_plain_float = a == b && (a == DType::f16 || a == DType::bf16 || a == DType::f32);
  return c == DType::f32 && (is_plain_float || both_in(DType::e4m3, DType::e5m2));
}

void multiply_add(const RowPanels& a, const Decoder& a_type, const Panel& b, const Decoder& b_type,
                  const Accumulators& c) {
  const bool is_fp8 = is_float(a_type.dtype()) && size_of(a_type.dtype()) == 1;
  const bool has_integers = is_integer(a_type.dtype());
  for (int row = 0; row < tile_rows; ++row) {
    const Panel& rows = a[row / 8];
    const auto element = [&](int column) {
      return c[4 * (row % 8) + column / 2] + std::int64_t{2 * (row / 8) + column % 2} * word_bytes;
    };
    Row old;
    for (int column = 0; column < tile_columns; ++column) old[column] = read<float>(element(column).data);
    // 32 products of bytes sum to less than 2^24, so floats are exact for integers too.
    const Row sums = is_fp8 ? Fp8Adder(a_type.dtype(), b_type.dtype())(rows, row % 8, b, old)
                            : products_of(rows, row % 8, b, a_type.depth());
    for (int column = 0; column < tile_columns; ++column) {
      const Bytes place = element(column);
      const std::uint32_t sum =
          has_integers
              ? read<std::uint32_t>(place.data) + static_cast<std::uint32_t>(static_cast<std::int32_t>(sums[column]))
              : std::bit_cast<std::uint32_t>(is_fp8 ? sums[column] : truncated_sum(old[column], sums[column]));
      std::memcpy(place.data, &sum, sizeof sum);
      const Origin origin = merge(rows.origins[row % 8], b.origins[column]);
      if (origin != Origin::defined) place.mark(word_bytes, origin);
    }
  }
}

}  // namespace tilejit::sim
