// Prints the parts of statements: names, expressions and regions.
#pragma once
#include <string>
#include <vector>

#include "compiler/ir/names.hpp"
#include "compiler/ir/statements.hpp"

namespace tilejit::ir {

std::string_view name_of(Op op);

inline std::string_view flag(bool is_set, std::string_view text) { return is_set ? text : ""; }

/// Appends piece by piece, so that names are numbered in the order in which they appear.
class ExprPrinter {
 public:
  template <class... Pieces>
  void put(const Pieces&... pieces) {
    (put_piece(pieces), ...);
  }

  /// "f16[128, 64]".
  void put_type(const Buffer& buffer);

  std::string text;
  std::vector<Buffer> tiles;  ///< Those named so far, variables included.
  std::vector<std::shared_ptr<const DeviceFunction>> functions;

 private:
  void put_piece(std::string_view piece) { text += piece; }
  void put_piece(int number) { text += std::to_string(number); }
  void put_piece(const Var& var) { text += names_.of(var.get(), var->name); }
  void put_piece(const Buffer& buffer);
  void put_piece(const Expr& expr);
  void put_piece(const Axis& axis);
  void put_piece(const Region& region) { put(region.buffer, "[", region.axes, "]"); }
  void put_piece(const std::shared_ptr<const DeviceFunction>& function);

  template <class Item>
  void put_piece(const std::vector<Item>& items) {
    for (const Item& item : items) put(&item == items.data() ? "" : ", ", item);
  }

  UniqueNames names_;
};

}  // namespace tilejit::ir
