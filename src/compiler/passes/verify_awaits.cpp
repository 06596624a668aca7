#include <map>

#include "compiler/analysis/in_flight.hpp"
#include "compiler/ir/print.hpp"
#include "compiler/ir/walk.hpp"
#include "compiler/passes/verify.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

/// The wgmmas that may run, each with the fewest that any path has issued since.
using Running = std::map<const TensorGemm*, int>;

/// Returns whether that changed anything.
bool merge(Running& running, const Running& other) {
  const Running before = running;
  for (const auto& [gemm, younger] : other) {
    int& known = running.try_emplace(gemm, younger).first->second;
    known = std::min(known, younger);
  }
  return running != before;
}

class AwaitCheck {
 public:
  explicit AwaitCheck(std::string_view pass) : pass_(pass) {}

  void follow(const Block& block, Running& running) {
    for (const Stmt& stmt : block) {
      if (const auto* loop = stmt.as<For>()) {
        follow_loop(*loop, running);
      } else if (const auto* branch = stmt.as<If>()) {
        Running otherwise = running;
        follow(branch->then_body, running);
        follow(branch->else_body, otherwise);
        merge(running, otherwise);
      } else if (const auto* wait = stmt.as<GemmWait>()) {
        std::erase_if(running, [&](const auto& one) { return one.second >= wait->pending; });
      } else {
        follow_operation(stmt, running);
      }
    }
  }

 private:
  void follow_loop(const For& loop, Running& running) {
    Running& settled = fixed_points_[&loop];
    merge(running, settled);
    for (bool grew = true; grew;) {
      Running after = running;
      follow(loop.body, after);
      grew = merge(running, after);
    }
    settled = running;
  }

  void follow_operation(const Stmt& stmt, Running& running) const {
    const Effects effects = running.empty() ? Effects{} : effects_of(stmt);
    for (const auto& [gemm, younger] : running) {
      if (const Buffer busy = awaited_buffer(stmt, effects, *gemm))
        internal_error(
            fmt::format("after {}, a wgmma may still use {}:\n{}", pass_, busy->name, to_string(Block{stmt})));
    }
    const TensorGemm* issued = as_wgmma(stmt);
    if (!issued) return;
    for (auto& [gemm, younger] : running) ++younger;
    running[issued] = 0;
  }

  std::string_view pass_;
  std::map<const For*, Running> fixed_points_;
};

}  // namespace

void verify_awaits(const Block& body, std::string_view pass) {
  Running running;
  AwaitCheck(pass).follow(body, running);
  if (!running.empty()) internal_error(fmt::format("after {}, a wgmma is never awaited", pass));
}

}  // namespace tilejit::passes
