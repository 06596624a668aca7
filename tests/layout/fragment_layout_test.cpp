// Properties of register layouts, checked by enumerating every thread and register.
#include "compiler/layout/fragment_layout.hpp"

#include <algorithm>
#include <map>
#include <random>
#include <ranges>
#include <set>

#include "base/math.hpp"
#include "compiler/layout/coalesced.hpp"
#include "compiler/layout/reduction.hpp"
#include "compiler/layout/warp_grid.hpp"
#include "support/test.hpp"

namespace tilejit::layout {
namespace {

using Element = std::vector<int>;

constexpr int samples = 150;

Element element_at(const FragmentLayout& layout, int thread, int slot) {
  Element element = coordinates_of(layout.threads, thread, count_of(layout.shape));
  std::ranges::transform(element, coordinates_of(layout.registers, slot, count_of(element)), element.begin(),
                         std::plus{});
  return element;
}

/// The threads that hold each element, padding left out.
std::map<Element, std::set<int>> holders_of(const FragmentLayout& layout) {
  std::map<Element, std::set<int>> holders;
  for (int thread = 0; thread < slot_count(layout.threads); ++thread) {
    for (int slot = 0; slot < slot_count(layout.registers); ++slot) {
      const Element element = element_at(layout, thread, slot);
      if (std::ranges::equal(element, layout.shape, std::less{})) holders[element].insert(thread);
    }
  }
  return holders;
}

void check_covers(const FragmentLayout& layout, int threads) {
  INFO(to_string(layout));
  CAPTURE(find_defect(layout, threads));
  REQUIRE(find_defect(layout, threads).empty());
  const auto holders = holders_of(layout);
  REQUIRE(count_of(holders) == product(layout.shape));
  REQUIRE(std::ranges::all_of(holders, [&](const auto& entry) {
    const auto& [element, owners] = entry;
    const int first = number_of(layout.threads, element);
    return count_of(owners) == replica_count(layout) && first == *owners.begin() &&
           element_at(layout, first, number_of(layout.registers, element)) == element;
  }));
}

/// Digits in any order, with replicas and padding, for a whole number of warps.
FragmentLayout random_layout(int seed) {
  std::mt19937 random(seed);
  const auto below = [&](std::size_t count) { return static_cast<int>(random() % count); };
  FragmentLayout layout{std::vector(1 + below(3), 1)};
  const auto add = [&](std::vector<Digit>& digits, int extent, int dim) {
    const int stride = dim == replicated ? 0 : std::exchange(layout.shape[dim], layout.shape[dim] * extent);
    digits.insert(digits.begin() + (below(3) == 0 ? below(digits.size() + 1) : count_of(digits)),
                  {extent, dim, stride});
  };
  for (const int extent : {2, 4, 2, 2, 1 + below(5)}) {
    const int dim = below(layout.shape.size());
    if (below(4) == 0) add(layout.registers, 1 + below(3), dim);
    add(layout.threads, extent, below(layout.shape.size() + 1) - 1);
  }
  for (int& extent : layout.shape) extent -= below(2) == 0 ? 0 : below(extent);
  return layout;
}

TEST_CASE("digits and coordinates are inverse") {
  const FragmentLayout layout = random_layout(GENERATE(range(0, samples)));
  check_covers(layout, slot_count(layout.threads));
}

TEST_CASE("the canonical form is the same mapping, and is canonical") {
  const FragmentLayout layout = random_layout(GENERATE(range(0, samples)));
  const FragmentLayout tidy = canonical(layout);
  CHECK(canonical(tidy) == tidy);
  CHECK((holders_of(tidy) == holders_of(layout)));
  for (int slot = 0; slot < slot_count(layout.registers); ++slot)
    CHECK(element_at(tidy, 0, slot) == element_at(layout, 0, slot));
}

TEST_CASE("a wrong stride or thread count is a defect") {
  FragmentLayout layout = canonical(random_layout(GENERATE(range(0, samples))));
  const int threads = slot_count(layout.threads);
  CHECK_THAT(find_defect(layout, threads + warp_size), test::contains("threads"));
  for (Digit& digit : layout.threads) {
    if (digit.dim == replicated) continue;
    ++digit.stride;
    CHECK_THAT(find_defect(layout, threads), test::contains("stride"));
    --digit.stride;
  }
}

TEST_CASE("a thread holds the projection of each of its elements") {
  const FragmentLayout layout = random_layout(GENERATE(range(0, samples)));
  std::vector<int> dims{-1};  // a new dimension, then all but the first in reverse
  for (int dim = count_of(layout.shape) - 1; dim > 0; --dim) dims.push_back(dim);
  const FragmentLayout projected = project(layout, dims);
  check_covers(projected, slot_count(layout.threads));
  const auto holders = holders_of(projected);
  CHECK(std::ranges::all_of(holders_of(layout), [&](const auto& entry) {
    Element image{0};
    image.insert(image.end(), entry.first.rbegin(), entry.first.rend() - 1);
    return std::ranges::includes(holders.at(image), entry.second);
  }));
}

TEST_CASE("a reduction's exchange counts every thread's share once") {
  const FragmentLayout layout = canonical(random_layout(GENERATE(range(0, samples))));
  const int rank = count_of(layout.shape);
  for (int dim = 0; dim < rank; ++dim) {
    INFO(to_string(layout) << " along " << dim);
    const Exchange exchange = exchange_for(layout, dim);
    const FragmentLayout results = reduced(layout, dim);
    std::map<Element, std::multiset<int>> gathered;
    std::map<Element, std::multiset<int>> parts;
    std::set<int> shares;
    for (int thread = 0; thread < slot_count(layout.threads); ++thread) {
      shares.insert(element_at(layout, thread, 0)[dim]);
      const std::vector<int> role = coordinates_of(exchange.digits, thread, 2);
      if (role[1] != 0) continue;
      const Element result = element_at(results, thread, 0);
      parts[result].insert(role[0]);
      std::vector<int> lanes{thread};
      for (const int mask : exchange.shuffle_masks) {
        for (const int lane : std::vector(lanes)) lanes.push_back(lane ^ mask);
      }
      for (const int lane : lanes) {
        const bool is_partner = lane / warp_size == thread / warp_size && element_at(results, lane, 0) == result;
        gathered[result].insert(is_partner ? element_at(layout, lane, 0)[dim] : -1);
      }
    }
    CHECK(count_of(gathered) == slot_count(results.threads) / replica_count(results));
    CHECK(std::ranges::all_of(gathered, [&](const auto& entry) {
      return std::ranges::equal(entry.second, shares) &&
             std::ranges::equal(parts[entry.first], std::views::iota(0, exchange.parts));
    }));
  }
}

TEST_CASE("a coalesced layout covers any shape with any block") {
  const int threads = GENERATE(32, 96, 128, 160, 384);
  const auto shape = GENERATE(
      values<std::vector<int>>({{1}, {12}, {229}, {768}, {24, 5}, {1, 33}, {17, 40}, {3, 7, 16}, {2, 3, 4, 5}}));
  const int run = GENERATE(1, 8);
  for (const int inner_dim : {0, count_of(shape) - 1})
    check_covers(coalesced_layout(shape, threads, run, inner_dim), threads);
}

TEST_CASE("neighbouring threads take neighbouring runs of a long row") {
  const int threads = GENERATE(32, 96, 256);
  const int run = GENERATE(2, 4, 8, 16);
  const FragmentLayout layout = coalesced_layout({2, 2 * threads * run}, threads, run, 1);
  for (int column = 0; column < warp_size * run; ++column)
    CHECK(element_at(layout, column / run, column % run) == Element{0, column});
}

TEST_CASE("every warp grid covers its operands and is recognised again") {
  const int warps = GENERATE(1, 3, 4, 8);
  const auto [m, n] = GENERATE(table<int, int>({{16, 8}, {48, 24}, {64, 32}}));
  const std::vector<WarpGrid> grids = warp_grids(m, n, warps);
  CHECK(!grids.empty());
  for (const WarpGrid& grid : grids) {
    check_covers(accumulator_layout(m, n, grid), warps * warp_size);
    CHECK(warp_grid_of(accumulator_layout(m, n, grid)) == grid);
    const WarpGrid turned{grid.rows, grid.columns, grid.replicas, true};
    CHECK(accumulator_layout(m, n, turned).shape == std::vector{n, m});
    CHECK(warp_grid_of(accumulator_layout(m, n, turned)) == turned);
    for (const int bytes : {1, 2, 4}) check_covers(left_operand_layout(m, 32 / bytes, bytes, grid), warps * warp_size);
    if (grid.columns == 1 && n % 16 == 0) CHECK(left_operand_layout(m, n, 2, grid) == accumulator_layout(m, n, grid));
  }
}

}  // namespace
}  // namespace tilejit::layout
