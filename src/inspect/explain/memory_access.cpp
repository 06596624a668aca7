#include "inspect/explain/memory_access.hpp"

#include "base/overloaded.hpp"

namespace tilejit::explain {

std::optional<MemoryAccess> memory_access_of(const thread::Stmt& stmt) {
  using enum MemoryAccess::Kind;
  using Found = std::optional<MemoryAccess>;
  const auto plain = [](MemoryAccess::Kind kind, std::string_view verb, const thread::Address& address, int bytes,
                        const ir::Expr& guard) -> Found {
    const std::string opcode =
        fmt::format("{}.{}", verb, address.buffer->space == ir::Space::global ? "global" : "shared");
    return MemoryAccess{kind, opcode, address, bytes > 0 ? bytes : size_of(address.buffer->dtype), guard};
  };
  const auto matrices = [](std::string_view name, int count, bool transpose, const thread::Address& row) -> Found {
    return MemoryAccess{matrix,   fmt::format("{}.x{}{}", name, count, transpose ? ".trans" : ""), row, 16, {},
                        8 * count};
  };
  return std::visit(
      Overloaded{
          [&](const thread::Read& read) { return plain(load, "ld", read.source, 0, read.guard); },
          [&](const thread::ReadVector& read) { return plain(load, "ld", read.source, read.bytes, read.guard); },
          [&](const thread::Write& write) { return plain(store, "st", write.target, 0, write.guard); },
          [&](const thread::WriteVector& write) { return plain(store, "st", write.target, write.bytes, write.guard); },
          [&](const thread::Atomic& update) { return plain(atomic, "atom", update.target, 0, update.guard); },
          [&](const thread::AddVector& add) { return plain(atomic, "atom", add.target, add.bytes, add.guard); },
          [&](const thread::LoadMatrix& read) { return matrices("ldmatrix", read.matrices, read.transpose, read.row); },
          [&](const thread::StoreMatrix& write) {
            return matrices("stmatrix", write.matrices, write.transpose, write.row);
          },
          [](const thread::AsyncCopy& copy) -> Found {
            return MemoryAccess{async_copy, "cp.async", copy.target, copy.bytes};
          },
          [](const auto&) -> Found { return std::nullopt; },
      },
      stmt.node);
}

void for_each_instruction(const thread::Block& block, const std::function<void(const thread::Stmt&)>& visit) {
  for (const thread::Stmt& stmt : block) {
    visit(stmt);
    if (const auto* loop = std::get_if<thread::For>(&stmt.node)) for_each_instruction(loop->body, visit);
    if (const auto* branch = std::get_if<thread::If>(&stmt.node)) {
      for_each_instruction(branch->then_body, visit);
      for_each_instruction(branch->else_body, visit);
    }
  }
}

}  // namespace tilejit::explain
