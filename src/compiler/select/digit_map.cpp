#include "compiler/select/digit_map.hpp"

#include "base/math.hpp"
#include "compiler/analysis/ownership.hpp"

namespace tilejit::passes {
namespace {

using layout::Digit;

/// Adds register digits wherever those of a dimension leave a gap.
void fill_gaps(layout::FragmentLayout& layout) {
  for (int dim = 0; dim < count_of(layout.shape); ++dim) {
    std::vector<Digit> digits = layout.threads;
    digits.insert(digits.end(), layout.registers.begin(), layout.registers.end());
    std::erase_if(digits, [&](const Digit& digit) { return digit.dim != dim; });
    digits.push_back({1, dim, layout.shape[dim]});
    std::ranges::stable_sort(digits, {}, &Digit::stride);
    int covered = 1;
    for (const Digit& digit : digits) {
      if (digit.stride > covered) {
        layout.registers.insert(covered == 1 && digits.size() > 1 ? layout.registers.begin() : layout.registers.end(),
                                {ceil_div(digit.stride, covered), dim, covered});
      }
      covered = std::max(covered, digit.stride * digit.extent);
    }
  }
}

}  // namespace

std::optional<DigitMap> DigitMap::of(const ir::ElementAccess& access, const ir::Parallel& loop) {
  if (!is_enumerable(access, loop)) return std::nullopt;
  DigitMap map;
  map.shapes_ = {loop.extents, ir::tile_shape(access.buffer)};
  const auto element = [&](int dim, int index) {
    std::vector<int> iteration(loop.vars.size());
    if (index > 0) iteration[dim] = index;
    return element_at(access, loop, iteration);
  };
  const std::vector<int> origin = element(0, 0);
  if (std::ranges::min(origin) < 0 || !std::ranges::equal(origin, map.shapes_[1], std::less{})) return std::nullopt;
  for (int dim = 0; dim < count_of(loop.vars); ++dim) {
    for (int stride = 1; stride < loop.extents[dim]; stride *= map.links_.back()[0].extent) {
      const std::vector<int> next = element(dim, stride);
      const auto moved = static_cast<int>(std::ranges::mismatch(origin, next).in1 - origin.begin());
      Digit step{1, layout::replicated, 0};
      if (moved < count_of(origin)) {
        if (next[moved] < origin[moved] || next[moved] >= map.shapes_[1][moved]) return std::nullopt;
        step = {1, moved, next[moved] - origin[moved]};
      }
      for (std::vector<int> expected = origin; stride * step.extent < loop.extents[dim]; ++step.extent) {
        if (step.dim != layout::replicated) expected[step.dim] += step.stride;
        if (element(dim, stride * step.extent) != expected) break;
      }
      // The origin must be 0 in this digit, or the steps would carry.
      if (step.extent < 2 || (step.stride > 0 && origin[step.dim] / step.stride % step.extent != 0))
        return std::nullopt;
      map.links_.push_back({Digit{step.extent, dim, stride}, step});
    }
  }
  map.is_prefix_ = origin == std::vector<int>(loop.vars.size()) &&
                   std::ranges::all_of(map.links_, [](const Link& link) { return link[0] == link[1]; });
  return map;
}

/// Appends the digit's pieces as the other side sees them. One that moves nothing there is `replicated`.
bool DigitMap::split(Digit digit, int from, std::vector<Digit>& out) const {
  if (digit.dim == layout::replicated) return out.push_back(digit), true;
  const int end = digit.stride * digit.extent;
  for (int start = digit.stride; start < end;) {
    Digit piece{1, layout::replicated, 0};
    int stop = end;
    for (const Link& link : links_) {
      const Digit &own = link[from], &other = link[1 - from];
      if (own.dim != digit.dim) continue;
      const int reach = own.stride * own.extent >= shapes_[from][own.dim]
                            ? std::max(end, own.stride + 1)
                            : own.stride * own.extent;  // with the padding
      if (own.stride > start) stop = std::min(stop, own.stride);
      if (own.stride > start || reach <= start) continue;
      if (start % own.stride != 0) return false;
      stop = std::min(stop, reach);
      piece = {1, other.dim, other.stride * (start / own.stride)};
    }
    if (stop % start != 0 || end % stop != 0) return false;
    piece.extent = stop / start;
    out.push_back(piece);
    start = stop;
  }
  return true;
}

std::optional<layout::FragmentLayout> DigitMap::transfer(const layout::FragmentLayout& layout, int from) const {
  layout::FragmentLayout result{shapes_[1 - from]};
  const auto all_split = [&](const std::vector<Digit>& digits, std::vector<Digit>& out) {
    return std::ranges::all_of(digits, [&](const Digit& digit) { return split(digit, from, out); });
  };
  if (!all_split(layout.threads, result.threads) || !all_split(layout.registers, result.registers)) return std::nullopt;
  std::erase_if(result.registers, [](const Digit& digit) { return digit.dim == layout::replicated; });
  if (from == 0) fill_gaps(result);
  if (!layout::find_defect(result, layout::slot_count(layout.threads)).empty()) return std::nullopt;
  return layout::canonical(std::move(result));
}

std::optional<layout::FragmentLayout> DigitMap::loop_layout(const layout::FragmentLayout& fragment) const {
  if (auto steps = transfer(fragment, 1)) return steps;
  if (!is_prefix_ || shapes_[0].size() != shapes_[1].size()) return std::nullopt;
  return layout::FragmentLayout{shapes_[0], fragment.threads, fragment.registers};
}

std::optional<layout::FragmentLayout> DigitMap::fragment_layout(const layout::FragmentLayout& steps) const {
  return transfer(steps, 0);
}

}  // namespace tilejit::passes
