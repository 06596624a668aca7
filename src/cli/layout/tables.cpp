#include "cli/layout/tables.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/math.hpp"
#include "compiler/layout/banks.hpp"
#include "compiler/layout/strided_layout.hpp"

namespace tilejit::cli {
namespace {

using Table = nlohmann::ordered_json;

Table row_of(const Cell& cell) {
  return {{"thread", cell.thread}, {"register", cell.register_index}, {"element", cell.element}};
}

template <class Visit>
void for_each_thread(const ThreadLayout& layout, std::optional<int> only, Visit visit) {
  if (only) return visit(*only);
  if (std::int64_t{layout.threads()} * layout.registers() > layout::max_elements)
    fail("this table would have more than {} rows; pick a --thread.", layout::max_elements);
  for (int thread = 0; thread < layout.threads(); ++thread) visit(thread);
}

}  // namespace

std::string json_of(const ThreadLayout& layout, std::optional<int> thread) {
  Table cells = Table::array();
  for_each_thread(layout, thread, [&](int each) {
    for (const Cell& cell : layout.slice(each)) cells.push_back(row_of(cell));
  });
  return Table{
      {"shape", layout.shape()}, {"threads", layout.threads()}, {"registers", layout.registers()}, {"cells", cells}}
      .dump();
}

std::string json_of(const TiledCopy& copy, const ThreadLayout& fragment, std::optional<int> thread) {
  Table partition = Table::array(), retile = Table::array();
  for_each_thread(fragment, thread, [&](int each) {
    const auto places = copy.partition(each);
    const auto cells = copy.retile(each);
    for (int step = 0; step < count_of(places); ++step) {
      for (const Placement& place : places[step])
        partition.push_back(
            {{"thread", each}, {"instruction", step}, {"element", place.element}, {"offset", place.offset}});
      for (const Cell& cell : cells[step]) {
        retile.push_back(row_of(cell));
        retile.back()["instruction"] = step;
      }
    }
  });
  const auto [ways, wavefronts, ideal] = copy.bank_conflicts();
  return Table{{"shape", fragment.shape()},
               {"instruction", copy.to_string()},
               {"banks", {{"ways", ways}, {"wavefronts", wavefronts}, {"ideal", ideal}}},
               {"partition", partition},
               {"retile", retile}}
      .dump();
}

std::string json_of(const MemoryLayout& layout, DType dtype) {
  const Coordinates shape = layout.shape();
  Table cells = Table::array();
  for (int index = 0; index < product(shape); ++index) {
    const Coordinates element = layout::element_at(shape, index);
    const int offset = layout.offset(element);
    cells.push_back({{"element", element}, {"offset", offset}, {"bank", layout::bank_of(offset * size_of(dtype))}});
  }
  return Table{{"shape", shape}, {"layout", layout.to_string()}, {"cells", cells}}.dump();
}

}  // namespace tilejit::cli
