#include "inspect/explain/steady_loop.hpp"

#include <filesystem>
#include <set>

#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/walk.hpp"
#include "inspect/explain/wording.hpp"

namespace tilejit::explain {
namespace {

using namespace ir;

bool is_at(const Location& a, const Location& b) { return key_of(a) == key_of(b) && a.column() == b.column(); }

constexpr const char* late_mark = " [late]";

class StepLister {
 public:
  explicit StepLister(const passes::LoopEstimate& estimate) : estimate_(estimate) {}

  std::vector<std::string> list(const Block& body) {
    for_each_stmt(body, [&](const Stmt& stmt) {
      if (as_wgmma(stmt)) gemms_.push_back(stmt);
    });
    add(body);
    flush();
    return std::move(steps_);
  }

 private:
  void add(const Block& block) {
    const auto has_step = [](const Stmt& stmt) { return as_wgmma(stmt) || stmt.as<ChannelRelease>(); };
    for (const Stmt& stmt : block) {
      if ((stmt.as<If>() || stmt.as<For>()) && any_stmt({stmt}, has_step)) {
        for_each_operand(stmt, [&](const Block& nested) { add(nested); });
      } else if (std::string text = step_for(stmt); !text.empty()) {
        flush();
        steps_.push_back(std::move(text));
      } else {
        gather(stmt);
      }
    }
  }

  std::string mark(const Stmt& stmt) const {
    // One line may become several statements.
    const BufferSet written = effects_of(stmt).writes;
    const auto is_same = [&](const Stmt& late) {
      return is_at(late.where(), stmt.where()) && std::ranges::equal(effects_of(late).writes, written);
    };
    return std::ranges::any_of(estimate_.late, is_same) ? late_mark : "";
  }

  /// While a GEMM of this iteration still needs the channel's slot, the one released is the last iteration's.
  bool is_late(const ChannelRelease& release) const {
    return release.late || std::any_of(gemms_.begin() + finished_, gemms_.end(), [&](const Stmt& gemm) {
             const BufferSet read = effects_of(gemm).reads;
             return std::ranges::any_of(release.channel->tiles,
                                        [&](const Buffer& tile) { return read.contains(tile); });
           });
  }

  std::string step_for(const Stmt& stmt) {
    if (const TensorGemm* product = as_wgmma(stmt)) {
      ++issued_;
      const Gemm& gemm = product->gemm;
      return fmt::format("issue {} {} {} @ {} (line {}){}", gemm.c.buffer->name,
                         is_true(gemm.clear) ? "=" : "+=", gemm.a.buffer->name, gemm.b.buffer->name,
                         stmt.where().line(), mark(stmt));
    }
    if (const auto* wait = stmt.as<GemmWait>()) {
      finished_ = std::max(finished_, issued_ - wait->pending);
      return fmt::format("await the GEMM of line {}{}{}", stmt.where().line(),
                         finished_ > 0 ? mark(gemms_[finished_ - 1]) : late_mark,
                         wait->pending > 0 ? fmt::format(", leaving {} in flight", wait->pending) : "");
    }
    if (const auto* wait = stmt.as<ChannelWait>()) return "wait for " + wait->channel->name;
    if (const auto* release = stmt.as<ChannelRelease>())
      return "release " + release->channel->name + (is_late(*release) ? late_mark : "");
    return stmt.as<Barrier>() ? "barrier" : "";
  }

  /// The work between two steps is told as one.
  void gather(const Stmt& stmt) {
    for (const Buffer& buffer : effects_of(stmt).writes) {
      if (buffer->space == Space::local) continue;
      if (work_is_late_ != mark(stmt)) flush();
      work_is_late_ = mark(stmt);
      if (std::ranges::count(written_, buffer->name) == 0) written_.push_back(buffer->name);
      lines_.emplace(file_unless_own(stmt.where()), static_cast<int>(stmt.where().line()));
    }
  }

  std::string file_unless_own(const Location& where) const {
    if (std::string_view(where.file_name()) == estimate_.where.file_name()) return {};
    return std::filesystem::path(where.file_name()).filename().string() + ':';
  }

  void flush() {
    if (lines_.empty()) return;
    std::vector<std::string> places;
    const std::string* last_file = nullptr;
    for (const auto& [file, line] : lines_) {
      places.push_back(fmt::format("{}{}", last_file && *last_file == file ? "" : file, line));
      last_file = &file;
    }
    steps_.push_back(fmt::format("write {} (line{} {}){}", fmt::join(written_, ", "), lines_.size() > 1 ? "s" : "",
                                 fmt::join(places, ", "), work_is_late_));
    written_ = {};
    lines_.clear();
  }

  const passes::LoopEstimate& estimate_;
  Block gemms_;  ///< The loop's, which are issued and finish in this order.
  int issued_ = 0, finished_ = 0;
  std::vector<std::string> steps_;
  std::vector<std::string> written_;
  std::set<std::pair<std::string, int>> lines_;
  std::string work_is_late_;
};

}  // namespace

std::vector<Fact> steady_loops(const passes::Schedule& role) {
  std::vector<Fact> facts;
  auto estimate = role.loop_estimates.begin();
  for_each_stmt(role.kernel.body, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (!loop || loop->stages == 0 || estimate == role.loop_estimates.end() || !is_at(estimate->where, stmt.where()))
      return;
    const std::string cycles =
        fmt::format(", about {} cycles an iteration for a warpgroup alone", with_commas(estimate->cycles));
    const std::vector<std::string> steps = StepLister(*estimate).list(loop->body);
    const bool has_late =
        std::ranges::any_of(steps, [](const std::string& step) { return step.find(late_mark) != std::string::npos; });
    facts.push_back(
        {"steady loop", fmt::format("{}:{}{}{}", std::filesystem::path(stmt.where().file_name()).filename().string(),
                                    stmt.where().line(), estimate->cycles > 0 ? cycles : "",
                                    has_late ? "; [late] is the work of the iteration before" : "")});
    for (const std::string& step : steps) facts.push_back({"steady loop", "- " + step});
    ++estimate;
  });
  return facts;
}

}  // namespace tilejit::explain
