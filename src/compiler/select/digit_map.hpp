// Layouts travel through slices, reshapes and divisions too, where those move whole digits of an index.
#pragma once
#include <optional>

#include "compiler/ir/effects.hpp"

namespace tilejit::passes {

/// How an access's indices follow a loop's. It is found by probing, so it only suggests layouts: `is_in_registers`
/// decides.
class DigitMap {
 public:
  static std::optional<DigitMap> of(const ir::ElementAccess& access, const ir::Parallel& loop);

  /// The layout of either side under which each thread holds what it touches, or else a lane of its warp does.
  std::optional<layout::FragmentLayout> loop_layout(const layout::FragmentLayout& fragment) const;
  std::optional<layout::FragmentLayout> fragment_layout(const layout::FragmentLayout& steps) const;

 private:
  /// A digit of the loop's index, and what it moves in the fragment. The second's `dim` is `replicated` for nothing.
  using Link = std::array<layout::Digit, 2>;

  std::optional<layout::FragmentLayout> transfer(const layout::FragmentLayout& layout, int from) const;
  bool split(layout::Digit digit, int from, std::vector<layout::Digit>& out) const;

  std::array<std::vector<int>, 2> shapes_;
  std::vector<Link> links_;
  bool is_prefix_ = false;  ///< Each index is the loop's own, which only ends sooner.
};

}  // namespace tilejit::passes
