#include "compiler/layout/banks.hpp"

#include <algorithm>
#include <vector>

namespace tilejit::layout {
namespace {

/// Whether no lane disagrees with lane `lane ^ mask`.
bool is_paired(const WarpAccess& access, int mask) {
  for (int lane = 0; lane < warp_size; ++lane) {
    const std::optional<int>&own = access.addresses[lane], &other = access.addresses[lane ^ mask];
    if (own && other && own != other) return false;
  }
  return true;
}

int lanes_in_group(const WarpAccess& access) {
  if (access.bytes <= bank_bytes) return warp_size;
  const int lanes = bank_count * bank_bytes / access.bytes;
  return access.is_plain_load && (is_paired(access, 1) || is_paired(access, 2)) ? 2 * lanes : lanes;
}

}  // namespace

void BankCost::add(const BankCost& other, std::int64_t times) {
  ways = std::max(ways, other.ways);
  wavefronts += other.wavefronts * times;
  ideal += other.ideal * times;
}

BankCost cost_of(const WarpAccess& access) {
  BankCost cost;
  const int lanes = lanes_in_group(access);
  for (int first = 0; first < warp_size; first += lanes) {
    // An access is aligned to its size, so two that meet in any bank meet in the bank of their first words.
    std::vector<int> words;
    for (int lane = first; lane < first + lanes; ++lane) {
      if (access.addresses[lane]) words.push_back(*access.addresses[lane] / bank_bytes);
    }
    if (words.empty()) continue;
    std::ranges::sort(words);
    words.erase(std::unique(words.begin(), words.end()), words.end());
    std::array<int, bank_count> demand{};
    for (const int word : words) ++demand[word % bank_count];
    const int ways = std::ranges::max(demand);
    cost.add({ways, ways, 1});
  }
  return cost;
}

}  // namespace tilejit::layout
