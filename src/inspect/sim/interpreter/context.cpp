#include "inspect/sim/interpreter/context.hpp"

#include "compiler/ir/effects.hpp"
#include "compiler/ir/signature.hpp"

namespace tilejit::sim {

std::int64_t Element::locate(Frame& frame) const {
  std::int64_t offset = 0;
  for (std::size_t dim = 0; dim < indices.size(); ++dim) {
    offset = add_offsets(offset, array->offset_along(dim, indices[dim](frame), where));
  }
  independence->note(*array, offset, use, where);
  return offset;
}

Context::Context(const ir::Program& program, const BoundCall& call)
    : terms_([this](const ir::Expr& expr) { return compile_load(expr); }) {
  std::vector<ir::Buffer> globals;
  for (const ir::Parameter& parameter : program.parameters) globals.push_back(parameter.tensor);
  globals.insert(globals.end(), program.workspaces.begin(), program.workspaces.end());
  std::vector<Location> declared;
  for (const ir::Buffer& global : globals) declared.push_back(global ? global->where : Location());
  arguments_ = bind_arguments(ir::signature_of(program), call, declared, origins_);

  for (const ir::Buffer& memory : program.addressed) {
    globals.push_back(memory);
    arguments_.push_back(all_memory(memory));
  }
  for (std::size_t i = 0; i < globals.size(); ++i) {
    if (globals[i]) {
      globals_.try_emplace(globals[i].get(), arguments_[i], origins_);
    } else {
      terms_.define(program.parameters[i].scalar, call.arguments[i].scalar);
    }
  }
  for (std::size_t i = 0; i < program.dynamics.size(); ++i) terms_.define(program.dynamics[i], call.values[i]);
  if (program.sm_count) terms_.define(program.sm_count, call.values.back());
}

void Context::begin_kernel(const ir::Kernel& kernel) {
  visibility_ = {};
  const ir::Effects effects = ir::effects_of(kernel.body);
  for (auto& [buffer, global] : globals_) {
    const auto is_alias = [&, start = global.at(0).data](const ir::Buffer& other) {
      return other->space == ir::Space::global && array(other).at(0).data == start;
    };
    const bool is_exchanged =
        std::ranges::any_of(effects.reads, is_alias) && std::ranges::any_of(effects.writes, is_alias);
    global.watch(is_exchanged ? &visibility_ : nullptr);
  }
}

Array& Context::own_copy(const ir::Buffer& tile) {
  return blocks_.back().held_tiles.back().try_emplace(tile.get(), tile, origins_).first->second;
}

const Array& Context::array(const ir::Buffer& buffer) {
  if (buffer->space == ir::Space::shared && role() >= 0 && blocks_.back().held_tiles.back().contains(buffer.get()))
    return own_copy(buffer);
  if (buffer->space != ir::Space::global) {
    return blocks_.back().tiles.try_emplace(buffer.get(), buffer, origins_).first->second;
  }
  ensure(globals_.contains(buffer.get()), "a global is no argument");
  return globals_.at(buffer.get());
}

Decision Context::decision(const ir::Expr& expr, std::string_view use) {
  return {terms_.compile(expr), origins_, use, terms_.where()};
}

Element Context::element(const ir::Buffer& buffer, const std::vector<ir::Expr>& indices, Independence::Use use) {
  Element result{&array(buffer), {}, &independence_, use, terms_.where()};
  for (const ir::Expr& index : indices) result.indices.push_back(decision(index, "an index"));
  return result;
}

Term Context::compile_load(const ir::Expr& expr) {
  ensure(expr->op == ir::Op::load, "a traced program holds an operation of the thread IR");
  return Term::computed([source = element(expr->buffer, expr->operands, Independence::Use::read)](Frame& frame) {
    return source.array->read(source.locate(frame));
  });
}

}  // namespace tilejit::sim
