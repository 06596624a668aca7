#include "compiler/select/revisits.hpp"

#include "compiler/analysis/index_span.hpp"
#include "compiler/ir/walk.hpp"

namespace tilejit::passes {
namespace {

using namespace ir;

bool only_adds_to(const Stmt& operation, const Buffer& tensor) {
  if (!operation.as<Parallel>() && !operation.as<Atomic>()) return false;
  return std::ranges::all_of(element_accesses({operation}), [&](const ElementAccess& access) {
    const Atomic* atomic = access.atomic;
    return access.buffer != tensor || (atomic && atomic->op == Op::add && !atomic->previous && !atomic->order);
  });
}

class RevisitFinder {
 public:
  void visit(const Block& block) {
    for (const Stmt& stmt : block) {
      if (const auto* branch = stmt.as<If>()) {
        visit(branch->then_body);
        visit(branch->else_body);
      } else if (const auto* loop = stmt.as<For>()) {
        visit_loop(stmt, *loop);
      } else {
        visit_operation(stmt);
      }
    }
  }

  BufferSet revisited;

 private:
  void visit_loop(const Stmt& stmt, const For& loop) {
    if (outermost_) return visit(loop.body);
    outermost_ = &stmt;
    read_in_loop_ = effects_of(stmt).reads;
    visit(loop.body);
    outermost_ = nullptr;
  }

  void visit_operation(const Stmt& stmt) {
    const Effects effects = effects_of(stmt);
    for (const Buffer& tensor : effects.touched) {
      if (tensor->space != Space::global) continue;
      const bool adds = only_adds_to(stmt, tensor);
      if (meets_earlier_write(stmt, tensor) || (!adds && added_.contains(tensor))) revisited.insert(tensor);
      if (!effects.writes.contains(tensor)) continue;
      adds ? added_.insert(tensor) : written_[tensor].push_back(spans_in(stmt, tensor));
      if (outermost_ && (adds ? loop_does_more_than_add(tensor) : read_in_loop_.contains(tensor)))
        revisited.insert(tensor);
    }
  }

  /// Of the statement's one access to the tensor. None in a loop, whose iterations could meet.
  std::vector<IndexSpan> spans_in(const Stmt& stmt, const Buffer& tensor) const {
    std::vector<ElementAccess> accesses = element_accesses({stmt});
    std::erase_if(accesses, [&](const ElementAccess& access) { return access.buffer != tensor; });
    if (outermost_ || accesses.size() != 1) return {};
    return spans_of(accesses.front(), vars_bound_in({stmt}));
  }

  bool meets_earlier_write(const Stmt& stmt, const Buffer& tensor) {
    if (revisited.contains(tensor) || written_[tensor].empty()) return false;
    constexpr int most_compared = 64;
    const std::vector<IndexSpan> own = spans_in(stmt, tensor);
    return written_[tensor].size() > most_compared ||
           !std::ranges::all_of(written_[tensor],
                                [&](const std::vector<IndexSpan>& earlier) { return are_apart(earlier, own); });
  }

  bool loop_does_more_than_add(const Buffer& tensor) const {
    bool found = false;
    for_each_operation({*outermost_}, [&](const Stmt& operation) {
      found |= effects_of(operation).touched.contains(tensor) && !only_adds_to(operation, tensor);
    });
    return found;
  }

  std::map<Buffer, std::vector<std::vector<IndexSpan>>> written_;
  BufferSet added_;
  const Stmt* outermost_ = nullptr;
  BufferSet read_in_loop_;
};

}  // namespace

BufferSet revisited_tensors(const Block& block) {
  RevisitFinder finder;
  finder.visit(block);
  return finder.revisited;
}

}  // namespace tilejit::passes
