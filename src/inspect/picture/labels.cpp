#include "inspect/picture/labels.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/math.hpp"

namespace tilejit::picture {
namespace {

using layout::warp_size;

std::string banks_of(const Panel& panel, const Box& box) {
  const int first = panel.bank(box.cell);
  const int last = layout::bank_of((panel.values[box.cell] + box.width) * panel.element_bytes - 1);
  return first == last ? fmt::format("b{}", first) : fmt::format("b{}-{}", first, last);
}

/// The instruction and the register, of which a panel may have either or both.
std::string slot_of(const Panel& panel, int cell, Detail detail) {
  std::string slot = panel.instructions.empty() ? "" : fmt::format("i{}", panel.instructions[cell]);
  if (!panel.registers.empty() && (slot.empty() || detail == Detail::cells))
    slot += fmt::format("r{}", panel.registers[cell]);
  return slot;
}

void label(const Panel& panel, Detail detail, Box& box) {
  const int value = panel.values[box.cell];
  if (panel.kind == Panel::Kind::banks) {
    box.label = detail == Detail::cells ? std::to_string(value) : fmt::format("{} {}", value, banks_of(panel, box));
    if (detail == Detail::cells) box.second_label = banks_of(panel, box);
  } else if (detail == Detail::cells) {
    box.label = fmt::format("T{}", panel.is_picked(box.cell) ? *panel.picked : value);
    box.second_label = slot_of(panel, box.cell, detail);
  } else {
    box.label = panel.is_picked(box.cell) ? slot_of(panel, box.cell, detail) : std::to_string(value);
  }
}

std::string thread_legend(const Panel& panel, Detail detail) {
  const std::string_view verb = panel.registers.empty() ? "gives the address of" : "holds";
  if (detail == Detail::runs) return fmt::format("A number: the thread that {} the elements in its box.", verb);
  return fmt::format("T5: thread 5 {} the element.", verb);
}

}  // namespace

Detail detail_for(const Panel& panel) {
  return panel.columns <= 32 && panel.rows() <= 64 ? Detail::cells : Detail::runs;
}

std::vector<Box> boxes_of(const Panel& panel, Detail detail) {
  std::vector<Box> boxes;
  for (int cell = 0; cell < panel.cells(); ++cell) {
    if (detail == Detail::runs && panel.continues(cell)) {
      ++boxes.back().width;
    } else {
      boxes.push_back({cell});
    }
  }
  for (Box& box : boxes) label(panel, detail, box);
  return boxes;
}

double characters_per_cell(const std::vector<Box>& boxes, double padding) {
  double most = 0;
  for (const Box& box : boxes)
    most = std::max(most, (std::max(count_of(box.label), count_of(box.second_label)) + padding) / box.width);
  return most;
}

std::vector<std::string> colour_legend(const Panel& panel) {
  constexpr int colours = count_of(palette);
  const bool by_warp = panel.threads > warp_size;
  const int count = panel.kind == Panel::Kind::banks ? colours
                    : by_warp                        ? ceil_div(panel.threads, warp_size)
                                                     : panel.threads;
  int used = 0;
  for (int cell = 0; cell < panel.cells(); ++cell) used = std::max(used, panel.colour(cell) + 1);
  std::vector<std::string> meanings;
  for (int colour = 0; colour < used; ++colour) {
    std::vector<int> members;
    for (int member = colour; member < count; member += colours) members.push_back(member);
    meanings.push_back(panel.kind == Panel::Kind::banks
                           ? fmt::format("b{}-{}", 4 * colour, 4 * colour + 3)
                           : fmt::format("{}{}", by_warp ? "warp " : "T", fmt::join(members, ",")));
  }
  return meanings;
}

std::vector<std::string> label_legend(const Panel& panel, Detail detail) {
  if (panel.kind == Panel::Kind::banks) {
    return {detail == Detail::cells ? "A number: the element's offset, counted in elements."
                                    : "A box: up to 16 contiguous bytes. Its number: the offset of its first element.",
            "b4: bank 4 of shared memory's 32, which are 4 bytes wide."};
  }
  std::vector<std::string> lines{thread_legend(panel, detail)};
  const bool has_slots = detail == Detail::cells || panel.picked;
  if (has_slots && !panel.instructions.empty()) lines.emplace_back("i1: the thread's instruction 1 moves it.");
  if (has_slots && !panel.registers.empty() && (detail == Detail::cells || panel.instructions.empty())) {
    lines.push_back(fmt::format("r2: {} the thread's register 2. Registers are counted in elements.",
                                detail == Detail::cells ? "it is in" : "the box starts at"));
  }
  if (const int copies = count_of(panel.replicas); copies > 1) {
    const auto shown = std::span(panel.replicas).subspan(1, std::min(copies - 1, 3));
    lines.push_back(fmt::format("{} threads have each element: the one shown, and that plus {}{}.", copies,
                                fmt::join(shown, " or "), copies > 4 ? " and so on" : ""));
  }
  return lines;
}

std::vector<std::string> line_legend(const Panel& panel) {
  std::vector<std::string> lines;
  if (panel.kind == Panel::Kind::banks && panel.block != panel.shape)
    lines.push_back(fmt::format("Thick lines: blocks of {}.", fmt::join(panel.block, "x")));
  if (panel.threads > warp_size) lines.emplace_back("Thick lines part the warps; warp w is threads 32w to 32w + 31.");
  if (panel.picked) lines.push_back(fmt::format("Dark: thread {}.", *panel.picked));
  return lines;
}

}  // namespace tilejit::picture
