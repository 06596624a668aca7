// Converts between the public classes and the IR that they wrap.
#pragma once
#include <tilejit/lang.hpp>

#include "compiler/ir/statements.hpp"

namespace tilejit::lang {

/// An operand, unwrapped.
struct Term {
  ir::Expr node;
  bool is_number = false;  ///< A C++ number, whose type is still open.
  Location where;
};

/// A region, unwrapped.
struct Box {
  ir::Region region;
  bool is_origin = false;  ///< An element that stands for a region shaped like the operation's other side.
};

struct detail::Access {
  static Term term(const Operand& operand) { return {operand.value_.node_, operand.value_.is_number_, operand.where_}; }
  static Term term(const Element& element) { return {element.load_, false, element.where_}; }
  static Box box(const Region& region) { return {*region.region_, region.is_origin_}; }
  static const ir::Buffer& buffer(const Buffer& buffer) { return buffer.buffer_; }
  static const ir::Buffer& buffer(const Variable& variable) { return variable.buffer_; }
  static const ir::Channel& channel(const Event& event) { return event.event_; }
  static const ir::Channel& channel(const Channel& channel) { return channel.channel_; }
  static const std::vector<Operand>& extents(const Extents& shape) { return shape.extents_; }

  static Expr expr(ir::Expr node, bool is_number = false) {
    Expr result(std::move(node));
    result.is_number_ = is_number;
    return result;
  }
  static Element element(const Expr& value, ir::Expr load, Location where) { return {value, std::move(load), where}; }
  static Region region(ir::Region region) { return Region(std::make_shared<const ir::Region>(std::move(region))); }
  static Slice slice(ir::Expr start, int size, ir::Expr valid, Location where) {
    Slice result(all, where);
    result.start_ = std::move(start);
    result.size_ = size;
    result.valid_ = std::move(valid);
    return result;
  }
  static Slice gather(ir::Region indices, Location where) {
    Slice result(all, where);
    result.size_ = ir::shape_of(indices).front();
    result.indices_ = std::make_shared<const ir::Region>(std::move(indices));
    return result;
  }
  static Variable variable(ir::Buffer buffer) { return Variable(std::move(buffer)); }
  static Buffer global(ir::Buffer buffer) { return Buffer(std::move(buffer)); }
  static Tile tile(ir::Buffer buffer) { return Tile(std::move(buffer)); }
};

using detail::Access;

inline Term term_of(const Operand& operand) { return Access::term(operand); }

/// For an operand whose own location may lie in a header: one after the first of a variadic call, or an option.
inline Term term_of(const Operand& operand, Location where) {
  Term term = Access::term(operand);
  term.where = where;
  return term;
}

}  // namespace tilejit::lang
