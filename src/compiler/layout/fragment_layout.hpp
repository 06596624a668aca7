// Which thread and register hold which element of a tile.
//
// A thread's number and a register's number are each read as a mixed-radix number, least significant digit first. Each
// digit moves one coordinate by its stride. A 64 x N wgmma accumulator, with dimension 0 the row and 1 the column:
//
//   threads:   (4, column, 2) (8, row, 1) (4, row, 16)
//   registers: (2, column, 1) (2, row, 8) (N/8, column, 8)
//
// Thread 37 has the digits 1, 1, 1 and register 6 has 0, 1, 1, so it holds row 1 + 16 + 8 and column 2 + 8.
#pragma once
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tilejit::layout {

/// The dimension of a thread digit that moves no coordinate: threads that differ only there hold copies.
inline constexpr int replicated = -1;

struct Digit {
  int extent;
  int dim;
  int stride;
  bool operator==(const Digit&) const = default;
};

/// Also maps the iterations of a `Parallel` loop, whose "registers" are the steps that each thread takes.
/// Digits may cover more than the shape; the slots past it are padding.
struct FragmentLayout {
  std::vector<int> shape;
  std::vector<Digit> threads;
  std::vector<Digit> registers;
  bool operator==(const FragmentLayout&) const = default;
};

/// How many values the digits can spell.
int slot_count(std::span<const Digit> digits);

/// What the digits of `number` add to each of `rank` coordinates.
std::vector<int> coordinates_of(std::span<const Digit> digits, int number, int rank);

/// The number whose digits come closest to these coordinates; replicated digits are 0.
int number_of(std::span<const Digit> digits, std::span<const int> coordinates);

/// What a thread holds in a register; nothing in the padding.
std::optional<std::vector<int>> element_in(const FragmentLayout& layout, int thread, int register_number);

/// How many threads hold each element.
int replica_count(const FragmentLayout& layout);

/// How far each of those threads is from the first, in ascending order from 0.
std::vector<int> replica_distances(const FragmentLayout& layout);

/// The extent that the digits of `dim` cover, padding included.
int covered_extent(const FragmentLayout& layout, int dim);

/// Why this is no layout for a block of `threads`, or nothing if it is one.
std::string find_defect(const FragmentLayout& layout, int threads);

/// The same mapping with no digit of extent 1 and with neighbours merged, so that equal mappings compare equal.
FragmentLayout canonical(FragmentLayout layout);

/// Renames and drops dimensions: dimension d of the result is `source_dims[d]`, or a new one of extent 1 where that is
/// negative. The thread digits of dropped dimensions become replicas and their register digits vanish.
FragmentLayout project(const FragmentLayout& layout, std::span<const int> source_dims);

std::string to_string(const FragmentLayout& layout);

}  // namespace tilejit::layout
