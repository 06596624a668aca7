// Page ids and starts that lead nowhere: NaN for their sequence on a GPU, and an error on the CPU devices.
#include <cmath>
#include <limits>

#include "kernels/launches.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

using enum DType;
using Ints = std::vector<int>;

constexpr int largest_int = std::numeric_limits<int>::max(), smallest_int = std::numeric_limits<int>::min();

Array filled(Device device, const Dims& shape, float value) {
  Array array = device.empty(shape, bf16);
  array.assign(Floats(array.size(), value));
  return array;
}

Array vector_of(Device device, const Ints& values) { return device.upload(values, {values.size()}, i32); }

/// A letter for each row of 64: '1' if it is all ones, 'N' if it is all NaN, '-' if it is unwritten, and otherwise '?'.
std::string row_letters(const Array& out) {
  const Floats values = out.download<float>();
  std::string letters;
  for (auto row = values.begin(); row != values.end(); row += 64) {
    const auto all = [&](float want) {
      return std::all_of(row, row + 64, [&](float got) { return std::isnan(want) ? std::isnan(got) : got == want; });
    };
    letters += all(1) ? '1' : all(NAN) ? 'N' : all(sentinel) ? '-' : '?';
  }
  return letters;
}

/// Of packed attention over values of 1.
std::string packed_letters(Device device, int rows, const Ints& query_starts, const Ints& key_starts) {
  const Array q = filled(device, {rows, 1, 64}, 0), v = filled(device, q.shape(), 1);
  const Array out = unwritten(device, q.shape(), bf16);
  const Array queries = vector_of(device, query_starts), keys = vector_of(device, key_starts);
  kernels::Attention()({.q = q, .k = q, .v = v, .out = out, .packing = {{queries, keys}}},
                       {.causal = true, .tuning = small_tiles});
  return row_letters(out);
}

/// Of decode over 3 pages of 16 ones. The first sequence is sound, and the second has this table and length.
std::string decode_letters(Device device, const Ints& pages, int length, int blocks,
                           const kernels::PagedDecode& decode = {}) {
  const Array q = filled(device, {2, 1, 64}, 0), cache = filled(device, {3, 16, 1, 64}, 1);
  const Array out = unwritten(device, q.shape(), bf16), lengths = vector_of(device, {20, length});
  Ints entries(pages.size(), 2);
  entries.insert(entries.end(), pages.begin(), pages.end());
  const Array table = device.upload(entries, {2, pages.size()}, i32);
  decode({q, cache, cache, table, lengths, out}, {.tuning = {.tile_keys = 64, .blocks = blocks}});
  return row_letters(out);
}

TEST_CASE("a page that doesn't exist spoils its sequence") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const int blocks = GENERATE(1, 8);
  for (const auto& [entry, page] : {std::pair(1, -1), {0, 3}, {3, largest_int}, {5, smallest_int}}) {
    CAPTURE(device.name(), blocks, entry, page);
    Ints pages(6, 0);
    pages[entry] = page;
    if (entry > 0) CHECK(decode_letters(device, pages, 16 * entry, blocks) == "11");
    if (device.is_gpu()) {
      CHECK(decode_letters(device, pages, 81, blocks) == "1N");
    } else {
      CHECK_THROWS_WITH(decode_letters(device, pages, 81, blocks),
                        contains("block_table has no page") && contains(std::to_string(page)));
    }
  }
}

TEST_CASE("pages that a rule hides needn't exist") {
  static const kernels::PagedDecode recent(
      "recent_keys", {.mask = [](const kernels::ScorePosition& at) { return at.position - at.key < 40; }});
  const Device device = Device::open(GENERATE(from_range(devices())));
  for (const int blocks : {1, 8}) CHECK(decode_letters(device, {-1, -1, -1, 0, 1, 2}, 88, blocks, recent) == "11");
}

TEST_CASE("starts that make no sense spoil their sequence") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  const auto [query_starts, key_starts, culprit, letters] = GENERATE(table<Ints, Ints, std::string, std::string>({
      {{0, 3, 8}, {0, 3, 16}, "key_starts", "111NNNNN"},
      {{0, 8}, {0, largest_int}, "key_starts", "NNNNNNNN"},
      {{0, 3, 8}, {-1, 3, 8}, "key_starts", "NNN11111"},
      {{0, 3, 8}, {0, 3, 0}, "key_starts", "111NNNNN"},
      {{-4, 3, 8}, {0, 3, 8}, "query_starts", "NNN11111"},
      {{0, 3, 9}, {0, 3, 8}, "query_starts", "111NNNNN"},
      {{0, 6, 2, 8}, {0, 6, 6, 8}, "query_starts", "111111NN"},
      {{0, 4, 0, 8}, {0, 4, 4, 8}, "query_starts", "1111NNNN"},
      {{0, 3, -8}, {0, 3, 8}, "query_starts", "111-----"},
      {{5, 3}, {0, 8}, "query_starts", "--------"},
      {{smallest_int, largest_int}, {0, 8}, "query_starts", "NNNNNNNN"},
  }));
  CAPTURE(device.name(), query_starts, key_starts);
  if (device.is_gpu()) {
    CHECK(packed_letters(device, 8, query_starts, key_starts) == letters);
  } else {
    CHECK_THROWS_WITH(packed_letters(device, 8, query_starts, key_starts), contains(culprit + " must rise"));
  }
}

TEST_CASE("starts may end in zeros, as a graph's static buffer does") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  for (const std::size_t count : {6, 300}) {
    Ints starts{0, 400, 600};
    starts.resize(count);
    CHECK(packed_letters(device, 610, starts, starts) == std::string(600, '1') + std::string(10, '-'));
  }
}

TEST_CASE("a packed batch may have hundreds of sequences, and start late") {
  const Device device = Device::open(GENERATE(from_range(devices())));
  Ints starts;
  for (int batch = 0; batch <= 300; ++batch) starts.push_back(130 + batch / 50 * 3);
  CHECK(packed_letters(device, 150, starts, starts) == std::string(130, '-') + std::string(18, '1') + "--");
}

}  // namespace
}  // namespace tilejit::test
