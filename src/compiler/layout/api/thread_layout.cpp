#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/math.hpp"
#include "compiler/layout/api/access.hpp"
#include "compiler/layout/coalesced.hpp"

namespace tilejit {
namespace {

void check_thread_count(std::int64_t threads) {
  if (threads < 1 || threads > layout::max_block_threads) {
    fail("a layout needs from 1 to {} threads.", layout::max_block_threads);
  }
}

}  // namespace

ThreadLayout ThreadLayout::from_digits(const Coordinates& shape, const lang::FragmentLayout& digits) {
  detail::check_shape(shape);
  const layout::FragmentLayout layout = detail::with_digits(shape, digits);
  std::int64_t threads = 1;
  for (const layout::Digit& digit : layout.threads) {
    threads *= std::max(digit.extent, 1);
    check_thread_count(threads);
  }
  if (const std::string defect = layout::find_defect(layout, static_cast<int>(threads)); !defect.empty()) {
    fail("these digits are no layout of a {} tile: {}.", fmt::join(shape, "x"), defect);
  }
  return detail::LayoutAccess::make<ThreadLayout>(layout::canonical(layout));
}

ThreadLayout ThreadLayout::coalesced(const Coordinates& shape, int threads, DType dtype) {
  detail::check_shape(shape);
  check_thread_count(threads);
  return detail::LayoutAccess::make<ThreadLayout>(
      layout::coalesced_layout(shape, threads, 16 / size_of(dtype), count_of(shape) - 1));
}

Coordinates ThreadLayout::shape() const { return state_->value.shape; }
int ThreadLayout::threads() const { return layout::slot_count(state_->value.threads); }
int ThreadLayout::registers() const { return layout::slot_count(state_->value.registers); }

Cell ThreadLayout::owner(const Coordinates& element) const {
  const layout::FragmentLayout& layout = state_->value;
  detail::check_element(element, layout.shape);
  return {layout::number_of(layout.threads, element), layout::number_of(layout.registers, element), element};
}

std::vector<Cell> ThreadLayout::owners(const Coordinates& element) const {
  const Cell first = owner(element);
  std::vector<Cell> cells;
  for (const int distance : layout::replica_distances(state_->value)) {
    cells.push_back({first.thread + distance, first.register_index, element});
  }
  return cells;
}

std::vector<Cell> ThreadLayout::slice(int thread) const {
  detail::check_thread(thread, state_->value);
  std::vector<Cell> cells;
  for (int number = 0; number < registers(); ++number) {
    if (const auto element = layout::element_in(state_->value, thread, number))
      cells.push_back({thread, number, *element});
  }
  return cells;
}

std::string ThreadLayout::to_string() const { return layout::to_string(state_->value); }

bool ThreadLayout::operator==(const ThreadLayout& other) const { return state_->value == other.state_->value; }

}  // namespace tilejit
