#include <fmt/format.h>

#include <bit>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/math.hpp"
#include "compiler/layout/api/access.hpp"

namespace tilejit {
namespace {

using detail::LayoutAccess;

/// Tries the `wanted` size, or if that is 0 each power of two from `most` down to `least`.
std::optional<TiledCopy> largest(decltype(layout::vector_copy) make, const ThreadLayout& fragment,
                                 const MemoryLayout& tile, DType dtype, int wanted, int least, int most) {
  if (fragment.shape() != tile.shape()) {
    fail("a copy needs one shape, but the fragment is {} and the memory tile {}.", fmt::join(fragment.shape(), "x"),
         fmt::join(tile.shape(), "x"));
  }
  if (wanted != 0 && (wanted < least || wanted > most || !std::has_single_bit(static_cast<unsigned>(wanted)))) {
    fail("this copy's instructions come in sizes that are powers of two from {} to {}, not {}.", least, most, wanted);
  }
  if (wanted != 0) least = most = wanted;
  for (int size = most; size >= least; size /= 2) {
    if (auto copy = make(LayoutAccess::of(fragment), LayoutAccess::of(tile), size_of(dtype), size))
      return LayoutAccess::make<TiledCopy>(std::move(*copy));
  }
  return std::nullopt;
}

}  // namespace

TiledCopy TiledCopy::vectors(const ThreadLayout& fragment, const MemoryLayout& tile, DType dtype, int bytes) {
  if (auto copy = largest(layout::vector_copy, fragment, tile, dtype, bytes, size_of(dtype), 16)) return *copy;
  fail("the threads don't hold runs of {} bytes that are contiguous and aligned in memory. The widest are {}.", bytes,
       vectors(fragment, tile, dtype).to_string());
}

TiledCopy TiledCopy::matrices(const ThreadLayout& fragment, const MemoryLayout& tile, DType dtype, int count) {
  if (auto copy = largest(layout::matrix_copy, fragment, tile, dtype, count, 1, 4)) return *copy;
  fail(
      "ldmatrix{} can't join these layouts of {}. Each warp must hold whole {}matrices of 8 rows by 16 bytes, as it "
      "does "
      "of an MMA's operand, and each row must be contiguous and aligned in memory.",
      count == 0 ? "" : fmt::format(".x{}", count), dtype, count > 1 ? fmt::format("groups of {} ", count) : "");
}

std::vector<std::vector<Placement>> TiledCopy::partition(int thread) const {
  const layout::CopyLayout& copy = state_->value;
  detail::check_thread(thread, copy.fragment);
  std::vector<std::vector<Placement>> places(copy.instructions.size());
  for (int instruction = 0; instruction < count_of(places); ++instruction) {
    for (const Coordinates& element : layout::addressed_by(copy, thread, instruction))
      places[instruction].push_back({element, layout::offset_of(copy.tile, element)});
  }
  return places;
}

std::vector<std::vector<Cell>> TiledCopy::retile(int thread) const {
  const layout::CopyLayout& copy = state_->value;
  detail::check_thread(thread, copy.fragment);
  std::vector<std::vector<Cell>> cells;
  for (const std::vector<int>& registers : copy.instructions) {
    cells.emplace_back();
    for (const int number : registers) {
      if (const auto element = layout::element_in(copy.fragment, thread, number))
        cells.back().push_back({thread, number, *element});
    }
  }
  return cells;
}

BankConflicts TiledCopy::bank_conflicts() const {
  const auto [ways, wavefronts, ideal] = layout::cost_of(state_->value);
  return {ways, wavefronts, ideal};
}

std::string TiledCopy::to_string() const {
  const layout::CopyLayout& copy = state_->value;
  if (copy.matrices > 0) return fmt::format("ldmatrix.x{}{}", copy.matrices, copy.transposed ? ".trans" : "");
  const int elements = count_of(copy.instructions.front());
  return fmt::format("{}-byte {}", elements * copy.element_bytes, elements > 1 ? "vectors" : "elements");
}

}  // namespace tilejit
