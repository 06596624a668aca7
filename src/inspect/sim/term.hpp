// Expressions compiled to closures, so that running one looks nothing up.
#pragma once
#include <functional>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include "inspect/sim/value.hpp"

namespace tilejit::sim {

/// The variables of whatever runs a term.
struct Frame {
  std::vector<Value> slots;
};

class Term {
 public:
  static Term constant(Bits bits) { return {bits, -1, nullptr}; }
  static Term variable(int slot) { return {0, slot, nullptr}; }

  /// `function` takes a `Frame&` and gives a `Value`.
  template <class Function>
  static Term computed(Function function) {
    return {0, -1, std::make_shared<const Closure<Function>>(std::move(function))};
  }

  Value operator()(Frame& frame) const {
    if (node_) return node_->evaluate(frame);
    return slot_ >= 0 ? frame.slots[slot_] : Value{bits_};
  }

 private:
  struct Node {
    virtual ~Node() = default;
    virtual Value evaluate(Frame& frame) const = 0;
  };

  template <class Function>
  struct Closure final : Node {
    explicit Closure(Function body) : function(std::move(body)) {}
    Value evaluate(Frame& frame) const override { return function(frame); }
    Function function;
  };

  Term(Bits bits, int slot, std::shared_ptr<const Node> node) : bits_(bits), slot_(slot), node_(std::move(node)) {}

  Bits bits_;
  int slot_;
  std::shared_ptr<const Node> node_;
};

/// Compiles expressions and gives variables their slots, which are reused once a scope ends.
class TermCompiler {
 public:
  /// Compiles `Op::load` and `Op::warp_uniform`, whose meaning depends on the device.
  using Hook = std::function<Term(const ir::Expr&)>;

  explicit TermCompiler(Hook hook) : hook_(std::move(hook)) {}

  /// Ends the bindings made during its life.
  class Scope {
   public:
    explicit Scope(TermCompiler& compiler) : compiler_(compiler), depth_(compiler.stack_.size()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    TermCompiler& compiler_;
    std::size_t depth_;
  };

  Term compile(const ir::Expr& expr);
  std::vector<Term> compile(const std::vector<ir::Expr>& exprs);

  /// Gives `var` a value for the whole launch.
  void define(const ir::Var& var, Bits bits);

  /// The slot that holds `var` from here on. A null `var` gets a slot that no expression reads.
  int bind(const ir::Var& var);

  int slot_count() const { return slot_count_; }

  /// The statement being compiled.
  const Location& where() const { return where_; }
  void move_to(const Location& where) { where_ = where; }

 private:
  Term compile_call(const ir::Expr& expr);

  Hook hook_;
  std::unordered_map<const ir::VarNode*, Term> bound_;
  std::vector<const ir::VarNode*> stack_;
  int slot_count_ = 0;
  Location where_;
};

/// The operands of a `Print`.
class PrintLine {
 public:
  PrintLine(std::string label, const std::vector<ir::Expr>& values, TermCompiler& compiler);

  std::string text(Frame& frame) const;

  /// Prints the line, unless a value is undefined: then gives its origin.
  Origin operator()(Frame& frame) const;

 private:
  std::string label_;
  std::vector<ir::Expr> exprs_;
  std::vector<Term> values_;
};

}  // namespace tilejit::sim
