// The arguments of a generated program, and the memory that holds them.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "tilejit/tilejit.hpp"

namespace tilejit::fuzz {

using Shape = std::vector<int>;

/// What some elements of a float tensor hold in place of a whole number.
enum class Oddities : std::uint8_t {
  none,
  non_finite,  ///< A few NaNs and infinities, which leave a sum the same in any order.
  extreme,     ///< Many of those, and of the largest, the smallest and any other values.
};

struct ArgumentSpec {
  std::string name;
  DType dtype = DType::i32;
  int low = 0;  ///< Values start as whole numbers from `low` to `high`.
  int high = 0;
  Shape shape;  ///< Empty for a scalar.
  Shape strides;
  int misalignment = 0;  ///< Elements from an aligned address to the lowest one.
  int same_as = -1;      ///< An earlier argument, which is only read, that may be this very view.
  Oddities oddities = Oddities::none;
  bool is_address = false;  ///< A scalar that holds the address of the argument before it.
  bool is_wide = false;     ///< On a device its first dimension is stretched, so that offsets need 64 bits.
};

std::string to_string(const ArgumentSpec& spec);

/// All tensors in one allocation, with a poison value in guard bands around them and in the gaps between their rows.
class Arena {
 public:
  explicit Arena(std::vector<ArgumentSpec> specs);

  Array upload(Device device) const;
  /// `in_place` passes each tensor that has a `same_as` for that argument too. Both start with the same values.
  std::vector<Argument> arguments(const Array& memory, bool in_place = false) const;
  /// The memory after one call, with no tensor stretched.
  std::vector<std::byte> run(const Function& function, Device device, bool in_place) const;
  /// Describes the first elements that differ, or is empty. The sign of a zero doesn't count.
  std::string difference(const std::vector<std::byte>& expected, const std::vector<std::byte>& actual) const;

 private:
  /// In bytes.
  struct Place {
    std::size_t begin = 0;
    std::size_t origin = 0;
    std::size_t end = 0;
    std::size_t on_device = 0;  ///< Its origin there.
  };

  /// Bytes that lie together both here and on a device.
  struct Piece {
    std::size_t here;
    std::size_t on_device;
    std::size_t size;
  };

  std::string name_element(std::size_t argument, std::size_t offset) const;

  std::vector<ArgumentSpec> specs_;
  std::vector<Place> places_;
  std::vector<std::byte> bytes_;
  std::vector<Piece> pieces_;
};

}  // namespace tilejit::fuzz
