#pragma once
#include <span>

#include "runtime/artifact/artifact.hpp"
#include "runtime/driver/driver.hpp"

namespace tilejit::cuda {

inline constexpr std::size_t max_map_rank = 5;

/// Makes one kernel's tensor maps. Encoding them costs more than all else that a launch adds to the driver's own time,
/// and servers launch on the same buffers again and again, so each thread remembers its latest.
class TensorMapEncoder {
 public:
  TensorMapEncoder(const KernelPlan& plan, const Signature& signature);

  /// The variant has already ruled out the views that TMA can't take.
  void encode(const Driver& driver, std::span<const BoundArgument> arguments, std::span<TensorMap> maps) const;

 private:
  struct Form {
    TensorMapRecipe recipe;
    MapElement element;
    std::size_t rank;
    std::uint64_t code;  ///< The element and the recipe but for its argument, in one word. Never 0.
  };

  void encode_anew(const Driver& driver, const Form& form, const BoundArgument& tensor, TensorMap& map) const;

  std::string symbol_;
  std::vector<Form> forms_;
};

}  // namespace tilejit::cuda
