#include "compiler/layout/copy_layout.hpp"

#include <algorithm>

#include "base/math.hpp"

namespace tilejit::layout {
namespace {

constexpr int matrix_rows = 8;
constexpr int matrix_row_bytes = 16;
constexpr int lanes_in_row = 4;

using Groups = std::vector<std::vector<int>>;

/// Splits the registers into runs of neighbours along `dim`. Empty if a thread doesn't hold such runs.
Groups runs_along(const FragmentLayout& fragment, int dim, int length) {
  const int rank = count_of(fragment.shape);
  const int registers = slot_count(fragment.registers);
  Groups runs;
  for (int first = 0; first < registers; ++first) {
    std::vector<int> at = coordinates_of(fragment.registers, first, rank);
    if (at[dim] % length != 0) continue;
    for (runs.emplace_back(); count_of(runs.back()) < length; ++at[dim]) {
      runs.back().push_back(number_of(fragment.registers, at));
      if (coordinates_of(fragment.registers, runs.back().back(), rank) != at) return {};
    }
  }
  return count_of(runs) * length == registers ? runs : Groups{};
}

int elements_at_address(const CopyLayout& copy) {
  return copy.matrices > 0 ? matrix_row_bytes / copy.element_bytes : count_of(copy.instructions.front());
}

bool is_feasible(const CopyLayout& copy) {
  if (copy.instructions.empty()) return false;
  const int length = elements_at_address(copy);
  for (int thread = 0; thread < slot_count(copy.fragment.threads); ++thread) {
    for (int instruction = 0; instruction < count_of(copy.instructions); ++instruction) {
      const Groups elements = addressed_by(copy, thread, instruction);
      // A plain access can sit out, but every row of a matrix must be there.
      if (elements.empty() && (copy.matrices == 0 || thread % warp_size >= matrix_rows * copy.matrices)) continue;
      if (count_of(elements) != length) return false;
      const int start = offset_of(copy.tile, elements.front()) / length * length;
      for (int step = 0; step < length; ++step) {
        if (offset_of(copy.tile, elements[step]) != start + step) return false;
      }
    }
  }
  return true;
}

/// Joins every `count` groups into one. Empty if some would be left over.
Groups joined(const Groups& groups, int count) {
  if (count_of(groups) % count != 0) return {};
  Groups result(groups.size() / count);
  for (int index = 0; index < count_of(groups); ++index) {
    result[index / count].insert(result[index / count].end(), groups[index].begin(), groups[index].end());
  }
  return result;
}

}  // namespace

std::optional<CopyLayout> vector_copy(const FragmentLayout& fragment, const StridedLayout& tile, int element_bytes,
                                      int bytes) {
  for (int dim = count_of(fragment.shape) - 1; dim >= 0; --dim) {
    CopyLayout copy{fragment, tile, element_bytes, 0, false, runs_along(fragment, dim, bytes / element_bytes)};
    if (is_feasible(copy)) return copy;
  }
  return std::nullopt;
}

std::optional<CopyLayout> matrix_copy(const FragmentLayout& fragment, const StridedLayout& tile, int element_bytes,
                                      int matrices) {
  const std::vector<int> replicas = replica_distances(fragment);
  const bool has_whole_warps = slot_count(fragment.threads) % warp_size == 0 &&
                               std::ranges::all_of(replicas, [](int distance) { return distance % warp_size == 0; });
  if (!has_whole_warps || element_bytes > bank_bytes) return std::nullopt;
  for (int dim = count_of(fragment.shape) - 1; dim >= 0; --dim) {
    const Groups words = runs_along(fragment, dim, bank_bytes / element_bytes);
    for (const bool transposed : {false, true}) {
      CopyLayout copy{fragment, tile, element_bytes, matrices, transposed, joined(words, matrices)};
      if ((!transposed || element_bytes == 2) && is_feasible(copy)) return copy;
    }
  }
  return std::nullopt;
}

std::vector<std::vector<int>> addressed_by(const CopyLayout& copy, int thread, int instruction) {
  const std::vector<int>& registers = copy.instructions[instruction];
  std::vector<std::vector<int>> elements;
  const auto add = [&](int holder, int number) {
    if (auto element = element_in(copy.fragment, holder, number)) elements.push_back(std::move(*element));
  };
  if (copy.matrices == 0) {
    for (const int number : registers) add(thread, number);
    return elements;
  }
  const int lane = thread % warp_size;
  const int matrix = lane / matrix_rows;
  const int row = lane % matrix_rows;
  const int in_word = bank_bytes / copy.element_bytes;
  for (int column = 0; matrix < copy.matrices && column < elements_at_address(copy); ++column) {
    const int quad = copy.transposed ? column : row;
    const int place = copy.transposed ? row : column;
    add(thread - lane + lanes_in_row * quad + place / in_word, registers[matrix * in_word + place % in_word]);
  }
  return elements;
}

BankCost cost_of(const CopyLayout& copy) {
  const int threads = slot_count(copy.fragment.threads);
  BankCost cost;
  for (int first = 0; first < threads; first += warp_size) {
    for (int instruction = 0; instruction < count_of(copy.instructions); ++instruction) {
      WarpAccess access{.bytes = elements_at_address(copy) * copy.element_bytes, .is_plain_load = copy.matrices == 0};
      for (int lane = 0; lane < std::min(warp_size, threads - first); ++lane) {
        const Groups elements = addressed_by(copy, first + lane, instruction);
        if (!elements.empty()) access.addresses[lane] = offset_of(copy.tile, elements.front()) * copy.element_bytes;
      }
      cost.add(cost_of(access));
    }
  }
  return cost;
}

}  // namespace tilejit::layout
