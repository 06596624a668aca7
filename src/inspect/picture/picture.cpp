#include <fmt/format.h>

#include <tilejit/picture.hpp>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/math.hpp"
#include "compiler/layout/api/access.hpp"
#include "inspect/picture/render.hpp"

namespace tilejit {
namespace {

using detail::LayoutAccess;
using picture::Panel;

constexpr std::size_t most_listed = 8;

std::shared_ptr<const picture::Sheet> sheet_of(std::vector<Panel> panels, const PictureOptions& options,
                                               const std::string& usual_title) {
  for (Panel& panel : panels) panel.picked = options.thread;
  return std::make_shared<const picture::Sheet>(
      picture::Sheet{options.title.empty() ? usual_title : options.title, std::move(panels)});
}

std::string describe(const std::vector<Placement>& run) {
  if (run.empty()) return "no address";
  return fmt::format("offset {}, elements ({}) to ({})", run.front().offset, fmt::join(run.front().element, ", "),
                     fmt::join(run.back().element, ", "));
}

std::string describe(const std::vector<Cell>& cells) {
  std::vector<int> numbers;
  for (const Cell& cell : cells) numbers.push_back(cell.register_index);
  return cells.empty() ? "nothing" : fmt::format("r{}", fmt::join(numbers, " r"));
}

template <class Item>
void list_instructions(const std::vector<std::vector<Item>>& instructions, int thread, Panel& panel) {
  for (std::size_t index = 0; index < std::min(instructions.size(), most_listed); ++index)
    panel.notes.push_back(fmt::format("Thread {}, i{}: {}", thread, index, describe(instructions[index])));
  if (instructions.size() > most_listed)
    panel.notes.push_back(fmt::format("and so on, to i{}", instructions.size() - 1));
}

}  // namespace

Picture::Picture(const ThreadLayout& layout, const PictureOptions& options) {
  if (options.thread) detail::check_thread(*options.thread, LayoutAccess::of(layout));
  Panel panel = picture::thread_panel(LayoutAccess::of(layout));
  panel.notes = {fmt::format("{} elements over {} threads, with {} in each.", fmt::join(layout.shape(), "x"),
                             layout.threads(), layout.registers())};
  sheet_ = sheet_of({panel}, options, "A fragment's threads and registers");
}

Picture::Picture(const MemoryLayout& layout, DType dtype, const PictureOptions& options) {
  if (options.thread) fail("a memory layout has no threads to pick from; draw a TiledCopy of it.");
  const layout::StridedLayout& places = LayoutAccess::of(layout);
  std::vector<Panel> panels{picture::bank_panel(places, size_of(dtype))};
  if (options.compare_unswizzled && places.swizzle.bits > 0) {
    panels.push_back(picture::bank_panel({places.dims}, size_of(dtype)));
    panels[0].title = "With the swizzle";
    panels[1].title = "Without it";
  }
  sheet_ = sheet_of(std::move(panels), options,
                    fmt::format("Offsets and banks of {} {}", fmt::join(layout.shape(), "x"), dtype));
}

Picture::Picture(const TiledCopy& copy, const PictureOptions& options) {
  Panel partition = picture::partition_panel(LayoutAccess::of(copy));
  Panel retile = picture::retile_panel(LayoutAccess::of(copy));
  const BankConflicts banks = copy.bank_conflicts();
  partition.title = "partition: what each thread addresses in the memory tile";
  partition.notes = {layout::to_string(LayoutAccess::of(copy).tile),
                     fmt::format("In shared memory: {}; {} wavefronts, of which {} are needed.",
                                 picture::conflicts_text(banks.ways), banks.wavefronts, banks.ideal)};
  retile.title = "retile: what each thread holds, grouped by instruction";
  if (options.thread) {
    list_instructions(copy.partition(*options.thread), *options.thread, partition);
    list_instructions(copy.retile(*options.thread), *options.thread, retile);
  }
  sheet_ = sheet_of({partition, retile}, options,
                    fmt::format("A copy of {} by {}", fmt::join(partition.shape, "x"), copy.to_string()));
}

std::string Picture::text() const { return picture::to_text(*sheet_); }
std::string Picture::svg() const { return picture::to_svg(*sheet_); }
std::string Picture::html() const { return picture::to_html(*sheet_); }

}  // namespace tilejit
