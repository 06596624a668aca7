#include "compiler/nvrtc/ptxas_fault.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <vector>

namespace tilejit::cuda {
namespace {

using Name = std::string_view;

struct Line {
  Name guard;  ///< "%p1" or "!%p1".
  Name opcode;
  std::array<Name, 3> operands;

  bool is(Name prefix) const { return opcode.starts_with(prefix); }
};

Name take_word(std::string_view& text, std::string_view separators) {
  text.remove_prefix(std::min(text.find_first_not_of(separators), text.size()));
  const Name word = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(word.size());
  return word;
}

Line parse(std::string_view text) {
  constexpr std::string_view separators = " \t,;:";
  Line line{.opcode = take_word(text, separators)};
  if (line.is("@")) line = {.guard = line.opcode.substr(1), .opcode = take_word(text, separators)};
  for (Name& operand : line.operands) operand = take_word(text, separators);
  return line;
}

class Function {
 public:
  void add(const Line& line) {
    const auto& [result, a, b] = line.operands;
    if (line.is("$L")) labels_[line.opcode] = lines_.size();
    if (line.is("not.b") || (line.is("xor.b") && b == "-1")) complements_[result] = a;
    if ((line.is("setp.eq") || line.is("setp.ne")) && !b.starts_with('%')) fixed_[result][line.is("setp.eq")] = {a};
    if (line.is("not.pred")) fixed_[result] = {fixed_[a][1], fixed_[a][0]};
    if (line.is("and.pred") || line.is("or.pred")) {
      const bool decides = line.is("and");
      for (const Name part : {a, b}) fixed_[result][decides].merge(std::set(fixed_[part][decides]));
    }
    lines_.push_back(line);
  }

  bool meets_fault() {
    for (std::size_t at = 0; at < lines_.size(); ++at) {
      const Line& line = lines_[at];
      if (!line.is("and.b") && !line.is("or.b") && !line.is("xor.b")) continue;
      for (const Name operand : {line.operands[1], line.operands[2]}) {
        const auto complement = complements_.find(operand);
        if (complement != complements_.end() && !reaches(at, complement->second) && reaches(at, "")) return true;
      }
    }
    return false;
  }

 private:
  /// Whether some path to the line takes no branch that fixes the register.
  bool reaches(std::size_t goal, Name unfixed) {
    std::vector<bool> seen(lines_.size());
    for (std::vector<std::size_t> open{0}; !open.empty();) {
      const std::size_t at = open.back();
      open.pop_back();
      if (at == lines_.size() || seen[at]) continue;
      seen[at] = true;
      const Line& line = lines_[at];
      const auto label = line.is("bra") ? labels_.find(line.operands[0]) : labels_.end();
      if (label == labels_.end()) {
        if (!line.is("ret") || !line.guard.empty()) open.push_back(at + 1);
        continue;
      }
      const bool taken_if = !line.guard.starts_with('!');
      const auto& fixed = fixed_[line.guard.substr(taken_if ? 0 : 1)];
      if (!fixed[taken_if].contains(unfixed)) open.push_back(label->second);
      if (!line.guard.empty() && !fixed[!taken_if].contains(unfixed)) open.push_back(at + 1);
    }
    return seen[goal];
  }

  std::vector<Line> lines_;
  std::map<Name, std::size_t> labels_;
  std::map<Name, Name> complements_;
  /// For each predicate, the registers that equal a constant when it is false, and when it is true.
  std::map<Name, std::array<std::set<Name>, 2>> fixed_;
};

/// What one basic block has computed from the sums of its wgmmas.
class WorkOnSums {
 public:
  void add_wgmma(std::string_view text) {
    text.remove_prefix(text.find('{', text.find("wgmma.mma_async")));
    text = text.substr(0, text.find('}'));
    for (Name sum; !(sum = take_word(text, separators)).empty();) ++writes_[sum];
  }

  /// Returns whether the block has computed the same from earlier sums in these registers.
  bool repeats(std::string_view text) {
    const Name opcode = take_word(text, separators), result = take_word(text, separators);
    std::vector<Name> work{opcode};
    int writes = 0;
    for (Name operand; !(operand = take_word(text, separators)).empty();) {
      if (!writes_.contains(operand) && copies_.contains(operand)) operand = copies_[operand];
      if (writes_.contains(operand)) writes += writes_[operand];
      work.push_back(operand);
    }
    if (opcode.starts_with("mov") && work.size() == 2) copies_[result] = work[1];
    if (opcode.starts_with("mov") || opcode.starts_with("st") || opcode.starts_with("red")) return false;
    std::ranges::sort(work);  // some operands commute
    const auto [earlier, is_new] = done_.try_emplace(work, writes);
    return !is_new && earlier->second != writes;
  }

 private:
  static constexpr std::string_view separators = " \t,;{}";

  std::map<Name, int> writes_;
  std::map<Name, Name> copies_;
  std::map<std::vector<Name>, int> done_;  ///< With the writes of its operands up to then.
};

}  // namespace

bool repeats_work_on_sums(std::string_view ptx) {
  if (ptx.find("wgmma.mma_async") == std::string_view::npos) return false;
  WorkOnSums block;
  while (!ptx.empty()) {
    const std::string_view text = take_word(ptx, "\n");
    const Line line = parse(text);
    if (text == "}" || (line.is("bra") && !line.guard.empty())) {
      block = {};
    } else if (text.find("wgmma.mma_async") != std::string_view::npos) {
      block.add_wgmma(text);
    } else if (block.repeats(text)) {
      return true;
    }
  }
  return false;
}

std::string with_wgmmas_apart(std::string source) {
  if (const std::size_t fence = source.find("\"wgmma.fence"); fence != std::string::npos)
    source.insert(fence + 1, "{ .reg .pred p; .reg .u32 z; mov.u32 z, %nctaid.z; setp.eq.u32 p, z, 0; @p trap; } ");
  return source;
}

bool meets_ptxas_fault(std::string_view ptx) {
  Function function;
  while (!ptx.empty()) {
    const std::string_view text = take_word(ptx, "\n");
    if (text != "}") {
      function.add(parse(text));
    } else if (function.meets_fault()) {
      return true;
    } else {
      function = {};
    }
  }
  return false;
}

}  // namespace tilejit::cuda
