#include "cli/gpus.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <sstream>
#include <vector>

#include "base/error.hpp"
#include "cli/spelling.hpp"

namespace tilejit::cli {
namespace {

constexpr std::array<std::string_view, 3> board_forms{"sxm", "pcie", "nvl"};

/// A name as nvidia-smi or a price list gives it: "NVIDIA A100-SXM4-40GB".
struct GpuName {
  explicit GpuName(std::string_view text) {
    std::string name = folded(text);
    std::ranges::replace_if(
        name, [](char letter) { return letter == '-' || letter == '_'; }, ' ');
    constexpr std::string_view maker = "nvidia";
    std::istringstream words(name.starts_with(maker) ? name.substr(maker.size()) : name);
    for (std::string word; words >> word;) {
      whole += word;
      const auto* const board = std::ranges::find_if(board_forms, [&](auto known) { return word.starts_with(known); });
      const bool is_memory = word.starts_with("hbm") || word == "3e" ||
                             ((word.ends_with("gb") || word.ends_with("4g")) && word.find('.') == std::string::npos);
      if (board != board_forms.end()) {
        form = *board;
      } else if (!is_memory && word != "geforce" && word != "rtx") {
        chip += word;
      }
    }
  }

  std::string whole;      ///< "a100sxm440gb"
  std::string chip;       ///< "a100"
  std::string_view form;  ///< "sxm", or none
};

/// 2 for the model itself, 1 for another board with its chip, else 0.
int likeness(const GpuName& name, const GpuModel& model) {
  const GpuName known(model.name);
  if (name.whole.empty()) return 0;
  if (name.whole == known.whole || name.whole == GpuName(model.other_name).whole) return 2;
  if (name.chip != known.chip) return 0;
  return name.form == known.form ? 2 : 1;
}

}  // namespace

GpuTraits read_gpu(std::string_view name) {
  const GpuName typed(name);
  const GpuModel& best = *std::ranges::max_element(gpu_models(), {}, std::bind_front(likeness, typed));
  if (likeness(typed, best) > 0) return gpu_with(best.capability, best.sm_count);
  std::vector<std::string> names;
  for (const GpuModel& model : gpu_models()) names.emplace_back(model.name);
  fail("{}", unknown("GPU", name, names));
}

}  // namespace tilejit::cli
