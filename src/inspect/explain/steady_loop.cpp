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

class StepLister {
 public:
  explicit StepLister(const passes::LoopEstimate& estimate) : estimate_(estimate) {}

  std::vector<std::string> list(const Block& body) {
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
    return std::ranges::any_of(estimate_.late, is_same) ? " [late]" : "";
  }

  std::string step_for(const Stmt& stmt) const {
    if (const TensorGemm* product = as_wgmma(stmt)) {
      const Gemm& gemm = product->gemm;
      return fmt::format("issue {} {} {} @ {} (line {}){}", gemm.c.buffer->name,
                         is_true(gemm.clear) ? "=" : "+=", gemm.a.buffer->name, gemm.b.buffer->name,
                         stmt.where().line(), mark(stmt));
    }
    if (const auto* wait = stmt.as<GemmWait>()) {
      return fmt::format("await the GEMM of line {}{}", stmt.where().line(),
                         wait->pending > 0 ? fmt::format(", leaving {} in flight", wait->pending) : "");
    }
    if (const auto* wait = stmt.as<ChannelWait>()) return "wait for " + wait->channel->name;
    if (const auto* release = stmt.as<ChannelRelease>()) return "release " + release->channel->name;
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
    facts.push_back(
        {"steady loop", fmt::format("{}:{}{}{}", std::filesystem::path(stmt.where().file_name()).filename().string(),
                                    stmt.where().line(), estimate->cycles > 0 ? cycles : "",
                                    estimate->late.empty() ? "" : "; [late] is the work of the iteration before")});
    for (const std::string& step : StepLister(*estimate++).list(loop->body))
      facts.push_back({"steady loop", "- " + step});
  });
  return facts;
}

}  // namespace tilejit::explain
