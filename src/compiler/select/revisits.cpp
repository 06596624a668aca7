#include "compiler/select/revisits.hpp"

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
      if (written_.contains(tensor) || (!adds && added_.contains(tensor))) revisited.insert(tensor);
      if (!effects.writes.contains(tensor)) continue;
      (adds ? added_ : written_).insert(tensor);
      if (outermost_ && (adds ? loop_does_more_than_add(tensor) : read_in_loop_.contains(tensor)))
        revisited.insert(tensor);
    }
  }

  bool loop_does_more_than_add(const Buffer& tensor) const {
    bool found = false;
    for_each_operation({*outermost_}, [&](const Stmt& operation) {
      found |= effects_of(operation).touched.contains(tensor) && !only_adds_to(operation, tensor);
    });
    return found;
  }

  BufferSet written_;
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
