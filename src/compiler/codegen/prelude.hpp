#pragma once
#include <functional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "compiler/codegen/instruction.hpp"
#include "compiler/ir/expr.hpp"
#include "target/features.hpp"

namespace tilejit::codegen {

/// What stands before the kernels: type names, and only the functions that they call. Ours are in the namespace `tj`
/// and every call is qualified, so no user's name can hide one.
class Prelude {
 public:
  explicit Prelude(Features features) : features_(features) {}

  Features features() const { return features_; }

  /// Includes one of the fixed helpers and returns its qualified name.
  std::string helper(std::string_view name);

  /// Includes a wrapper for the instruction and returns the call.
  std::string call(const Instruction& instruction);

  /// Includes the function that `source` gives, unless `key` has been seen. What `source` includes comes before it.
  void define(std::string key, const std::function<std::string()>& source);

  /// Includes a user's function, in a namespace of its own, and returns its qualified name.
  std::string user_function(const ir::DeviceFunction& function);

  std::string print() const;

 private:
  Features features_;
  std::unordered_set<std::string> defined_;
  std::string definitions_;
  std::vector<std::string> user_sources_;
};

}  // namespace tilejit::codegen
