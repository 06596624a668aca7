#include <fmt/format.h>

#include <memory>
#include <tilejit/picture.hpp>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "cli/command.hpp"
#include "cli/layout/tables.hpp"
#include "cli/layout/words.hpp"
#include "cli/outputs.hpp"
#include "cli/spelling.hpp"
#include "cli/values.hpp"

namespace tilejit::cli {
namespace {

/// The words of all the forms; each form has options for those that it reads.
struct LayoutWords {
  std::string subject;  ///< An atom, a shape or a layout.
  std::string operand = "C";
  std::string warps, tile, thread;
  std::string dtype, swizzle, order;
  std::string threads, thread_digits, register_digits;
  std::string copy, memory;
  std::string svg, html;
  bool json = false;

  DType dtype_or(DType usual) const { return dtype.empty() ? usual : read_dtype(dtype); }
  MemoryLayout swizzled_tile(const Coordinates& shape, DType element) const {
    return read_swizzled_tile(swizzle.empty() ? "widest" : swizzle, shape, element);
  }
  std::optional<int> picked() const {
    return thread.empty() ? std::nullopt : std::optional(read_numbers("--thread", thread, 1)[0]);
  }
};

void emit_layout(const LayoutWords& words, const Picture& picture, const std::function<std::string()>& json) {
  if (!words.svg.empty() && is_same_file(words.svg, words.html)) fail("--svg and --html need a file each.");
  check_output(words.html, html_output);  // So that a refusal writes neither.
  if (!words.svg.empty()) write_output(words.svg, svg_output, picture.svg());
  if (!words.html.empty()) write_output(words.html, html_output, picture.html());
  if (words.json) fmt::print("{}\n", json());
  if (words.svg.empty() && words.html.empty() && !words.json) fmt::print("{}", picture.text());
}

void show_memory(const LayoutWords& words, const MemoryLayout& layout, const PictureOptions& options = {}) {
  const DType dtype = words.dtype_or(DType::f16);
  emit_layout(words, Picture(layout, dtype, options), [&] { return json_of(layout, dtype); });
}

TiledCopy read_copy(const LayoutWords& words, const ThreadLayout& fragment, DType dtype) {
  if (!words.memory.empty() && !words.swizzle.empty())
    fail("give either --swizzle or --memory, whose layout has its own swizzle.");
  const MemoryLayout tile =
      words.memory.empty() ? words.swizzled_tile(fragment.shape(), dtype) : MemoryLayout::parse(words.memory);
  const std::vector<std::string> names{"vectors", "1", "2", "4", "8", "16", "ldmatrix", "x1", "x2", "x4"};
  const std::string& name = names[index_of("copy", folded(words.copy), names)];
  if (name == "vectors") return TiledCopy::vectors(fragment, tile, dtype);
  if (name == "ldmatrix") return TiledCopy::matrices(fragment, tile, dtype);
  if (name.starts_with('x')) return TiledCopy::matrices(fragment, tile, dtype, std::stoi(name.substr(1)));
  return TiledCopy::vectors(fragment, tile, dtype, std::stoi(name));
}

void show_fragment(const LayoutWords& words, const ThreadLayout& fragment, DType dtype, const std::string& title) {
  const std::optional<int> thread = words.picked();
  if (words.copy.empty()) {
    if (!words.memory.empty() || !words.swizzle.empty()) fail("--memory and --swizzle need --copy.");
    return emit_layout(words, Picture(fragment, {title, thread}), [&] { return json_of(fragment, thread); });
  }
  const TiledCopy copy = read_copy(words, fragment, dtype);
  emit_layout(words, Picture(copy, {fmt::format("{}, as {} by {}", title, dtype, copy.to_string()), thread}),
              [&] { return json_of(copy, fragment, thread); });
}

void show_mma(const LayoutWords& words) {
  TiledMma mma = TiledMma::atom(folded(words.subject));
  const int depth = mma.shape()[2];
  if (!words.warps.empty()) {
    const std::vector<int> warps = read_numbers("--warps", words.warps, 2);
    mma = mma.over_warps(warps[0], warps[1]);
  }
  if (!words.tile.empty()) {
    const std::vector<int> tile = read_numbers("--tile", words.tile);
    if (tile.size() != 2 && tile.size() != 3) fail("--tile: give MxN or MxNxK.");
    mma = mma.over_tile(tile[0], tile[1], tile.size() == 3 ? tile[2] : depth);
  }
  const std::size_t operand = index_of("operand", folded(words.operand), std::vector<std::string>{"a", "b", "c"});
  constexpr std::array names{"A (M x K)", "B (K x N)", "C (M x N)"};
  constexpr std::array layouts{&TiledMma::a, &TiledMma::b, &TiledMma::c};
  const DType multiplied = depth == 8 ? DType::f32 : depth == 16 ? DType::f16 : DType::i8;
  show_fragment(words, (mma.*layouts.at(operand))(), words.dtype_or(operand == 2 ? DType::f16 : multiplied),
                fmt::format("{} of {}", names.at(operand), mma.to_string()));
}

void show_digits(const LayoutWords& words) {
  const Coordinates shape = read_numbers("SHAPE", words.subject);
  const DType dtype = words.dtype_or(DType::f16);
  const bool is_coalesced = words.thread_digits.empty() && words.register_digits.empty();
  if (!is_coalesced && !words.threads.empty())
    fail("give either --threads or digits, which count the threads themselves.");
  const int threads = words.threads.empty() ? 128 : read_numbers("--threads", words.threads, 1)[0];
  const ThreadLayout fragment =
      is_coalesced ? ThreadLayout::coalesced(shape, threads, dtype)
                   : ThreadLayout::from_digits(shape, {read_digits("--thread-digits", words.thread_digits),
                                                       read_digits("--register-digits", words.register_digits)});
  show_fragment(words, fragment, dtype, fmt::format("A {} fragment", fmt::join(shape, "x")));
}

void show_shared(const LayoutWords& words) {
  const Coordinates shape = read_numbers("SHAPE", words.subject);
  show_memory(words, words.swizzled_tile(shape, words.dtype_or(DType::f16)), {.compare_unswizzled = true});
}

void show_strided(const LayoutWords& words) {
  const MemoryLayout atom = MemoryLayout::parse(words.subject);
  if (words.tile.empty() && !words.order.empty()) fail("--order needs --tile.");
  if (words.tile.empty()) return show_memory(words, atom);
  const Coordinates shape = read_numbers("--tile", words.tile);
  const std::vector<int> order = words.order.empty() ? std::vector<int>{} : read_numbers("--order", words.order);
  const std::string title = fmt::format("tile_to_shape of {} over {} {}", atom.to_string(), fmt::join(shape, "x"),
                                        words.dtype_or(DType::f16));
  show_memory(words, tile_to_shape(atom, shape, order), {title});
}

}  // namespace

Command layout_command() {
  const auto words = std::make_shared<LayoutWords>();
  const Option swizzle{"--swizzle", &words->swizzle, "Of the shared tile: 128, 64, 32, none or widest. Default: widest",
                       "BYTES"};
  const std::vector<Option> copying{
      {"--thread", &words->thread, "Pick out one thread", "N"},
      {"--copy", &words->copy,
       "Show partition and retile for a copy from a shared tile: by ldmatrix, or its x1, x2 or x4; by vectors, or "
       "those of 1 to 16 bytes",
       "HOW"},
      swizzle,
      {"--memory", &words->memory, "The shared tile's layout, in place of --swizzle", "LAYOUT"}};
  const auto form = [&](Command command, void (*show)(const LayoutWords&), const std::vector<Option>& more = {}) {
    command.options.insert(command.options.end(), more.begin(), more.end());
    command.options.insert(
        command.options.end(),
        {{"--dtype", &words->dtype, "Of the elements in memory. Default: f16, or what the atom multiplies", "DTYPE"},
         {"--svg", &words->svg, "Write the picture as SVG", "FILE"},
         {"--html", &words->html, "Write a page on which you can point at cells", "FILE"},
         {"--json", &words->json, "Print the table as JSON"}});
    command.run = [words, show] { return show(*words), 0; };
    return command;
  };
  const Option shape{"SHAPE", &words->subject, "Such as 64x64", "", true};
  return {
      .name = "layout",
      .summary = "Draw a layout: who holds each element, or where it lies",
      .subcommands = {
          form({"mma",
                "An operand of a tensor-core instruction, alone or tiled",
                "Example: tilejit layout mma m16n8k16 --warps 2x2 --tile 64x64 --thread 37",
                {{"ATOM", &words->subject, "m16n8kK for mma.sync or m64nNkK for wgmma; K is 8, 16 or 32", "", true},
                 {"--operand", &words->operand, "A, B or C", "NAME"},
                 {"--warps", &words->warps, "Repeat it over a grid of warps", "MxN"},
                 {"--tile", &words->tile, "Repeat it in registers to cover a tile", "MxN[xK]"}}},
               show_mma, copying),
          form({"fragment",
                "A fragment: coalesced, or by the digits that annotate_layout takes",
                "Example: tilejit layout fragment 16x32 --thread-digits '{8,1,4},{16,0,1}' --register-digits '{4,1,1}'",
                {shape,
                 {"--threads", &words->threads, "Of a coalesced layout. Default: 128", "N"},
                 {"--thread-digits", &words->thread_digits, "{extent,dim,stride},...", "DIGITS"},
                 {"--register-digits", &words->register_digits, "The same for a register's number", "DIGITS"}}},
               show_digits, copying),
          form({"shared",
                "A shared tile's banks, with and without its swizzle",
                "Example: tilejit layout shared 16x64 --dtype f16",
                {shape, swizzle}},
               show_shared),
          form({"memory",
                "Any shape:stride layout, alone or repeated by tile_to_shape",
                "Example, in 16x16 fractals: tilejit layout memory '(16,16):(16,1)' --tile 32x32",
                {{"LAYOUT", &words->subject, "Such as '(8,64):(64,1)' or 'Sw<3,3,3> o (8,64):(64,1)'", "", true},
                 {"--tile", &words->tile, "Repeat it to cover this shape", "SHAPE"},
                 {"--order", &words->order, "The dimensions in which the copies advance, fastest first: 1,0", "DIMS"}}},
               show_strided),
      }};
}

}  // namespace tilejit::cli
