#include "compiler/layout/fragment_layout.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/math.hpp"

namespace tilejit::layout {
namespace {

std::vector<Digit> merged(const std::vector<Digit>& digits) {
  std::vector<Digit> result;
  for (Digit digit : digits) {
    if (digit.extent == 1) continue;
    if (digit.dim == replicated) digit.stride = 0;
    if (!result.empty() && result.back().dim == digit.dim &&
        result.back().stride * result.back().extent == digit.stride) {
      result.back().extent *= digit.extent;
    } else {
      result.push_back(digit);
    }
  }
  return result;
}

std::vector<Digit> digits_of_dim(const FragmentLayout& layout, int dim) {
  std::vector<Digit> digits = layout.threads;
  digits.insert(digits.end(), layout.registers.begin(), layout.registers.end());
  std::erase_if(digits, [&](const Digit& digit) { return digit.dim != dim || digit.extent == 1; });
  std::ranges::sort(digits, {}, &Digit::stride);
  return digits;
}

std::string spell(const std::vector<Digit>& digits) {
  std::string text;
  for (const Digit& digit : digits) {
    text += digit.dim == replicated ? fmt::format(" ({}, replicated)", digit.extent)
                                    : fmt::format(" ({}, dim {}, {})", digit.extent, digit.dim, digit.stride);
  }
  return text;
}

}  // namespace

int slot_count(std::span<const Digit> digits) {
  int count = 1;
  for (const Digit& digit : digits) count *= digit.extent;
  return count;
}

std::vector<int> coordinates_of(std::span<const Digit> digits, int number, int rank) {
  std::vector<int> coordinates(rank);
  for (const Digit& digit : digits) {
    if (digit.dim != replicated) coordinates[digit.dim] += number % digit.extent * digit.stride;
    number /= digit.extent;
  }
  return coordinates;
}

int number_of(std::span<const Digit> digits, std::span<const int> coordinates) {
  int number = 0;
  int weight = 1;
  for (const Digit& digit : digits) {
    if (digit.dim != replicated) number += coordinates[digit.dim] / digit.stride % digit.extent * weight;
    weight *= digit.extent;
  }
  return number;
}

std::optional<std::vector<int>> element_in(const FragmentLayout& layout, int thread, int register_number) {
  const int rank = count_of(layout.shape);
  std::vector<int> element = coordinates_of(layout.threads, thread, rank);
  const std::vector<int> step = coordinates_of(layout.registers, register_number, rank);
  for (int dim = 0; dim < rank; ++dim) {
    element[dim] += step[dim];
    if (element[dim] >= layout.shape[dim]) return std::nullopt;
  }
  return element;
}

int replica_count(const FragmentLayout& layout) { return covered_extent(layout, replicated); }

std::vector<int> replica_distances(const FragmentLayout& layout) {
  const std::vector<int> origin(layout.shape.size());
  std::vector<int> distances;
  for (int thread = 0; thread < slot_count(layout.threads); ++thread) {
    if (coordinates_of(layout.threads, thread, count_of(origin)) == origin) distances.push_back(thread);
  }
  return distances;
}

int covered_extent(const FragmentLayout& layout, int dim) { return slot_count(digits_of_dim(layout, dim)); }

std::string find_defect(const FragmentLayout& layout, int threads) {
  constexpr int max_slots = 1 << 16;
  const int rank = count_of(layout.shape);
  for (const auto* digits : {&layout.threads, &layout.registers}) {
    std::int64_t slots = 1;
    for (const Digit& digit : *digits) {
      if (digit.extent < 1) return fmt::format("a digit has extent {}", digit.extent);
      if (digit.dim < replicated || digit.dim >= rank) return fmt::format("a digit names dimension {}", digit.dim);
      if (digit.dim == replicated && digits == &layout.registers) return "a register digit is replicated";
      slots *= digit.extent;
      if (slots > max_slots) return fmt::format("its digits count past {}", max_slots);
    }
  }
  if (slot_count(layout.threads) != threads) {
    return fmt::format("its thread digits count {} threads, but the kernel has {}", slot_count(layout.threads),
                       threads);
  }
  for (int dim = 0; dim < rank; ++dim) {
    int covered = 1;
    for (const Digit& digit : digits_of_dim(layout, dim)) {
      if (digit.stride != covered) {
        return fmt::format("in dimension {}, a digit has stride {} where {} is due", dim, digit.stride, covered);
      }
      covered *= digit.extent;
    }
    if (covered < layout.shape[dim])
      return fmt::format("it covers {} of the {} in dimension {}", covered, layout.shape[dim], dim);
  }
  return {};
}

FragmentLayout canonical(FragmentLayout layout) {
  layout.threads = merged(layout.threads);
  layout.registers = merged(layout.registers);
  return layout;
}

FragmentLayout project(const FragmentLayout& layout, std::span<const int> source_dims) {
  FragmentLayout result;
  for (const int dim : source_dims) result.shape.push_back(dim < 0 ? 1 : layout.shape[dim]);
  const auto renamed = [&](Digit digit) {
    const auto found = std::ranges::find(source_dims, digit.dim);
    const bool dropped = digit.dim == replicated || found == source_dims.end();
    digit.dim = dropped ? replicated : static_cast<int>(found - source_dims.begin());
    return digit;
  };
  for (const Digit& digit : layout.threads) result.threads.push_back(renamed(digit));
  for (const Digit& digit : layout.registers) {
    if (renamed(digit).dim != replicated) result.registers.push_back(renamed(digit));
  }
  return canonical(std::move(result));
}

std::string to_string(const FragmentLayout& layout) {
  return fmt::format("threads{}; registers{}", spell(layout.threads), spell(layout.registers));
}

}  // namespace tilejit::layout
