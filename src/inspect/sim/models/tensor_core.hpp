// The arithmetic that mma.sync and wgmma share: 16 x 8 tiles over 32 bytes of K.
#pragma once
#include <array>
#include <span>

#include "inspect/sim/bytes.hpp"
#include "inspect/sim/machine/register_file.hpp"

namespace tilejit::sim {

inline constexpr int depth_bytes = 32;
inline constexpr int tile_rows = 16;
inline constexpr int tile_columns = 8;

/// Eight rows of A or eight columns of B, as floats, which hold every operand type exactly.
struct Panel {
  std::array<std::array<float, 8>, depth_bytes> values;  ///< [k][line].
  std::array<Origin, 8> origins = {};
};

/// The upper and the lower rows of a tile of A.
using RowPanels = std::array<Panel, 2>;

/// Turns an operand's bytes into a panel's values.
class Decoder {
 public:
  explicit Decoder(DType dtype);

  DType dtype() const { return dtype_; }
  int depth() const { return depth_bytes / size_; }

  /// `bytes` of one line, the first of them `first_byte` into K.
  void along_k(Bytes source, int bytes, Panel& panel, int line, int first_byte) const;

  /// Element `k` of all eight lines.
  void across_lines(Bytes source, Panel& panel, int k) const;

  /// One lane's four registers of A.
  void a_fragment(Bytes registers, int lane, RowPanels& panels) const;

  /// One lane's two registers of B.
  void b_fragment(Bytes registers, int lane, Panel& panel) const;

 private:
  float decode(const std::byte* element) const;

  DType dtype_;
  int size_;
  std::span<const float> table_;  ///< By bit pattern; empty for tf32.
};

/// Whether tensor cores multiply these types into that accumulator.
bool has_tensor_core_form(DType a, DType b, DType c);

/// Each lane's four registers of one tile of the accumulator.
using Accumulators = std::array<Bytes, warp_size>;

/// c += a @ b, losing the bits that tensor cores lose. c is i32 for integer factors, and otherwise f32.
void multiply_add(const RowPanels& a, const Decoder& a_type, const Panel& b, const Decoder& b_type,
                  const Accumulators& c);

}  // namespace tilejit::sim
