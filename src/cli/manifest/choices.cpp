#include "cli/manifest/choices.hpp"

#include <algorithm>
#include <limits>

#include "base/error.hpp"
#include "cli/gpus.hpp"
#include "cli/values.hpp"

namespace tilejit::cli {
namespace {

constexpr std::int64_t least_integer = std::numeric_limits<std::int64_t>::min();
constexpr std::int64_t most_integer = std::numeric_limits<std::int64_t>::max();
constexpr std::size_t max_machines = 64;

std::int64_t integer_at(const Place& place, std::int64_t least, std::int64_t most = most_integer) {
  return place.read([&](std::string_view text) { return read_integer(text, least, most); });
}

/// Stops once it has more than `limit`.
std::vector<std::int64_t> read_range(const Place& range, std::size_t limit) {
  range.expect_keys({"from", "to", "step", "factor"});
  const std::optional<Place> step = range.find("step"), factor = range.find("factor");
  if (step && factor) range.reject("a range has a step or a factor, not both.");
  const std::int64_t from = integer_at(range.member("from"), factor ? 1 : least_integer);
  const std::int64_t to = integer_at(range.member("to"), least_integer);
  if (to < from) range.reject(fmt::format("the range is empty: it goes from {} to {}.", from, to));
  const std::int64_t by = factor ? integer_at(*factor, 2) : (step ? integer_at(*step, 1) : 1);

  std::vector<std::int64_t> values;
  for (std::int64_t value = from; value <= to && values.size() <= limit;) {
    values.push_back(value);
    if (factor ? __builtin_mul_overflow(value, by, &value) : __builtin_add_overflow(value, by, &value)) break;
  }
  return values;
}

GpuTraits gpu_at(const Place& place) {
  if (place->kind != Json::Kind::object) return place.read(read_gpu);
  place.expect_keys({"capability", "sm_count"});
  return gpu_with(static_cast<int>(integer_at(place.member("capability"), 80, 999)),
                  static_cast<int>(integer_at(place.member("sm_count"), 1, 1 << 16)));
}

std::vector<Place> machine_list(const std::optional<Place>& place) {
  if (!place) return {};
  if ((*place)->items.size() > max_machines) place->reject(fmt::format("there are more than {}.", max_machines));
  return place->one_or_more();
}

}  // namespace

std::vector<Choice> read_values(const Place& place, const detail::ParameterList& parameters, std::size_t index,
                                std::size_t limit) {
  const bool has_default = !parameters.names().empty() && parameters.default_text(index) != "required";
  std::vector<Choice> values;
  const auto add = [&](std::string_view text) { values.emplace_back(read_value(parameters, index, text)); };
  for (const Place& item : place.one_or_more()) {
    if (values.size() > limit) break;
    if (item.is_null() && has_default) {
      values.emplace_back();
    } else if (item->kind != Json::Kind::object || item.is_hex()) {
      item.read(add);
    } else {
      for (const std::int64_t value : read_range(item, limit - values.size())) {
        item.blamed_for([&] { add(std::to_string(value)); });
      }
    }
  }
  return values;
}

std::vector<Machine> read_machines(const std::optional<Place>& targets, const std::optional<Place>& gpus) {
  std::vector<Target> codes;
  for (const Place& place : machine_list(targets)) codes.push_back(place.read(read_target));
  if (!targets && !gpus) codes.push_back(best_target(GpuTraits{}.capability));

  std::vector<Machine> machines;
  for (const Place& place : machine_list(gpus)) {
    const GpuTraits gpu = gpu_at(place);
    std::vector<Target> runnable = targets ? codes : std::vector{best_target(gpu.capability)};
    std::erase_if(runnable, [&](const Target& code) { return !runs_on(code, gpu.capability); });
    for (const Target& code : runnable) {
      const bool is_newest = code.capability == std::ranges::max(runnable, {}, &Target::capability).capability;
      machines.push_back({code.name, gpu, is_newest});
    }
    if (!runnable.empty()) continue;
    place.reject(fmt::format("this GPU runs none of the targets; add {}.", best_target(gpu.capability).name));
  }
  for (const Target& code : codes) {
    if (std::ranges::count(machines, code.name, &Machine::target) == 0)
      machines.push_back({code.name, default_gpu(code)});
  }
  return machines;
}

}  // namespace tilejit::cli
